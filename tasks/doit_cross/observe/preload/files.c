/* Logs what a call does to a file, and has the file saved first if the call may change it. */
#include "calls.h"

enum { KEEP_EXISTING = 1, EXCHANGE = 2 }; /* the flags of renameat2 */

static void log_look(const struct call *call, struct place place, enum event event) {
    if (call->has_failed && call->error == EFAULT) return;
    if (call->has_failed) event = call->error == ENOENT ? EVENT_MISSING : EVENT_EXISTS;
    log_path(event, place.folder, path_of(place));
}

void looks(struct call *call, struct place place, enum event event) {
    invoke(call);
    log_look(call, place, event);
}

void examines(struct call *call, struct place place, word status, size_t mode_offset) {
    bool is_file = invoke(call) && S_ISREG(*(uint16_t *)pointer(status + (word)mode_offset));
    log_look(call, place, is_file ? settings.stat_event : EVENT_EXISTS);
}

void resolves(struct call *call, struct place place, word given_buffer) {
    bool keeps_path = given_buffer != *place.argument;
    bool is_same = invoke(call) && keeps_path && strcmp(pointer(call->result), path_of(place)) == 0;
    log_look(call, place, is_same ? EVENT_EXISTS : EVENT_RESOLVE);
}

void reads_link(struct call *call, struct place place, word given_buffer, size_t size) {
    (void)given_buffer, (void)size;
    looks(call, place, EVENT_RESOLVE);
}

/* Later relative paths are logged from the real folder, so the links on the way to it are logged here. */
void enters(struct call *call, struct place place) {
    if (mode_of(place.folder, path_of(place), 0)) log_path(EVENT_RESOLVE, place.folder, path_of(place));
    if (!invoke(call)) log_look(call, place, EVENT_RESOLVE);
}

void lists(struct call *call, struct place place) {
    if (place.argument) {
        looks(call, place, EVENT_LIST);
    } else if (invoke(call)) {
        log_events(0, EVENT_LIST, place.folder, "");
    }
}

static mode_t own_mode(struct place place) { return mode_of(place.folder, path_of(place), AT_SYMLINK_NOFOLLOW); }

/* Returns whether a file could be made there. A bad pointer, for one, must reach the real function. */
static bool is_free(struct place place) { return !own_mode(place) && errno == ENOENT && *path_of(place); }

/* Calls the function, and logs what stood in its way if it fails. */
static bool try_change(struct call *call, struct place place) {
    if (!invoke(call)) log_existence(place.folder, path_of(place), AT_SYMLINK_NOFOLLOW);
    return !call->has_failed;
}

/* Logs a change that follows a symbolic link as a change of the file that the link leads to. */
static void log_followed(enum event first, enum event second, struct place place) {
    const char *path = path_of(place);
    BUFFER(real);
    bool is_alias = below(path, "/dev") || below(path, "/proc"); /* as /dev/stdout is */
    if (!is_alias && S_ISLNK(own_mode(place)) && add_real_path(&real, place.folder, path)) {
        log_path(EVENT_RESOLVE, place.folder, path);
        path = real.text;
    }
    log_events(first, second, place.folder, path);
}

static void log_opening_to_write(struct place place, int flags, bool existed) {
    bool can_read = (flags & O_ACCMODE) != O_WRONLY;
    enum event needed = flags & O_CREAT ? 0 : EVENT_EXISTS; /* else the call would have failed */
    if (flags & O_CREAT && flags & O_EXCL) {
        log_followed(EVENT_MISSING, EVENT_WRITE, place);
    } else if (flags & O_TRUNC) {
        if (!existed) note_creation(place.folder, path_of(place));
        log_followed(needed, EVENT_WRITE, place);
    } else if (can_read) {
        log_followed(existed ? EVENT_READ : EVENT_MISSING, existed ? EVENT_UPDATE : EVENT_UPDATE_NEW, place);
    } else if (flags & O_APPEND) {
        log_followed(needed, existed ? EVENT_APPEND : EVENT_APPEND_NEW, place);
    } else {
        log_followed(0, existed ? EVENT_UPDATE : EVENT_UPDATE_NEW, place);
    }
}

void opens(struct call *call, struct place place, int flags) {
    bool is_read_only = (flags & O_ACCMODE) == O_RDONLY && !(flags & O_TRUNC);
    enum event read = settings.is_shell ? EVENT_SCRIPT : EVENT_READ;
    if (flags & (O_PATH | O_DIRECTORY) || !path_of(place)) { /* O_TMPFILE holds O_DIRECTORY */
        looks(call, place, EVENT_EXISTS);
        return;
    }
    mode_t mode = is_read_only && !(flags & O_CREAT) ? S_IFREG : mode_of(place.folder, path_of(place), 0);
    if (S_ISFIFO(mode) || (is_read_only && mode)) {
        /* A pipe has no content. Make's jobserver is one, and is gone when the log is read. */
        bool is_pipe = invoke(call) && S_ISFIFO(mode_of(place.folder, path_of(place), 0));
        log_look(call, place, is_pipe ? EVENT_EXISTS : read);
        return;
    }
    bool is_exclusive = flags & O_CREAT && flags & O_EXCL;
    bool may_change = mode ? S_ISREG(mode) : errno == ENOENT && flags & O_CREAT && *path_of(place);
    if (is_exclusive ? is_free(place) : may_change) save(SAVE_FOLLOWED, place.folder, path_of(place));
    if (try_change(call, place)) log_opening_to_write(place, flags, mode);
}

#ifndef ON_DEVICE
/* posix_spawn will open the file in the child, where no wrapper sees it. */
void opens_later(struct call *call, struct place place, int flags) {
    if (*path_of(place) != '/' && changes_folder(pointer(call->arguments[0]))) {
        go_unwatched(path_of(place));
        invoke(call);
    } else if (flags & O_CREAT || log_existence(place.folder, path_of(place), 0)) {
        opens(call, place, flags);
    } else {
        invoke(call);
    }
}
#endif

void creates(struct call *call, struct place place) {
    if (is_free(place)) save(SAVE_ITSELF, place.folder, path_of(place));
    if (try_change(call, place)) log_events(EVENT_MISSING, EVENT_WRITE, place.folder, path_of(place));
}

void creates_temporary(struct call *call, struct place place) {
    if (!try_change(call, place)) return;
    save(SAVE_CREATED, place.folder, path_of(place));
    log_path(EVENT_WRITE, place.folder, path_of(place));
}

void creates_symlink(struct call *call, struct place target, struct place place) {
    if (is_free(place)) save(SAVE_ITSELF, place.folder, path_of(place));
    if (!try_change(call, place)) return;
    forget_all();
    log_link(path_of(target), place.folder, path_of(place));
}

/* The old name is saved too, since its file can be changed through the new one. */
void links(struct call *call, struct place old, struct place new) {
    if (own_mode(old) && is_free(new)) save(SAVE_ITSELF, old.folder, path_of(old));
    if (is_free(new)) save(SAVE_ITSELF, new.folder, path_of(new));
    if (!try_change(call, new)) {
        log_existence(old.folder, path_of(old), AT_SYMLINK_NOFOLLOW);
        return;
    }
    forget_all();
    log_path(EVENT_READ, old.folder, path_of(old));
    log_events(EVENT_MISSING, EVENT_WRITE, new.folder, path_of(new));
}

void moves(struct call *call, struct place old, struct place new, unsigned flags) {
    if (own_mode(old) && (own_mode(new) ? !(flags & KEEP_EXISTING) : is_free(new) && !(flags & EXCHANGE))) {
        save_move(old.folder, path_of(old), new.folder, path_of(new));
        if (flags & EXCHANGE) save_move(new.folder, path_of(new), old.folder, path_of(old));
    }
    if (!try_change(call, old)) {
        log_existence(new.folder, path_of(new), AT_SYMLINK_NOFOLLOW);
        return;
    }
    forget_all();
    log_move(old.folder, path_of(old), new.folder, path_of(new));
    if (flags & EXCHANGE) log_move(new.folder, path_of(new), old.folder, path_of(old));
}

void removes(struct call *call, struct place place) {
    mode_t mode = own_mode(place);
    if (mode) save(SAVE_ITSELF, place.folder, path_of(place));
    if (!try_change(call, place)) return;
    if (S_ISLNK(mode)) forget_all();
    log_events(EVENT_EXISTS, EVENT_DELETE, place.folder, path_of(place));
}

static void alters_open_file(struct call *call, int descriptor, enum event event) {
    BUFFER(path);
    bool has_name = add_path(&path, descriptor, "") && mode_of(AT_FDCWD, path.text, AT_SYMLINK_NOFOLLOW);
    if (has_name) save(SAVE_ITSELF, AT_FDCWD, path.text);
    bool worked = invoke(call);
    if (has_name) log_path(worked ? event : EVENT_EXISTS, AT_FDCWD, path.text);
}

void alters(struct call *call, struct place place, enum event event, int flags) {
    const char *path = path_of(place);
    bool follows = !(flags & AT_SYMLINK_NOFOLLOW);
    if (path ? flags & AT_EMPTY_PATH && !*path : place.folder != AT_FDCWD) {
        alters_open_file(call, place.folder, event);
        return;
    }
    if (mode_of(place.folder, path, flags & AT_SYMLINK_NOFOLLOW)) {
        save(follows ? SAVE_FOLLOWED : SAVE_ITSELF, place.folder, path);
    }
    if (!try_change(call, place) || !path) return;
    if (follows) {
        log_followed(0, event, place);
    } else {
        log_path(event, place.folder, path);
    }
}

void uses_shared_memory(struct call *call, const char *prefix, int flags, bool is_removal) {
    const char *name = pointer(call->arguments[0]);
    BUFFER(path);
    while (*name == '/') name++;
    ADD(&path, "/dev/shm/", prefix, name);
    struct place place = {AT_FDCWD, &(word){(word)path.text}};
    if (is_removal) {
        removes(call, place);
    } else {
        opens(call, place, flags);
    }
}
