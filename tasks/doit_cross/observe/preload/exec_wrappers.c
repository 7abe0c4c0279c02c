/* Wraps the C library's ways to start a program, so that they all end in start_program(). */
#include "exec.h"
#include "stacks.h"

#include <stdarg.h>

static void add_item(struct buffer *list, const char *item) { add_bytes(list, (const void *)&item, sizeof item); }

int call_real(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment,
              const char *const *changes) {
    static function *real;
    char *const *changed = (char *const *)changes;
    EXEC_BUFFER(variables, (count(environment) + count(changed) + 1) * sizeof(char *));
    for (; environment && *environment; environment++) {
        size_t length = strcspn(*environment, "=");
        char *const *change = changed;
        while (change && *change && (strcspn(*change, "=") != length || strncmp(*change, *environment, length) != 0)) {
            change++;
        }
        if (!change || !*change) add_item(&variables, *environment);
    }
    for (; changed && *changed; changed++) {
        if (strchr(*changed, '=')) add_item(&variables, *changed);
    }
    add_item(&variables, NULL);
    word list = (word)variables.text;
    yield_to_crash();
    if (!spawn) return (int)next_function(&real, "execve")((word)path, (word)argv, list, 0, 0, 0, 0);
    return (int)spawn->real(spawn->child, (word)path, spawn->actions, spawn->attributes, (word)argv, list, 0);
}

static char *const *replace_first(struct buffer *list, const char *const *first, size_t dropped, char *const *argv) {
    for (; *first; first++) add_item(list, *first);
    for (size_t at = dropped, size = count(argv); at < size; at++) add_item(list, argv[at]);
    add_item(list, NULL);
    return (char *const *)list->text;
}

int call_through(const struct spawn *spawn, const char *const *first, size_t dropped, char *const *argv,
                 char *const *environment, const char *const *changes) {
    EXEC_BUFFER(list, (count((char *const *)first) + count(argv) + 1) * sizeof(char *));
    return call_real(spawn, first[0], replace_first(&list, first, dropped, argv), environment, changes);
}

int why_not_runnable(const char *path) {
    if (KERNEL(faccessat, AT_FDCWD, path, X_OK) != 0) return errno == EACCES ? EACCES : ENOENT;
    return S_ISREG(mode_of(AT_FDCWD, path, 0)) ? 0 : EACCES;
}

/* Searches PATH as execvp does. */
static const char *find_program(const char *name, struct buffer *path) {
    if (strchr(name, '/') || !*name) return name;
    const char *folders = find_variable(environ, "PATH");
    int error = ENOENT;
    start();
    for (folders = folders ? folders : "/bin:/usr/bin:/system/bin";; folders++) {
        size_t length = strcspn(folders, ":");
        cut(path, 0);
        add_bytes(path, folders, length);
        ADD(path, length ? "/" : "./", name);
        int problem = check_program(path->text);
        if (!problem) return path->text;
        error = problem == EACCES ? EACCES : error;
        folders += length;
        if (!*folders) {
            errno = error;
            return NULL;
        }
    }
}

static int execute(const char *path, char *const *argv, char *const *environment) {
    start();
    return start_program(NULL, path, argv, environment);
}

static int execute_on_path(const char *name, char *const *argv, char *const *environment) {
    EXEC_BUFFER(found, 0);
    const char *path = find_program(name, &found);
    if (path && execute(path, argv, environment) < 0 && errno == ENOEXEC) { /* a script with no #! */
        EXEC_BUFFER(list, (count(argv) + 3) * sizeof(char *));
        execute(SHELL, replace_first(&list, (const char *[]){SHELL, path, NULL}, 1, argv), environment);
    }
    return -1;
}

int execute_at(int folder, const char *path, char *const *argv, char *const *environment) {
    if (folder == AT_FDCWD || *path == '/') return execute(path, argv, environment);
    EXEC_BUFFER(absolute, 0);
    if (add_path(&absolute, folder, path) && mode_of(AT_FDCWD, absolute.text, 0)) {
        return execute(absolute.text, argv, environment);
    }
    if (!*path) go_unwatched("a program without a file");
    return (int)KERNEL(execveat, folder, path, argv, environment, AT_EMPTY_PATH);
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[]) { return execute(path, argv, envp); }
EXPORT int execv(const char *path, char *const argv[]) { return execute(path, argv, environ); }
EXPORT int execvp(const char *name, char *const argv[]) { return execute_on_path(name, argv, environ); }
EXPORT int fexecve(int file, char *const argv[], char *const envp[]) { return execute_at(file, "", argv, envp); }

EXPORT int execvpe(const char *name, char *const argv[], char *const envp[]) {
    return execute_on_path(name, argv, envp);
}

EXPORT int execveat(int folder, const char *path, char *const argv[], char *const envp[], int flags) {
    bool is_refused = flags & AT_SYMLINK_NOFOLLOW && S_ISLNK(mode_of(folder, path, AT_SYMLINK_NOFOLLOW));
    if (!is_refused && (*path || flags & AT_EMPTY_PATH)) return execute_at(folder, path, argv, envp);
    return (int)KERNEL(execveat, folder, path, argv, envp, flags);
}

#define EXECL(name, call, environment)                          \
    EXPORT int name(const char *path, const char *first, ...) { \
        va_list rest;                                           \
        va_start(rest, first);                                  \
        EXEC_BUFFER(list, 0);                                   \
        for (; first; first = va_arg(rest, const char *)) {     \
            add_item(&list, first);                             \
        }                                                       \
        add_item(&list, NULL);                                  \
        call(path, (char *const *)list.text, environment);      \
        va_end(rest);                                           \
        return -1;                                              \
    }
EXECL(execl, execute, environ)
EXECL(execlp, execute_on_path, environ)
EXECL(execle, execute, va_arg(rest, char **))

/* `plain` is the form that does not search PATH. Bionic's headers hide these before API level 28. */
#define SPAWN(name, plain, searches)                                                                         \
    EXPORT int name(word child, const char *path, word actions, word attributes, char **argv, char **envp) { \
        static function *real;                                                                               \
        struct spawn spawn = {next_function(&real, #plain), child, actions, attributes};                     \
        int saved_errno = errno;                                                                             \
        BUFFER(found);                                                                                       \
        start();                                                                                             \
        if (!spawn.real) return ENOSYS;                                                                      \
        if (searches) path = find_program(path, &found);                                                     \
        int error = path ? start_program(&spawn, path, argv, envp) : errno;                                  \
        errno = error ? error : saved_errno;                                                                 \
        return error;                                                                                        \
    }
SPAWN(posix_spawn, posix_spawn, false)
SPAWN(posix_spawnp, posix_spawn, true)
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 39 /* a program may test whether these exist */
SPAWN(pidfd_spawn, pidfd_spawn, false)
SPAWN(pidfd_spawnp, pidfd_spawn, true)
#endif
