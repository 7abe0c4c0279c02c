/* Decides where a path leads on a device, and asks the host for it. */
#include "device_paths.h"

#ifdef ON_DEVICE
#include <sys/socket.h>

enum { SETTLED_SLOTS = 4096, LOWER_CASE = 0x20 };

static const char *const *const pairs = settings.paths + 2;
/* Hashes of the paths below which the host has nothing more to send. Losing one only costs a question. */
static uint64_t settled[SETTLED_SLOTS];

static bool is_missing(const char *path) { return KERNEL(faccessat, AT_FDCWD, path, F_OK) && errno == ENOENT; }

static bool has_parent(const char *path) {
    BUFFER(parent);
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    while (length > 1 && path[length - 1] != '/') length--;
    add_bytes(&parent, path, length);
    return !is_missing(parent.text);
}

/* Sends a question to the host through the agent. Returns the answer, which is added to the buffer, or NULL. */
static const char *ask(int use, const char *first, const char *second, struct buffer *answers) {
    char name[112], *answer = answers->text + answers->size;
    struct buffer agent = {name, 0, sizeof name};
    const char *run = settings.agent + strcspn(settings.agent, " ");
    ADD(&agent, "@");
    add_bytes(&agent, settings.agent, (size_t)(run - settings.agent));
    SIZED_BUFFER(question, strlen(run) + strlen(first) + strlen(second) + 3);
    add_bytes(&question, run, strlen(run) + 1);
    add_bytes(&question, &(char){(char)use}, 1);
    add_bytes(&question, first, strlen(first) + 1);
    ADD(&question, second);
    long size = exchange(SOCK_DGRAM, name, &question, answer, answers->room - 1 - answers->size);
    bool is_answered = size > 1 && answer[size - 1] == '\0';
    cut(answers, answers->size + (is_answered ? (size_t)size : 0));
    return is_answered ? answer : NULL;
}

/* Returns whether the path, or a folder above it, is settled. With `settle`, the path itself becomes so. */
static bool is_settled(const char *path, bool settle) {
    for (uint64_t hash = HASH_START; *path; path++) {
        hash = hash_byte(hash, *path);
        if (settle && !path[1]) settled[hash % SETTLED_SLOTS] = hash;
        if ((!path[1] || path[1] == '/') && settled[hash % SETTLED_SLOTS] == hash) return true;
    }
    return false;
}

static void fetch(enum use use, bool is_hosts_path, const char *path) {
    const char *inside = below(path, sandbox());
    bool lists = use == USE_LIST || use == USE_TREE || use == USE_GLOB;
    if (!inside || !(lists || is_missing(path)) || is_settled(inside, false)) return;
    BUFFER(answer);
    if (ask((int)use | (is_hosts_path ? LOWER_CASE : 0), inside, "", &answer)) is_settled(answer.text, true);
}

const char *map_path(enum use use, int folder, const char *path, struct buffer *buffer) {
    if (!sandbox() || !path || !*path || strlen(path) >= PATH_MAX) return path;
    size_t begin = buffer->size;
    if (*path != '/' || below(path, sandbox())) {
        if (add_path(buffer, folder, path)) fetch(use, false, buffer->text + begin);
        cut(buffer, begin);
        return path;
    }
    for (const char *const *pair = pairs; pair[0] && pair[1]; pair += 2) {
        const char *rest = below(path, pair[0]);
        if (!rest) continue;
        ADD(buffer, sandbox(), "/", pair[1], rest);
        fetch(use, true, buffer->text + begin);
        return end_text(buffer, begin);
    }
    /* Any other path is the device's own, unless only the host has it or its folder. So it is with /tmp on a phone. */
    if (!is_missing(path)) return path;
    ADD(buffer, sandbox(), "/host", path);
    const char *mapped = end_text(buffer, begin);
    if (strlen(mapped) >= PATH_MAX) return path;
    fetch(use, true, mapped);
    return !is_missing(mapped) || (!has_parent(path) && has_parent(mapped)) ? mapped : path;
}

bool unmap_path(const char *path, struct buffer *buffer) {
    const char *inside = sandbox() && *settings.paths[1] == '1' ? below(path, sandbox()) : NULL;
    for (const char *const *pair = pairs; inside && *inside && pair[0] && pair[1]; pair += 2) {
        const char *rest = below(inside + 1, pair[1]);
        if (!rest) continue;
        ADD(buffer, pair[0], rest);
        return buffer->size < PATH_MAX;
    }
    return false;
}

const char *map_command(const char *command, struct buffer *buffer) {
    if (!sandbox() || !command || strlen(command) >= (buffer->room - buffer->size) / 2) return command;
    BUFFER(cwd);
    const char *inside = add_path(&cwd, AT_FDCWD, "") ? below(cwd.text, sandbox()) : NULL;
    const char *mapped = ask(USE_COMMAND, inside ? inside : "", command, buffer);
    return mapped ? mapped : command;
}

void fetch_library(const char *name) {
    BUFFER(answer);
    if (sandbox()) ask(USE_LIBRARY, name, "", &answer);
}
#endif
