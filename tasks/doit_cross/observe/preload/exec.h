/* Starting programs. exec_wrappers.c leads every way to do so to start_program(). */
#ifndef DOIT_CROSS_EXEC_H
#define DOIT_CROSS_EXEC_H

#include "preload.h"

#ifdef __BIONIC__
#define SHELL "/system/bin/sh"
#else
#define SHELL "/bin/sh"
#endif

/* The arguments of posix_spawn or a function like it. Where there is none, the program replaces this one. */
struct spawn {
    function *real;
    word child, actions, attributes;
};

/* exec.c defines these two, or device_programs.c. The second is asked about each place on PATH, and answers as
 * why_not_runnable does. */
int start_program(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment);
int check_program(const char *path);

/* Starts a program with the C library's own function. A change is NAME=VALUE, or NAME to unset it. */
int call_real(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment,
              const char *const *changes);
/* The same, with `first` in place of the first `dropped` arguments. first[0] is the program. */
int call_through(const struct spawn *spawn, const char *const *first, size_t dropped, char *const *argv,
                 char *const *environment, const char *const *changes);
int execute_at(int folder, const char *path, char *const *argv, char *const *environment);
/* Returns 0, ENOENT or EACCES. */
int why_not_runnable(const char *path);

/* checks.c. This returns only if the command is to be started. */
void answer_check(const char *path, char *const *argv, char *const *environment);

/* programs.c */
struct program {
    enum { CAN_ENTER, NEEDS_STRACE, CANNOT_BE_WATCHED, NEEDS_LAUNCHER } kind;
    bool rejects_library; /* its loader would fail on our library, or list it */
    bool has_print_hook, has_asan_options;
};
/* With `has_target_argument`, the program may be an emulator. */
struct program classify(const char *path, bool has_target_argument);
bool is_target_program(const char *path);
/* Returns an ELF file's machine, or 0, and adds the name of its loader. */
unsigned read_loader(int file, struct buffer *loader);
/* Returns the program that a script's first line names, or NULL. */
const char *read_interpreter(int file, struct buffer *line);

#endif
