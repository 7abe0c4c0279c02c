/* Appends events to the job's log. A record is one write, so processes can share a log and a kill loses nothing.
 *
 * The log is open only during that write. So the program never meets our descriptor, whatever it closes or counts.
 */
#include "preload.h"

enum { VERSIONS = 512 };

/* Counts how often paths were created or deleted, by their hash. What follows such a change is no repeat. */
static unsigned versions[VERSIONS];

bool is_main_job(void) { return settings.log && strcmp(base_name(settings.log), "0000000000000000") == 0; }

void remove_marker(const char *name) {
    if (!settings.folder) return;
    BUFFER(marker);
    ADD(&marker, settings.folder, "/", name);
    KERNEL(unlinkat, AT_FDCWD, marker.text, 0);
}

/* A write past the limit on a file's size would kill the program. */
static bool fits_size_limit(int file, size_t size) {
    uint64_t limits[2];
    if (KERNEL(prlimit64, 0, 1 /* RLIMIT_FSIZE */, NULL, limits) != 0 || limits[0] == UINT64_MAX) return true;
    return (uint64_t)KERNEL(lseek, file, 0L, SEEK_END) + size <= limits[0];
}

static void append(const struct buffer *record) {
    int file = (int)KERNEL(openat, AT_FDCWD, settings.log, O_WRONLY | O_APPEND | O_CLOEXEC | O_LARGEFILE, 0);
    if (file < 0) {
        if (errno != ENOENT) give_up(); /* a daemon that outlives its log must not spoil the next one */
        return;
    }
    bool fits = fits_size_limit(file, record->size);
    if (!fits || KERNEL(write, file, record->text, record->size) != (long)record->size) give_up();
    KERNEL(close, file);
}

static void add_event(struct buffer *record, enum event event, const char *text) {
    add_bytes(record, &(char){(char)event}, 1);
    add_bytes(record, text, strlen(text) + 1);
}

void log_text(enum event event, const char *text) {
    uint64_t key = settings.log ? key_of(event, text) : 0;
    if (!settings.log || is_remembered(key)) return;
    SIZED_BUFFER(record, strlen(text) + 2);
    add_event(&record, event, text);
    append(&record);
    remember(key);
}

/* CMake makes such a folder for each check and removes it again. That would be most of its log. */
static bool is_cmakes_scratch(const char *path) {
    const char *inside = settings.stat_event == EVENT_CONFIGURE_STAT ? strstr(path, "/CMakeScratch/TryCompile-") : NULL;
    return inside && is_main_job() && !strstr(inside, "/..");
}

static bool find_path(struct buffer *absolute, int folder, const char *path) {
    if (!settings.log || !path) return false;
    if (add_path(absolute, folder, path)) return true;
    bool lacks_proc = errno == ENOENT && folder != AT_FDCWD && mode_of(folder, "", AT_EMPTY_PATH);
    if (lacks_proc || errno == ENAMETOOLONG || errno == ERANGE) give_up();
    return false;
}

/* qemu looks for an absolute path in the sysroot first, and the log names the file that the host has. */
static void find_in_sysroot(struct buffer *absolute) {
#ifdef UNDER_QEMU
    BUFFER(inside);
    if (!add_real_path(&inside, AT_FDCWD, "/") || inside.size == 1) return;
    ADD(&inside, absolute->text);
    if (!mode_of(AT_FDCWD, inside.text, 0)) return;
    cut(absolute, 0);
    ADD(absolute, inside.text);
#endif
    (void)absolute;
}

static unsigned *version_of(const char *path) { return &versions[hash_text(HASH_START, path) % VERSIONS]; }

void note_creation(int folder, const char *path) {
    BUFFER(absolute);
    if (find_path(&absolute, folder, path)) __atomic_add_fetch(version_of(absolute.text), 1, __ATOMIC_RELAXED);
}

static void log_record(const char *target, enum event first, enum event second, int folder, const char *path) {
    BUFFER(absolute);
    if (!find_path(&absolute, folder, path) || is_cmakes_scratch(absolute.text)) return;
    unsigned *version = version_of(absolute.text);
    bool creates = first == EVENT_MISSING || second == EVENT_APPEND_NEW || second == EVENT_UPDATE_NEW;
    if (creates || second == EVENT_DELETE) __atomic_add_fetch(version, 1, __ATOMIC_RELAXED);
    uint64_t key = key_of(*version << 16 | first << 8 | second, absolute.text);
    if (is_remembered(key)) return;
    if (*path == '/' && (second == EVENT_CODE || second == EVENT_READ)) find_in_sysroot(&absolute);
    BUFFER(record);
    if (target) add_event(&record, EVENT_LINK_TARGET, target);
    if (first) add_event(&record, first, absolute.text);
    add_event(&record, second, absolute.text);
    append(&record);
    remember(key); /* only now, or another thread's next event could come before this one */
}

void log_events(enum event first, enum event second, int folder, const char *path) {
    log_record(NULL, first, second, folder, path);
}

void log_path(enum event event, int folder, const char *path) {
    if (path && *path) log_record(NULL, 0, event, folder, path);
}

void log_link(const char *target, int folder, const char *path) {
    log_record(target, EVENT_MISSING, EVENT_WRITE, folder, path);
}

void log_move(int old_folder, const char *old, int new_folder, const char *new) {
    BUFFER(from);
    BUFFER(to);
    BUFFER(record);
    if (!find_path(&from, old_folder, old) || !find_path(&to, new_folder, new)) return;
    if (is_cmakes_scratch(from.text) && is_cmakes_scratch(to.text)) return;
    add_event(&record, EVENT_MOVE_FROM, from.text);
    add_event(&record, EVENT_MOVE_TO, to.text);
    append(&record);
}

bool log_existence(int folder, const char *path, int flags) {
    bool exists = mode_of(folder, path, flags);
    if (exists || errno != EFAULT) log_path(exists ? EVENT_EXISTS : EVENT_MISSING, folder, path);
    return exists;
}
