/* Asks the kernel about paths, without passing our own wrappers. */
#include "preload.h"

static bool add_folder(struct buffer *buffer, int folder) {
    char *end = buffer->text + buffer->size, name[32];
    struct buffer link = {name, 0, sizeof name};
    long size;
    if (buffer->room - buffer->size <= PATH_MAX) return false;
    if (folder == AT_FDCWD) {
        size = KERNEL(getcwd, end, (size_t)PATH_MAX) > 0 ? (long)strlen(end) : -1;
    } else {
        ADD(&link, "/proc/self/fd/");
        add_number(&link, (unsigned long)folder);
        size = KERNEL(readlinkat, AT_FDCWD, name, end, (size_t)PATH_MAX);
    }
    bool is_path = size > 0 && *end == '/';
    if (size > 0 && !is_path) errno = ENOTDIR; /* a pipe or socket */
    cut(buffer, buffer->size + (is_path ? (size_t)size : 0));
    return is_path;
}

bool add_path(struct buffer *buffer, int folder, const char *path) {
    const char *in_cwd = below(path, "/proc/self/cwd");
    if (in_cwd && *in_cwd) {
        folder = AT_FDCWD;
        path = in_cwd;
        while (*path == '/') path++;
    }
    if (*path != '/' && !add_folder(buffer, folder)) return false;
    size_t size = strlen(path);
    if (size && *path != '/' && buffer->text[buffer->size - 1] != '/') ADD(buffer, "/");
    add_bytes(buffer, path, size < PATH_MAX ? size : PATH_MAX);
    return true;
}

bool add_real_path(struct buffer *buffer, int folder, const char *path) {
    int file = (int)KERNEL(openat, folder, path, O_PATH | O_CLOEXEC, 0);
    if (file < 0) return false;
    bool is_added = add_folder(buffer, file);
    KERNEL(close, file);
    return is_added;
}

/* On ARM and x86, every form of `struct stat` has the mode at the same place. The kernel's atime is at these words. */
mode_t status_of(int folder, const char *path, int flags, bool *is_placeholder) {
#ifdef __i386__
    enum { ATIME = 16, PLACEHOLDER_ATIME = 218201093 };
#else
    enum { ATIME = 18, PLACEHOLDER_ATIME = 218201093 };
#endif
    union {
        struct stat status;
        uint32_t words[40];
    } answer;
#ifdef SYS_fstatat64
    bool exists = KERNEL(fstatat64, folder, path, &answer, flags) == 0;
#else
    bool exists = KERNEL(newfstatat, folder, path, &answer, flags) == 0;
#endif
    *is_placeholder = exists && answer.words[ATIME] == PLACEHOLDER_ATIME;
    return exists ? answer.status.st_mode : 0;
}

mode_t mode_of(int folder, const char *path, int flags) { return status_of(folder, path, flags, &(bool){false}); }

int open_to_read(const char *path) {
    return (int)KERNEL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_LARGEFILE, 0);
}

void add_content(struct buffer *buffer, const char *path) {
    int file = open_to_read(path);
    if (file < 0) return;
    for (long size; (size = KERNEL(read, file, buffer->text + buffer->size, buffer->room - 1 - buffer->size)) > 0;) {
        cut(buffer, buffer->size + (size_t)size);
    }
    KERNEL(close, file);
}

const char *below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return starts_with(path, folder) && (!path[length] || path[length] == '/') ? path + length : NULL;
}

const char *base_name(const char *path) {
    for (const char *slash; (slash = strchr(path, '/'));) path = slash + 1;
    return path;
}
