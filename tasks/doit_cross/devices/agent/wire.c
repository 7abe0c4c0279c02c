/* Reading and writing the fields of a frame. */
#include "agent.h"

enum { NUMBER_SIZE = 8, LENGTH_SIZE = 4 };

/* Like realloc, but the agent ends if there is no memory. The host then reports a lost device. */
void *allocate(void *old, size_t size) {
    void *memory = realloc(old, size ? size : 1);
    if (!memory) _exit(EXIT_FAILURE);
    return memory;
}

uint64_t read_integer(const uint8_t *data, size_t size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | data[size];
    return value;
}

static Bytes advance(Bytes *bytes, size_t size) {
    Bytes taken = {bytes->data, size};
    bytes->data += size;
    bytes->size -= size;
    return taken;
}

static bool stays_inside(const char *path) {
    for (const char *part = path;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false; /* "", "." or ".." */
        part += size;
        if (!*part) return true;
    }
}

static bool skip_field(Bytes *fields, char type) {
    if (fields->size < (type == 'n' ? NUMBER_SIZE : LENGTH_SIZE)) return false;
    if (type == 'n') {
        advance(fields, NUMBER_SIZE);
        return true;
    }
    size_t size = (size_t)read_integer(advance(fields, LENGTH_SIZE).data, LENGTH_SIZE);
    if (size >= fields->size || fields->data[size]) return false;
    const char *text = (const char *)advance(fields, size + 1).data;
    return type == 'b' || (strlen(text) == size && (type == 't' || stays_inside(text)));
}

static bool skip_fields(Bytes *fields, const char *format) {
    for (; *format; format++) {
        if (!skip_field(fields, *format)) return false;
    }
    return true;
}

/* Whether the fields are those of `once`, and then those of `repeated` any number of times. In a format, n is a
 * number, b is bytes, t is text without a zero, and p is a path that stays inside the agent's folder. */
bool matches_format(Bytes fields, const char *once, const char *repeated) {
    if (!skip_fields(&fields, once)) return false;
    while (fields.size) {
        if (!*repeated || !skip_fields(&fields, repeated)) return false;
    }
    return true;
}

uint64_t take_number(Request *request) {
    return read_integer(advance(&request->fields, NUMBER_SIZE).data, NUMBER_SIZE);
}

Bytes take_bytes(Request *request) {
    size_t size = (size_t)read_integer(advance(&request->fields, LENGTH_SIZE).data, LENGTH_SIZE);
    return (Bytes){advance(&request->fields, size + 1).data, size};
}

/* An error message names the last text field that was read. */
const char *take_text(Request *request) {
    request->subject = (const char *)take_bytes(request).data;
    return request->subject;
}

void append(Buffer *buffer, const void *data, size_t size) {
    if (!size) return;
    if (!buffer->data || size > buffer->capacity - buffer->size) {
        buffer->capacity = 2 * (buffer->size + size);
        buffer->data = allocate(buffer->data, buffer->capacity);
    }
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

void append_integer(Buffer *buffer, uint64_t value, size_t size) {
    uint8_t bytes[NUMBER_SIZE];
    for (size_t i = 0; i < NUMBER_SIZE; i++) bytes[i] = (uint8_t)(value >> 8 * i);
    append(buffer, bytes, size);
}

void put_number(Buffer *buffer, uint64_t value) { append_integer(buffer, value, NUMBER_SIZE); }

void put_bytes(Buffer *buffer, const void *data, size_t size) {
    append_integer(buffer, size, LENGTH_SIZE);
    append(buffer, data, size);
    append(buffer, "", 1);
}

void put_text(Buffer *buffer, const char *text) { put_bytes(buffer, text, strlen(text)); }
