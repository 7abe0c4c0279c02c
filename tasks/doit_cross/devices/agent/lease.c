/* The lease, which lets one job at a time use the agent's folder.
 *
 * The lease is a flock on the file `lease`, so it ends with the agent. `holder` says whose it is, and a job that waits
 * creates `wanted`. A host can vanish with its connection open, so an agent gives up if its host is silent and the
 * lease is wanted.
 */
#include "agent.h"

#include <sys/file.h>
#include <sys/vfs.h>

const char *agent_folder;

static int lease = -1;
static uint64_t allowed_silence_ms;

/* Like mkdir -p. */
int make_folders(const char *path) {
    char partial[PATH_MAX];
    size_t size = strlen(path);
    if (size >= sizeof partial) return ENAMETOOLONG;
    for (size_t end = 1; end <= size; end++) {
        if (path[end] && path[end] != '/') continue;
        memcpy(partial, path, end);
        partial[end] = 0;
        if (access(partial, F_OK) && mkdir(partial, 0755) && errno != EEXIST) return errno;
    }
    return 0;
}

/* A wipe of the folder takes the lock file away, and the lease with it. */
bool lease_is_intact(void) {
    struct stat held, found;
    return lease >= 0 && !chdir(agent_folder) && !fstat(lease, &held) && !stat("lease", &found) &&
           held.st_dev == found.st_dev && held.st_ino == found.st_ino;
}

/* In a child, which must not hold the lock. */
void forget_lease(void) {
    if (lease >= 0) close(lease);
    lease = -1;
}

static bool lease_is_wanted(void) { return lease_is_intact() && !access("wanted", F_OK); }

void exit_if_lease_expired(void) {
    if (silent_us() / 1000 > allowed_silence_ms && lease_is_wanted()) _exit(EXIT_FAILURE);
}

void put_health(Buffer *buffer) {
    struct statfs disk;
    put_number(buffer, lease_is_intact());
    put_number(buffer, lease_is_wanted());
    bool has_size = !statfs(agent_folder, &disk) && disk.f_blocks; /* a ramfs reports no size */
    put_number(buffer, has_size ? (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize : UINT64_MAX);
}

int handle_ping(Request *request) {
    put_health(&request->reply);
    return 0;
}

int handle_release(Request *request) {
    (void)request;
    if (lease >= 0) {
        flock(lease, LOCK_UN); /* closing is not enough while a child has yet to exec */
        close(lease);
    }
    lease = -1;
    return 0;
}

/* These files are only informative, so a full disk must not keep us from taking the lease and making room. */
static void write_note(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (fd < 0) return;
    if (write(fd, text, strlen(text)) < 0) unlink(path);
    close(fd);
}

static void put_note(Buffer *buffer, const char *path) {
    char text[256];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof text);
    put_bytes(buffer, text, size < 0 ? 0 : (size_t)size);
    if (fd >= 0) close(fd);
}

int handle_lease(Request *request) {
    const char *holder = take_text(request);
    allowed_silence_ms = take_number(request);
    request->subject = agent_folder;
    handle_release(request);
    int error = make_folders(agent_folder);
    if (error) return error;
    if (chdir(agent_folder)) return errno;
    int fd = open("lease", O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (fd < 0) return errno;
    if (flock(fd, LOCK_EX | LOCK_NB)) {
        error = errno;
        close(fd);
        if (error != EWOULDBLOCK) return error;
        write_note("wanted", "");
    } else {
        lease = fd;
        write_note("holder", holder);
        unlink("wanted");
    }
    put_number(&request->reply, lease >= 0);
    put_note(&request->reply, "holder");
    return 0;
}
