/* Reading, copying and receiving the contents of files. */
#include "agent.h"

/* A file that is being received has this name until it is whole. */
#define UPLOAD "scratch/upload"
/* Every file gets this old date, so that a write shows however coarse the clock is. base.py has the same MTIME. */
#define MTIME 1577836800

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

static Sink create(const char *path) {
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (Sink){.fd = fd, .error = fd < 0 ? errno : 0};
}

static int finish(Sink *sink, uint64_t mode) {
    static const struct timespec TIMES[2] = {{.tv_sec = MTIME}, {.tv_sec = MTIME}};
    if (sink->fd < 0) return sink->error;
    if (!sink->error && (fchmod(sink->fd, (mode_t)(mode & 0777)) || futimens(sink->fd, TIMES))) sink->error = errno;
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

static int copy_file(const char *source, const char *path) {
    struct stat status;
    if (stat(source, &status)) return errno;
    Sink sink = create(path);
    pour_file(&sink, source, 0, (uint64_t)status.st_size);
    return finish(&sink, status.st_mode);
}

/* The link is symbolic, because Android allows no hard ones. */
static int link_file(const char *source, const char *path) {
    char target[PATH_MAX];
    if ((size_t)snprintf(target, sizeof target, "%s/%s", agent_folder, source) >= sizeof target) return ENAMETOOLONG;
    return symlink(target, path) ? errno : 0;
}

int handle_place(Request *request) {
    int error = 0;
    while (!error && request->fields.size) {
        const char *source = take_text(request), *path = take_text(request);
        error = take_number(request) ? link_file(source, path) : copy_file(source, path);
        if (!error) error = put_status_of(&request->reply, path);
    }
    return error;
}

int handle_begin(Request *request) {
    finish(&upload, 0);
    upload = (Sink){.fd = -1, .error = ENOLCK};
    if (lease_is_intact()) {
        unlink(UPLOAD);
        upload = create(UPLOAD);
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
    int error = finish(&upload, take_number(request));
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
