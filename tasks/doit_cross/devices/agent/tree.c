/* Listing, making and removing folders. */
#include "agent.h"

#include <dirent.h>

/* The state of one LIST request. */
typedef struct {
    Request *request;
    uint64_t flags;
    char path[PATH_MAX];
} Listing;

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void put_status(Buffer *buffer, const char *path, const struct stat *status) {
    put_text(buffer, path);
    put_number(buffer, status->st_mode);
    put_number(buffer, S_ISDIR(status->st_mode) ? 0 : (uint64_t)status->st_size);
    put_number(buffer, status->st_ino);
    put_number(buffer, nanoseconds(status->st_mtim));
    put_number(buffer, nanoseconds(status->st_ctim));
}

int put_status_of(Buffer *buffer, const char *path) {
    struct stat status;
    if (lstat(path, &status)) return errno;
    put_status(buffer, path, &status);
    return 0;
}

int handle_stat(Request *request) {
    while (request->fields.size) put_status_of(&request->reply, take_text(request));
    return 0;
}

int handle_examine(Request *request) {
    while (request->fields.size) {
        const char *path = take_text(request);
        struct stat status;
        if (!stat(path, &status)) put_status(&request->reply, path, &status);
    }
    return 0;
}

int handle_read_link(Request *request) {
    while (request->fields.size) {
        char text[PATH_MAX];
        ssize_t size = readlink(take_text(request), text, sizeof text);
        put_bytes(&request->reply, text, size < 0 ? 0 : (size_t)size);
    }
    return 0;
}

static DIR *open_folder(int parent, const char *name, int flags) {
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !folder) close(fd);
    return folder;
}

/* Return NULL at the end, with errno set if that is an error. */
static const char *next_name(DIR *folder) {
    keep_alive();
    errno = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) return entry->d_name;
    }
    return NULL;
}

static void report(Listing *listing, const struct stat *status) {
    Buffer *reply = &listing->request->reply;
    put_status(reply, listing->path, status);
    if (reply->size >= CHUNK_SIZE) send_buffer(listing->request->id, REPLY_PART, reply);
}

static int list(Listing *listing, int parent, const char *name) {
    bool follows = listing->flags & LIST_FOLLOW;
    size_t end = strlen(listing->path), room = sizeof listing->path - end;
    struct stat status;
    if (fstatat(parent, name, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW)) return errno;
    report(listing, &status);
    if (!S_ISDIR(status.st_mode) || (end && listing->flags & LIST_SHALLOW)) return 0;
    if (!follows && ~status.st_mode & (S_IRUSR | S_IXUSR)) return 0;
    DIR *folder = open_folder(parent, name, 0);
    if (!folder) return errno;
    int error = 0;
    while (!error) {
        const char *child = next_name(folder);
        if (!child) {
            error = errno;
            break;
        }
        bool fits = (size_t)snprintf(listing->path + end, room, "%s%s", end ? "/" : "", child) < room;
        error = fits ? list(listing, dirfd(folder), child) : ENAMETOOLONG;
        if (error == ENOENT && !follows) error = 0; /* it was removed meanwhile */
    }
    closedir(folder);
    return error;
}

int handle_list(Request *request) {
    const char *root = take_text(request);
    Listing listing = {.request = request, .flags = take_number(request)};
    int error = list(&listing, AT_FDCWD, root);
    if (error == ENOENT || error == ENOTDIR) error = *listing.path ? error : 0; /* a missing root gives an empty listing */
    return error;
}

/* Remove a file or a whole folder, though a test made it read-only. No link is followed. */
int remove_tree(int parent, const char *name) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW)) return errno == ENOENT || errno == ENOTDIR ? 0 : errno;
    if (!S_ISDIR(status.st_mode)) return unlinkat(parent, name, 0) ? errno : 0;
    if ((status.st_mode & S_IRWXU) != S_IRWXU) fchmodat(parent, name, S_IRWXU, 0);
    DIR *folder = open_folder(parent, name, O_NOFOLLOW);
    if (!folder) return errno;
    int error = 0;
    for (const char *child; !error && (child = next_name(folder));) error = remove_tree(dirfd(folder), child);
    closedir(folder);
    if (error) return error;
    return unlinkat(parent, name, AT_REMOVEDIR) ? errno : 0;
}

int handle_remove(Request *request) {
    int error = 0;
    while (!error && request->fields.size) error = remove_tree(AT_FDCWD, take_text(request));
    return error;
}

int handle_mkdir(Request *request) {
    while (request->fields.size) {
        if (mkdir(take_text(request), 0755) && errno != EEXIST) return errno;
        keep_alive();
    }
    return 0;
}
