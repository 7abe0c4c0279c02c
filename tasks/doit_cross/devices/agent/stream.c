/* The connection to the host, on stdin and stdout. The agent exits when it closes. */
#include "agent.h"

#include <termios.h>
#include <time.h>

enum { FLUSH_SIZE = 1 << 16, TEND_US = 2000 };

static Buffer outgoing;
static uint64_t heard_at, sent_at, tended_at;
static void (*while_busy)(void), (*while_stalled)(void);

uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t silent_us(void) { return now_us() - heard_at; }

/* `on_busy` is called often during long work, and `on_stall` while the host does not read. */
void open_stream(void (*on_busy)(void), void (*on_stall)(void)) {
    while_busy = on_busy;
    while_stalled = on_stall;
    /* An old adbd gives us a terminal, which would echo and translate bytes. */
    struct termios terminal;
    if (!tcgetattr(STDIN_FILENO, &terminal)) {
        cfmakeraw(&terminal);
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal);
    }
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++) fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    heard_at = now_us();
    append(&outgoing, GREETING, strlen(GREETING));
}

/* Read what has come, up to `size` bytes in all. Return whether they are complete. */
static bool fill(uint8_t *data, size_t size, size_t *filled) {
    while (*filled < size) {
        ssize_t count = read(STDIN_FILENO, data + *filled, size - *filled);
        if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
        if (count <= 0) _exit(EXIT_SUCCESS);
        *filled += (size_t)count;
        heard_at = now_us();
    }
    return true;
}

/* Return false if no whole frame has come yet. The body is valid until the next call. */
bool receive_frame(uint8_t *kind, uint32_t *id, Bytes *body) {
    static uint8_t header[HEADER_SIZE], *data;
    static size_t header_filled, data_filled;
    if (header_filled < HEADER_SIZE) {
        if (!fill(header, HEADER_SIZE, &header_filled)) return false;
        if (read_integer(header, 4) > MAX_BODY_SIZE) _exit(EXIT_FAILURE);
        data = allocate(data, (size_t)read_integer(header, 4));
    }
    size_t size = (size_t)read_integer(header, 4), before = data_filled;
    if (!fill(data, size, &data_filled)) {
        if (data_filled > before) keep_alive(); /* on a slow link, one frame can take long */
        return false;
    }
    *id = (uint32_t)read_integer(header + 4, 4);
    *kind = header[8];
    *body = (Bytes){data, size};
    header_filled = data_filled = 0;
    return true;
}

void flush_stream(void) {
    for (size_t done = 0; done < outgoing.size;) {
        ssize_t count = write(STDOUT_FILENO, outgoing.data + done, outgoing.size - done);
        if (count >= 0) {
            done += (size_t)count;
            sent_at = now_us();
        } else if (errno == EAGAIN || errno == EINTR) {
            struct pollfd out = {STDOUT_FILENO, POLLOUT, 0};
            if (!poll(&out, 1, 10 * TICK_MS)) while_stalled();
        } else {
            _exit(EXIT_SUCCESS);
        }
    }
    outgoing.size = 0;
}

void send_frame(uint32_t id, enum ReplyKind kind, const void *data, size_t size) {
    append_integer(&outgoing, size, 4);
    append_integer(&outgoing, id, 4);
    append_integer(&outgoing, kind, 1);
    append(&outgoing, data, size);
    if (outgoing.size >= FLUSH_SIZE) flush_stream();
}

/* Send a buffer as a frame, and leave it empty. */
void send_buffer(uint32_t id, enum ReplyKind kind, Buffer *buffer) {
    send_frame(id, kind, buffer->data, buffer->size);
    free(buffer->data);
    *buffer = (Buffer){0};
}

/* Long work calls this often, so that running programs are still served and the host does not think us lost. */
void keep_alive(void) {
    uint64_t now = now_us();
    if (!while_busy || now - tended_at < TEND_US) return;
    heard_at = tended_at = now; /* we were not reading, so this does not count as silence */
    while_busy();
    if (now_us() - sent_at > (uint64_t)TICK_MS * 1000) send_frame(0, REPLY_ALIVE, NULL, 0);
    flush_stream();
}

/* In a child, which has no host to answer. */
void forget_stream(void) { while_busy = NULL; }
