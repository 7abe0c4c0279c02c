/* Maps the paths of each kind of call on a device, and keeps the project's child programs under this library. */
#include "calls.h"
#include "device_paths.h"
#include "exec.h"

#ifdef ON_DEVICE
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

enum { COMMAND_SIZE = 1 << 16 };

static void map(enum use use, struct place place, struct buffer *buffer) {
    if (place.argument) *place.argument = (word)map_path(use, place.folder, path_of(place), buffer);
}

static void uses(struct call *call, enum use use, struct place place) {
    BUFFER(buffer);
    map(use, place, &buffer);
    invoke(call);
}

static void uses_two(struct call *call, enum use old_use, struct place old, enum use new_use, struct place new) {
    BUFFER(buffer);
    map(old_use, old, &buffer);
    uses(call, new_use, new);
}

#define UNUSED __attribute__((unused))
void looks(struct call *call, struct place place, UNUSED enum event event) { uses(call, USE_FILE, place); }
void examines(struct call *call, struct place place, UNUSED word to, UNUSED size_t at) { uses(call, USE_FILE, place); }
void alters(struct call *call, struct place place, enum event event, UNUSED int flags) { looks(call, place, event); }
void enters(struct call *call, struct place place) { uses(call, USE_FILE, place); }
void creates(struct call *call, struct place place) { uses(call, USE_FILE, place); }
void removes(struct call *call, struct place place) { uses(call, USE_FILE, place); }
void walks(struct call *call, struct place place) { uses(call, USE_TREE, place); }
void globs(struct call *call, struct place place) { uses(call, USE_GLOB, place); }
void links(struct call *call, struct place old, struct place new) { uses_two(call, USE_FILE, old, USE_FILE, new); }
void creates_symlink(struct call *call, struct place target, struct place place) { links(call, target, place); }

void moves(struct call *call, struct place old, struct place new, unsigned flags) {
    uses_two(call, USE_TREE, old, flags ? USE_FILE : USE_REPLACE, new);
}

void opens(struct call *call, struct place place, int flags) {
    uses(call, (flags & (O_CREAT | O_TRUNC | O_EXCL)) == (O_CREAT | O_TRUNC) ? USE_REPLACE : USE_FILE, place);
}

void lists(struct call *call, struct place place) {
    word itself = (word)".";
    uses(call, USE_LIST, place.argument ? place : (struct place){place.folder, &itself});
}

void starts_walk(struct call *call) {
    char *const *roots = pointer(call->arguments[0]);
    size_t size = count(roots);
    SIZED_BUFFER(texts, (size + 2) * PATH_MAX);
    SIZED_BUFFER(list, (size + 1) * sizeof *roots);
    const char **mapped = (const char **)list.text;
    for (size_t at = 0; roots && at <= size; at++) mapped[at] = map_path(USE_TREE, AT_FDCWD, roots[at], &texts);
    if (roots) call->arguments[0] = (word)mapped;
    invoke(call);
}

/* These fill in the end of their template, which must reach the caller's copy too. */
void creates_temporary(struct call *call, struct place place) {
    char *own = pointer(*place.argument);
    BUFFER(buffer);
    map(USE_REPLACE, place, &buffer);
    invoke(call);
    if (path_of(place) == own) return;
    memcpy((char *)base_name(own), base_name(path_of(place)), strlen(base_name(own)));
    if (call->result == *place.argument) call->result = (word)own;
}

/* glibc's and musl's tmpfile know only /tmp. */
void opens_temporary(struct call *call) {
    char name[] = "/tmp/XXXXXX";
    int made = invoke(call) ? -1 : mkstemp(name);
    if (made < 0) return;
    unlink(name);
    call->result = (word)fdopen(made, "w+");
}

/* The result is a path that the C library wrote into the caller's buffer of `size` bytes, or else allocated. */
static void show_as_on_host(struct call *call, word given_buffer, size_t size) {
    BUFFER(path);
    if (call->has_failed || !unmap_path(pointer(call->result), &path)) return;
    if (!given_buffer) {
        size = size > path.size ? size : path.size + 1;
        free(pointer(call->result));
        call->result = (word)malloc(size);
    }
    if (call->result && path.size < size) memcpy(pointer(call->result), path.text, path.size + 1);
}

void names_working_folder(struct call *call, word given_buffer, size_t size) {
    invoke(call);
    show_as_on_host(call, given_buffer, size);
}

void resolves(struct call *call, struct place place, word given_buffer) {
    uses(call, USE_FILE, place);
    show_as_on_host(call, given_buffer, given_buffer ? PATH_MAX : 0);
}

void runs_command(struct call *call, struct place command) {
    SIZED_BUFFER(buffer, COMMAND_SIZE);
    *command.argument = (word)map_command(path_of(command), &buffer);
    invoke(call);
}

/* Our dlopen never regains control, and so could not release a buffer. */
const char *before_dlopen(const char *path, UNUSED const void *caller) {
    static char texts[4][2 * PATH_MAX];
    static unsigned turn;
    int saved_errno = errno;
    start();
    struct buffer buffer = {texts[__atomic_fetch_add(&turn, 1, __ATOMIC_RELAXED) % 4], 0, sizeof *texts};
    if (path && !strchr(path, '/')) {
        fetch_library(path);
    } else {
        path = map_path(USE_FILE, AT_FDCWD, path, &buffer);
    }
    errno = saved_errno;
    return path;
}

int check_program(const char *path) {
    BUFFER(buffer);
    return why_not_runnable(map_path(USE_FILE, AT_FDCWD, path, &buffer));
}

/* Returns whether a program is one of the project's, and for the same machine as this library. */
static bool can_preload(const char *path) {
    extern const Elf32_Ehdr __ehdr_start __attribute__((visibility("hidden")));
    Elf32_Ehdr header = {0}; /* both word sizes start alike */
    BUFFER(real);
    int file = open_to_read(path);
    if (file < 0) return false;
    KERNEL(read, file, &header, sizeof header);
    bool is_inside = add_path(&real, file, "") && below(real.text, sandbox());
    KERNEL(close, file);
    return is_inside && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine == __ehdr_start.e_machine;
}

static int start_command(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    size_t size = count(argv);
    EXEC_BUFFER(texts, 0);
    EXEC_BUFFER(list, (size + 1) * sizeof *argv);
    const char **arguments = (const char **)list.text;
    for (size_t at = 0; at < size; at++) arguments[at] = at ? map_command(argv[at], &texts) : argv[at];
    arguments[size] = NULL;
    return call_real(spawn, path, (char *const *)arguments, environment, NULL);
}

int start_program(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    if (!sandbox()) return call_real(spawn, path, argv, environment, NULL);
    EXEC_BUFFER(texts, 0);
    path = map_path(USE_FILE, AT_FDCWD, path, &texts);
    if (!can_preload(path)) return start_command(spawn, path, argv, environment);
    size_t begin = texts.size;
    /* Under qemu the library comes through this variable; the agent's questions.c says why. */
    if (find_variable(environ, "QEMU_SET_ENV")) ADD(&texts, "QEMU_SET_ENV=");
    add_preload(&texts, environment, settings.library);
    const char *changes[] = {texts.text + begin, settings.variables[0], settings.variables[1], NULL};
    return call_real(spawn, path, argv, environment, changes);
}
#endif
