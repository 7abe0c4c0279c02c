/* Reads and changes lists of variables. */
#include "preload.h"

size_t count(char *const *list) {
    size_t size = 0;
    while (list && list[size]) size++;
    return size;
}

static char *const *find_entry(char *const *environment, const char *name) {
    size_t length = strcspn(name, "=");
    for (; environment && *environment; environment++) {
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=') return environment;
    }
    return NULL;
}

char *find_variable(char *const *environment, const char *name) {
    char *const *entry = find_entry(environment, name);
    return entry ? strchr(*entry, '=') + 1 : NULL;
}

void change_own_variable(const char *change) {
    char **entry = (char **)find_entry(environ, change);
    if (entry && strchr(change, '=')) {
        *entry = (char *)change;
        return;
    }
    for (; entry && *entry; entry++) entry[0] = entry[1];
}

static bool is_named(const char *item, size_t length, const char *name) {
    return name && strlen(name) == length && strncmp(item, name, length) == 0;
}

/* The variable is never left empty, since Android 7's loader takes that for a library's name. */
void add_preload(struct buffer *buffer, char *const *environment, const char *library) {
    const char *separator = library ? ":" : "=";
    ADD(buffer, "LD_PRELOAD", library ? "=" : NULL, library);
    for (const char *item = find_variable(environment, "LD_PRELOAD"); item && *item;) {
        size_t length = strcspn(item, ": ");
        if (length && !is_named(item, length, settings.library) && !is_named(item, length, settings.childs_library)) {
            ADD(buffer, separator);
            add_bytes(buffer, item, length);
            separator = ":";
        }
        item += length + (item[length] != '\0');
    }
}
