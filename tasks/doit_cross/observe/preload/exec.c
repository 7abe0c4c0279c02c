/* Starts the programs of a watched command: under this library, under strace, or through the launcher's client.
 *
 * DOIT_CROSS_LAUNCHER holds, on a line each: the target's ELF machine, the host's build of this library, the client's
 * path, the server's socket, and the folder that target programs lie in. That is "/" unless the host has the same
 * machine.
 */
#include "calls.h"
#include "exec.h"

#ifndef ON_DEVICE
enum { MAX_CHANGES = MAX_VARIABLES + 6, SPAWN_SLOTS = 61, MAX_EMULATOR_OPTIONS = 32 };

/* The file actions of posix_spawn that change the child's folder. We cannot tell where a relative path leads then. */
static const void *moving_actions[SPAWN_SLOTS];

void notes_spawn_folder(struct call *call, bool changes) {
    const void *actions = pointer(call->arguments[0]), **slot = &moving_actions[(uintptr_t)actions % SPAWN_SLOTS];
    if (changes || *slot == actions) *slot = changes ? actions : NULL;
    invoke(call);
}

bool changes_folder(const void *actions) {
    return actions && moving_actions[(uintptr_t)actions % SPAWN_SLOTS] == actions;
}

static bool is_active(void) {
    return settings.log || settings.journal || settings.stacks || settings.launcher[LAUNCHER_FOLDER];
}

/* Returns room for all the variables that we may change. */
static size_t room_for_changes(char *const *environment) {
    size_t room = 2 * (size_t)PATH_MAX;
    for (; environment && *environment; environment++) {
        bool may_change = starts_with(*environment, "LD_PRELOAD=") || strstr(*environment, "SAN_OPTIONS=");
        if (may_change) room += strlen(*environment);
    }
    return room;
}

static const char *with_option(struct buffer *texts, char *const *environment, const char *name, const char *option) {
    const char *value = find_variable(environment, name);
    size_t begin = texts->size;
    ADD(texts, name, "=", value ? value : "", option);
    return end_text(texts, begin);
}

/* Lists the changes to a child's environment, with LD_PRELOAD's first. Returns the end of the list. */
static const char **list_changes(const char **changes, struct buffer *texts, char *const *environment,
                                 struct program program) {
    add_preload(texts, environment, program.rejects_library ? NULL : settings.childs_library);
    *changes++ = end_text(texts, 0);
    for (const char *const *variable = settings.variables; *variable; variable++) *changes++ = *variable;
    if (program.kind != CAN_ENTER && program.kind != NEEDS_LAUNCHER) return changes;
    if (program.has_asan_options) *changes++ = with_option(texts, environment, "ASAN_OPTIONS", ANY_LINK_ORDER);
    if (program.has_print_hook && settings.log) { /* every runtime reads one of these two */
        *changes++ = with_option(texts, environment, "UBSAN_OPTIONS", REPORT_TO_SYSLOG);
        *changes++ = with_option(texts, environment, "LSAN_OPTIONS", REPORT_TO_SYSLOG);
    }
    return changes;
}

static bool has_tracer(void) {
    BUFFER(status);
    add_content(&status, "/proc/self/status");
    return status.size && !strstr(status.text, "TracerPid:\t0\n");
}

/* The script `.trace`, which observe/watcher.py writes, runs a command under strace where there is one. Neither may
 * load this library, so a second shell sets LD_PRELOAD again for the program's children. */
static int call_traced(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment,
                       const char **changes) {
    EXEC_BUFFER(texts, 0);
    add_new_name(&texts);
    add_path(&texts, AT_FDCWD, "");
    log_text(EVENT_TRACED, texts.text);
    save(SAVE_FOR_UNSEEN, AT_FDCWD, "");
    cut(&texts, JOB_LENGTH);
    const char *name = end_text(&texts, 0), *script = texts.text + texts.size, *preload = changes[0];
    ADD(&texts, settings.folder, "/.trace");
    changes[0] = "LD_PRELOAD";
    const char *plain[] = {"/bin/sh", script, name, path, NULL};
    const char *set_and_run = "export \"$0\"; exec \"$@\"";
    const char *preloading[] = {"/bin/sh", script, name, "/bin/sh", "-c", set_and_run, preload, path, NULL};
    return call_through(spawn, strchr(preload, '=') ? preloading : plain, 1, argv, environment, changes);
}

static struct program decide(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    struct program unknown = {CANNOT_BE_WATCHED, false, false, false};
    if (!settings.childs_library || (spawn && *path != '/' && changes_folder(pointer(spawn->actions)))) return unknown;
    bool has_target_argument = false;
    for (size_t at = 1, size = count(argv); at < size && at < MAX_EMULATOR_OPTIONS; at++) {
        BUFFER(moved);
        has_target_argument = has_target_argument || is_target_program(moved_path(&moved, AT_FDCWD, argv[at]));
    }
    struct program program = classify(path, has_target_argument);
    if (program.kind == CAN_ENTER && find_variable(environment, "LD_TRACE_LOADED_OBJECTS")) {
        program = (struct program){NEEDS_STRACE, true, false, false};
    }
    /* A process has only one tracer, which may be the program's debugger. */
    if (program.kind == NEEDS_STRACE && !settings.is_under_our_strace && (!settings.log || has_tracer())) {
        program.kind = CANNOT_BE_WATCHED;
    }
    return program;
}

static bool is_compiler(const char *name) { return strstr(name, "cc") || strstr(name, "++") || strstr(name, "clang"); }

/* A compiler gets a log of its own, so that the compiles of a nested build can be told apart. */
static void begin_part(const char *path, struct buffer *texts, const char **changes) {
    enum { PART = 'p' };
    static const char VARIABLE[] = "DOIT_CROSS_WATCH_JOB=";
    if (!settings.log || is_main_job() || *base_name(settings.log) == PART || !is_compiler(base_name(path))) return;
    size_t begin = texts->size;
    ADD(texts, VARIABLE);
    char *name = texts->text + texts->size;
    add_new_name(texts);
    *name = PART;
    end_text(texts, begin);
    BUFFER(log);
    ADD(&log, settings.folder, "/", name);
    if (KERNEL(mknodat, AT_FDCWD, log.text, S_IFREG | 0666, 0L) != 0) return;
    log_text(EVENT_PART, name);
    for (; *changes; changes++) {
        if (starts_with(*changes, VARIABLE)) *changes = texts->text + begin;
    }
}

int start_program(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    if (!is_active() || !path) return call_real(spawn, path, argv, environment, NULL);
    if (!spawn) answer_check(path, argv, environment);
    EXEC_BUFFER(moved, 0);
    path = moved_path(&moved, AT_FDCWD, path);
#ifdef UNDER_QEMU
    if (strcmp(path, "/proc/self/exe") == 0) path = settings.program; /* for the kernel, that link leads to qemu */
#endif
    forget_all();
    struct program program = decide(spawn, path, argv, environment);
    EXEC_BUFFER(texts, room_for_changes(environment));
    const char *changes[MAX_CHANGES] = {NULL}, **end = list_changes(changes, &texts, environment, program);
    if (program.kind != CAN_ENTER) log_path(EVENT_CODE, AT_FDCWD, path); /* it will not log itself */
    if (program.kind == CANNOT_BE_WATCHED) go_unwatched(path);
    if (program.kind == NEEDS_LAUNCHER) {
        const char *client[] = {settings.launcher[LAUNCHER_CLIENT], settings.launcher[LAUNCHER_SOCKET], path, NULL};
        return call_through(spawn, client, 0, argv, environment, changes);
    }
    if (program.kind == NEEDS_STRACE && !settings.is_under_our_strace) {
        *end = TRACED_VARIABLE "=1";
        return call_traced(spawn, path, argv, environment, changes);
    }
    if (program.kind == CAN_ENTER) begin_part(path, &texts, changes);
    return call_real(spawn, path, argv, environment, changes);
}

int check_program(const char *path) {
    BUFFER(moved);
    path = moved_path(&moved, AT_FDCWD, path);
    int error = why_not_runnable(path);
    log_path(error == ENOENT ? EVENT_MISSING : EVENT_EXISTS, AT_FDCWD, path);
    return error;
}

static void add_quoted(struct buffer *command, const char *text) {
    ADD(command, " '");
    for (; *text; text++) add_bytes(command, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    ADD(command, "'");
}

static bool is_in_effect(const char *change) {
    const char *value = find_variable(environ, change), *wanted = strchr(change, '=');
    return !wanted || (value && strcmp(value, wanted + 1) == 0);
}

/* The shell gets the environment as it stands. If that lacks our variables, the shell sets them and starts anew. */
void runs_command(struct call *call, struct place command) {
    const char *text = path_of(command);
    if (!is_active() || !text || !settings.childs_library) {
        if (text) go_unwatched(text);
        invoke(call);
        return;
    }
    SIZED_BUFFER(texts, room_for_changes(environ));
    const char *changes[MAX_CHANGES] = {NULL};
    list_changes(changes, &texts, environ, (struct program){CAN_ENTER, false, false, false});
    size_t size = strlen(text) + 64;
    for (const char **change = changes; *change; change++) size += strlen(*change) + 1;
    SIZED_BUFFER(restart, 4 * size);
    for (const char **change = changes; *change; change++) {
        if (is_in_effect(*change)) continue;
        if (!restart.size) ADD(&restart, "export");
        add_quoted(&restart, *change);
    }
    if (restart.size) {
        ADD(&restart, "; exec /bin/sh -c");
        add_quoted(&restart, text);
        ADD(&restart, " sh");
        *command.argument = (word)restart.text;
    }
    forget_all();
    invoke(call);
}
#endif
