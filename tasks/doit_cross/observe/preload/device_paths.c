/* Decides where a path leads on a device, and asks the host for it. */
#include "device_paths.h"

#ifdef ON_DEVICE
#include <sys/socket.h>

enum { SETTLED_SLOTS = 4096, MAX_LINKS = 40 };

/* Hashes of the paths below which the host has nothing more to send. Losing one only costs a question. */
static uint64_t settled[SETTLED_SLOTS];

static bool is_missing(const char *path) { return !mode_of(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) && errno == ENOENT; }

static bool has_parent(const char *path) {
    BUFFER(parent);
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    while (length > 1 && path[length - 1] != '/') length--;
    add_bytes(&parent, path, length);
    return !is_missing(parent.text);
}

const char *ask_host(enum use use, const char *first, const char *second, size_t size, struct buffer *answers) {
    char name[112], *answer = answers->text + answers->size;
    struct buffer agent = {name, 0, sizeof name};
    const char *run = settings.agent + strcspn(settings.agent, " ");
    ADD(&agent, "@");
    add_bytes(&agent, settings.agent, (size_t)(run - settings.agent));
    SIZED_BUFFER(question, strlen(run) + strlen(first) + size + 3);
    add_bytes(&question, run, strlen(run) + 1);
    add_bytes(&question, &(char){(char)use}, 1);
    add_bytes(&question, first, strlen(first) + 1);
    add_bytes(&question, second, size);
    long length = exchange(SOCK_DGRAM, name, &question, answer, answers->room - 1 - answers->size);
    bool is_answered = length > 0 && answer[length - 1] == '\0';
    if (!is_answered) remove_marker(".served");
    cut(answers, answers->size + (is_answered ? (size_t)length : 0));
    return is_answered && length > 1 ? answer : NULL;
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

/* Follows the links on a path as far as it exists, since the host does not know those that the program made. */
static void locate(struct buffer *real, struct buffer *rest) {
    BUFFER(target);
    const char *at = rest->text;
    for (int links = 0; *at;) {
        size_t length = strcspn(at, "/"), parent = real->size;
        const char *name = at;
        at += length + (at[length] == '/');
        if (length == 2 && starts_with(name, "..") && parent) cut(real, (size_t)(base_name(real->text) - real->text) - 1);
        if (length <= 2 && strncmp(name, "..", length) == 0) continue;
        ADD(real, "/");
        add_bytes(real, name, length);
        long size = KERNEL(readlinkat, AT_FDCWD, real->text, target.text, (size_t)PATH_MAX);
        if (size < 0 && errno == EINVAL) continue;
        cut(&target, size < 0 ? 0 : (size_t)size);
        if (size < 0 || below(target.text, settings.paths[PATHS_BLOBS]) || ++links > MAX_LINKS) break;
        ADD(&target, "/", at);
        cut(rest, 0);
        ADD(rest, target.text);
        at = rest->text;
        cut(real, *at == '/' ? 0 : parent);
    }
    if (*at) ADD(real, "/", at);
}

/* Returns whether the host has more to send for this use. The only link that is left by now leads to a blob. */
static bool is_lacking(enum use use, int folder, const char *path) {
    bool is_placeholder;
    mode_t mode = status_of(folder, path, AT_SYMLINK_NOFOLLOW, &is_placeholder);
    if (!mode) return errno == ENOENT;
    if (S_ISDIR(mode)) return use == USE_LIST || use == USE_TREE || use == USE_MOVE;
    if (S_ISLNK(mode)) return use != USE_READ;
    return is_placeholder && (use == USE_READ || use == USE_CHANGE || use == USE_MOVE);
}

static void fetch(enum use use, int folder, const char *path) {
    if (!is_lacking(use, folder, path) && !S_ISLNK(mode_of(folder, path, AT_SYMLINK_NOFOLLOW))) return;
    BUFFER(real);
    BUFFER(rest);
    if (!add_path(&rest, folder, path)) return;
    locate(&real, &rest);
    const char *inside = below(real.text, sandbox());
    inside = inside ? below(inside, "/host") : NULL;
    if (!inside || is_settled(inside, false) || !is_lacking(use, AT_FDCWD, real.text)) return;
    cut(&rest, 0);
    if (ask_host(use, inside, "", 0, &rest)) is_settled(rest.text, true);
}

const char *map_path(enum use use, int folder, const char *path, struct buffer *buffer) {
    if (!sandbox() || !path || (!mode_of(folder, path, 0) && errno == EFAULT)) return path;
    if (!*path || strlen(path) >= PATH_MAX) return path;
    size_t begin = buffer->size;
    if (*path != '/' || below(path, sandbox()) || below(path, "/proc/self/cwd")) {
        fetch(use, folder, path);
        return path;
    }
    for (const char *const *pair = settings.paths + PATHS_PAIRS; pair[0] && pair[1]; pair += 2) {
        const char *rest = below(path, pair[0]);
        if (!rest) continue;
        ADD(buffer, sandbox(), "/", pair[1], rest);
        fetch(use, AT_FDCWD, buffer->text + begin);
        return end_text(buffer, begin);
    }
    /* Any other path is the device's own, unless only the host has it or its folder. So it is with /tmp on a phone. */
    if (below(path, "/proc") || below(path, "/sys") || below(path, "/dev")) return path;
    if (!is_missing(path)) {
        fetch(use, AT_FDCWD, path); /* it may be a link into the sandbox */
        return path;
    }
    ADD(buffer, sandbox(), "/host", path);
    const char *mapped = end_text(buffer, begin);
    if (strlen(mapped) >= PATH_MAX) return path;
    fetch(use, AT_FDCWD, mapped);
    return !is_missing(mapped) || (!has_parent(path) && has_parent(mapped)) ? mapped : path;
}

bool unmap_path(const char *path, struct buffer *buffer) {
    const char *inside = sandbox() ? below(path, sandbox()) : NULL;
    const char *in_link = inside ? below(inside, MAPPED_LINK) : NULL;
    if (!in_link && !(inside && *settings.paths[PATHS_IS_MASKED] == '1')) return false;
    const char *on_host = below(in_link ? in_link : inside, "/host");
    if (on_host) ADD(buffer, *on_host ? on_host : "/");
    return on_host && buffer->size < PATH_MAX;
}
#endif
