/* Reading, copying and receiving the contents of files. */
#include "agent.h"

/* A file that is being received has this name until it is whole. */
#define UPLOAD "scratch/upload"
/* The library's paths.c has the same number. */
#define PLACEHOLDER_ATIME 218201093

/* A destination for bytes: a file, a hash, or both. The first error is kept, and all that follows it is dropped. */
typedef struct {
    int fd, error;
    bool hashes;
    Md5 md5;
} Sink;

static uint8_t chunk[CHUNK_SIZE];
static Sink upload = {.fd = -1, .error = EBADF};

static void pour(Sink *sink, const uint8_t *data, size_t size) {
    if (sink->hashes && !sink->error) md5_add(&sink->md5, data, size);
    while (sink->fd >= 0 && size && !sink->error) {
        ssize_t count = write(sink->fd, data, size);
        if (count >= 0) {
            data += count;
            size -= (size_t)count;
        } else if (errno != EINTR) {
            sink->error = errno;
        }
    }
    keep_alive();
}

/* O_NONBLOCK, because a test may have left a FIFO in a file's place. */
static int open_to_read(const char *path) { return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

/* Copy up to `size` bytes of a file, from `offset` on. */
static void pour_file(Sink *sink, const char *path, uint64_t offset, uint64_t size) {
    if (sink->error) return;
    int fd = open_to_read(path);
    if (fd < 0 || lseek(fd, (off_t)offset, SEEK_SET) < 0) sink->error = errno;
    while (fd >= 0 && size && !sink->error) {
        ssize_t count = read(fd, chunk, size < sizeof chunk ? (size_t)size : sizeof chunk);
        if (count < 0) sink->error = errno;
        if (count <= 0) break;
        pour(sink, chunk, (size_t)count);
        size -= (uint64_t)count;
    }
    if (fd >= 0) close(fd);
}

static Sink create(const char *path, int flags) {
    int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0600);
    return (Sink){.fd = fd, .error = fd < 0 ? errno : 0};
}

static struct timespec time_of(uint64_t nanoseconds) {
    return (struct timespec){.tv_sec = (time_t)(nanoseconds / 1000000000), .tv_nsec = (long)(nanoseconds % 1000000000)};
}

static int finish(Sink *sink, uint64_t mode, struct timespec atime, struct timespec mtime) {
    if (sink->fd < 0) return sink->error;
    if (!sink->error && (fchmod(sink->fd, (mode_t)mode) || futimens(sink->fd, (struct timespec[]){atime, mtime}))) {
        sink->error = errno;
    }
    if (close(sink->fd) && !sink->error) sink->error = errno;
    sink->fd = -1;
    return sink->error;
}

int handle_hash(Request *request) {
    uint8_t digest[MD5_SIZE];
    Sink sink = {.fd = -1, .hashes = true};
    md5_begin(&sink.md5);
    pour_file(&sink, take_text(request), 0, UINT64_MAX);
    md5_end(&sink.md5, digest);
    put_bytes(&request->reply, digest, sizeof digest);
    return sink.error;
}

int handle_read(Request *request) {
    int fd = open_to_read(take_text(request));
    if (fd < 0) return errno;
    ssize_t count = pread(fd, chunk, sizeof chunk, (off_t)take_number(request));
    int error = count < 0 ? errno : 0;
    close(fd);
    put_bytes(&request->reply, chunk, count < 0 ? 0 : (size_t)count);
    return error;
}

/* The link is symbolic, because Android allows no hard ones. */
static int link_file(const char *source, const char *path) {
    char target[PATH_MAX];
    if ((size_t)snprintf(target, sizeof target, "%s/%s", agent_folder, source) >= sizeof target) return ENAMETOOLONG;
    return symlink(target, path) ? errno : 0;
}

static int place(const char *source, const char *path, uint64_t kind, uint64_t mode, struct timespec mtime, off_t size) {
    const struct timespec times[] = {mtime, mtime};
    if (kind == PLACE_BLOB_LINK) return link_file(source, path);
    if (kind == PLACE_LINK) {
        return symlink(source, path) || utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) ? errno : 0;
    }
    if (kind == PLACE_FOLDER) {
        bool exists = !mkdir(path, S_IRWXU) || errno == EEXIST;
        return !exists || chmod(path, (mode_t)mode) || utimensat(AT_FDCWD, path, times, 0) ? errno : 0;
    }
    /* A placeholder is filled in place, since a program may be listing its folder. */
    if (kind == PLACE_FILL && chmod(path, S_IRUSR | S_IWUSR)) return errno;
    Sink sink = create(path, kind == PLACE_FILL ? O_TRUNC | O_NOFOLLOW : O_CREAT | O_EXCL);
    if (kind != PLACE_PLACEHOLDER) {
        pour_file(&sink, source, 0, UINT64_MAX);
        return finish(&sink, mode, mtime, mtime);
    }
    if (!sink.error && ftruncate(sink.fd, size)) sink.error = errno;
    return finish(&sink, mode, (struct timespec){.tv_sec = PLACEHOLDER_ATIME}, mtime);
}

/* The folder keeps its mode and mtime, as if the file had always been in it. */
int handle_place(Request *request) {
    int error = 0;
    while (!error && request->fields.size) {
        const char *source = take_text(request), *path = take_text(request), *name = strrchr(path, '/');
        uint64_t kind = take_number(request), mode = take_number(request), mtime = take_number(request);
        char folder[PATH_MAX];
        struct stat before;
        snprintf(folder, sizeof folder, "./%.*s", name ? (int)(name - path) : 0, path);
        if (stat(folder, &before)) return errno;
        bool is_closed = (before.st_mode & S_IRWXU) != S_IRWXU;
        if (is_closed) chmod(folder, S_IRWXU);
        error = place(source, path, kind, mode, time_of(mtime), (off_t)take_number(request));
        if (!error) error = put_status_of(&request->reply, path);
        utimensat(AT_FDCWD, folder, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
        if (is_closed) chmod(folder, before.st_mode & ~(mode_t)S_IFMT);
    }
    return error;
}

int handle_begin(Request *request) {
    if (upload.fd >= 0) close(upload.fd);
    upload = (Sink){.fd = -1, .error = ENOLCK};
    if (lease_is_intact()) {
        unlink(UPLOAD);
        upload = create(UPLOAD, O_CREAT | O_EXCL);
    }
    upload.hashes = take_number(request);
    md5_begin(&upload.md5);
    return NO_REPLY;
}

int handle_insert(Request *request) {
    Bytes bytes = take_bytes(request);
    pour(&upload, bytes.data, bytes.size);
    return NO_REPLY;
}

int handle_inflate(Request *request) {
    size_t size = 0;
    if (!inflate_raw(take_bytes(request), chunk, sizeof chunk, &size) && !upload.error) upload.error = EBADMSG;
    pour(&upload, chunk, size);
    return NO_REPLY;
}

/* A base that is missing or short shows as a wrong hash, and the host then sends the whole file. */
int handle_copy(Request *request) {
    const char *path = take_text(request);
    uint64_t offset = take_number(request), size = take_number(request);
    if (access(path, R_OK) && !upload.error) upload.error = EBADMSG;
    pour_file(&upload, path, offset, size);
    return NO_REPLY;
}

int handle_xor(Request *request) {
    static uint64_t base[CHUNK_SIZE / 8], difference[CHUNK_SIZE / 8];
    int fd = open_to_read(take_text(request));
    off_t offset = (off_t)take_number(request);
    size_t size = 0;
    bool is_whole = inflate_raw(take_bytes(request), (uint8_t *)difference, sizeof difference, &size) && fd >= 0 &&
                    pread(fd, base, size, offset) == (ssize_t)size;
    if (fd >= 0) close(fd);
    if (!is_whole && !upload.error) upload.error = EBADMSG;
    for (size_t at = 0; at * 8 < size; at++) base[at] ^= difference[at];
    pour(&upload, (const uint8_t *)base, size);
    return NO_REPLY;
}

int handle_commit(Request *request) {
    const char *path = take_text(request);
    uint64_t mode = take_number(request);
    struct timespec mtime = time_of(take_number(request));
    int error = finish(&upload, mode, mtime, mtime);
    Bytes expected = take_bytes(request);
    uint8_t digest[MD5_SIZE];
    md5_end(&upload.md5, digest);
    if (!error && upload.hashes && (expected.size != MD5_SIZE || memcmp(expected.data, digest, MD5_SIZE) != 0)) {
        error = EBADMSG;
    }
    if (!error && rename(UPLOAD, path)) error = errno;
    if (error) unlink(UPLOAD);
    upload.error = EBADF;
    return error ? error : put_status_of(&request->reply, path);
}
