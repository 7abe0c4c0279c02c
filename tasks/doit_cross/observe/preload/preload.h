/* The library that is preloaded into commands and tests: on this host, in qemu's guest (-DUNDER_QEMU), and on a phone
 * or board (-DON_DEVICE). It builds with glibc, musl and bionic. Variables choose what it does, and it hands them to
 * every child, even one whose environment was cleared.
 *
 *   DOIT_CROSS_WATCH, DOIT_CROSS_WATCH_JOB   log the events below to that file of that folder (log.c)
 *   DOIT_CROSS_WATCH_CHECKS                  have CMake's checks answered (checks.c); only CMake itself needs it
 *   DOIT_CROSS_JOURNAL                       have a file saved before it changes (journal.c)
 *   DOIT_CROSS_LAUNCHER                      hand target programs to the launcher (exec.c)
 *   DOIT_CROSS_MOVED                         lead the paths of another checkout to this one (moved.c)
 *   DOIT_CROSS_STACKS                        record where a test crashes or times out (stacks.h)
 *   DOIT_CROSS_PATHS, DOIT_CROSS_AGENT       on a device, map paths and ask the host for files (device_paths.h)
 *
 * All of this may run between vfork and exec, in a signal handler or on a stack of 8 KB. So it never calls malloc,
 * takes no lock, and keeps its buffers off the stack. Include this header first.
 */
#ifndef DOIT_CROSS_PRELOAD_H
#define DOIT_CROSS_PRELOAD_H

/* These would rename or inline the functions that we define. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* A log is a sequence of events, each a letter, some text and a NUL. The text is an absolute path unless noted. */
enum event {
    EVENT_CODE = 'X', /* a program or library was loaded */
    EVENT_READ = 'R',
    EVENT_SCRIPT = 'S',         /* a shell read this file, and so may use the variables that it names */
    EVENT_STAT = 'Q',           /* asked for a file's size and time */
    EVENT_CONFIGURE_STAT = 'T', /* the same by a configuring CMake, which asks that of every source */
    EVENT_GIT_STAT = 'G',       /* the same by git, which asks to learn what is modified */
    EVENT_EXISTS = 'P',
    EVENT_MISSING = 'M',
    EVENT_LIST = 'L',
    EVENT_RESOLVE = 'K',    /* asked where a path leads, or changed a file through this link */
    EVENT_WRITE = 'W',      /* created or emptied; M comes just before if the path had to be new */
    EVENT_APPEND = 'A',     /* opened only to append */
    EVENT_APPEND_NEW = 'a', /* the same, which created the file */
    EVENT_UPDATE = 'I',     /* otherwise changed in place; R comes just before if it can be read too */
    EVENT_UPDATE_NEW = 'i', /* the same, which created the file; M comes just before if it can be read too */
    EVENT_ATTRIBUTES = 'H', /* changed the mode, owner, times or extended attributes */
    EVENT_DELETE = 'D',     /* P comes just before */
    EVENT_MOVE_FROM = 'F',
    EVENT_MOVE_TO = 'N',
    EVENT_LINK_TARGET = 'Y', /* the text of the symbolic link whose M and W follow */
    EVENT_VARIABLE = 'V',    /* a name */
    EVENT_ENVIRONMENT = 'E', /* read all variables at once; no text */
    EVENT_SHELL_TEXT = '$',  /* an argument of a shell or make */
    EVENT_BIND = 'B',        /* tcp:PORT, udp:PORT, unix:@NAME, unix:/PATH or ipc:KEY */
    EVENT_CONNECT = 'C',     /* the same, or tcp:far or udp:far for another host */
    EVENT_SANITIZER = 'Z',   /* a report's first line; a second event holds the rest, if it ends in a summary */
    EVENT_SNAPSHOT = '!',   /* the name of a file that snapshot.c wrote */
    EVENT_PART = 'p',        /* the name of a log that holds the events of a compiler that was started */
    EVENT_JOB = 'J',         /* the rule or command that this log belongs to */
    EVENT_TRACED = 'O',      /* the name of a strace log, followed by the working folder */
    EVENT_UNWATCHED = 'U',   /* a program that nothing can watch */
};

/* real.c */
typedef intptr_t word;
typedef word function(word, word, word, word, word, word, word);
typedef long system_call(long, ...);
/* Returns the function that the program would call without this library, or NULL. `known` caches it. */
function *next_function(function **known, const char *name);
system_call *real_syscall(void);
uint32_t gnu_hash(const char *name);
/* Returns a table that the dynamic section of a loaded program or library names, or NULL. */
const void *dynamic_table(const void *entries, uintptr_t base, long tag);
/* Our own calls go straight to the kernel, so that no wrapper or sanitizer sees them and no thread is cancelled. */
#define KERNEL(name, ...) real_syscall()(SYS_##name, ##__VA_ARGS__)
/* NOLINTNEXTLINE(performance-no-int-to-ptr): the word holds a pointer */
static inline void *pointer(word value) { return (void *)value; }

/* buffers.c. A buffer's text always ends with a NUL, and what does not fit is cut off. */
struct buffer {
    char *text;
    size_t size, room;
};
struct buffer take_buffer(size_t room, bool outlives_exec);
/* The same, but its text is NULL if there is no memory. */
struct buffer try_buffer(size_t room, bool outlives_exec);
void release_buffer(struct buffer *buffer);
/* These declare a buffer that is released at the end of its block. It has room for several paths, or for `room`. */
#define SIZED_BUFFER(name, room) __attribute__((cleanup(release_buffer))) struct buffer name = take_buffer(room, false)
#define BUFFER(name) SIZED_BUFFER(name, 0)
/* This one is for what is passed to exec, after which the child of a vfork cannot release it. */
#define EXEC_BUFFER(name, room) __attribute__((cleanup(release_buffer))) struct buffer name = take_buffer(room, true)
void *map_memory(size_t size, int protection, int flags, int file);
void add_bytes(struct buffer *buffer, const void *bytes, size_t size);
void add_texts(struct buffer *buffer, const char *const *texts);
#define ADD(buffer, ...) add_texts(buffer, (const char *const[]){__VA_ARGS__, NULL})
void add_number(struct buffer *buffer, unsigned long number);
void cut(struct buffer *buffer, size_t size);
/* Ends the text that began at `start` and returns it. What is added next follows its NUL. */
char *end_text(struct buffer *buffer, size_t start);

/* paths.c */
/* Adds the absolute form of a path, or the descriptor's own path if that is empty. Returns whether there is one. */
bool add_path(struct buffer *buffer, int folder, const char *path);
bool add_real_path(struct buffer *buffer, int folder, const char *path);
/* Returns a file's type and mode, or 0 with errno set. */
mode_t mode_of(int folder, const char *path, int flags);
/* The same. A placeholder for a host's file is known by its atime, which the agent's files.c sets. */
mode_t status_of(int folder, const char *path, int flags, bool *is_placeholder);
int open_to_read(const char *path);
/* Adds as much of a file as fits. */
void add_content(struct buffer *buffer, const char *path);
/* Returns what follows `folder` in `path`, or NULL if the path is not at or below it. */
const char *below(const char *path, const char *folder);
const char *base_name(const char *path);
static inline bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }
#define HASH_START 0xcbf29ce484222325
static inline uint64_t hash_byte(uint64_t hash, char byte) { return (hash ^ (unsigned char)byte) * 0x100000001b3; }

/* channel.c. Sends one packet to a socket, which is abstract if `name` starts with "@", and waits for the answer.
 * Returns the answer's size, or minus the error. */
long exchange(int type, const char *name, const struct buffer *question, char *answer, size_t room);

/* start.c */
#define JOB_LENGTH 16
#define TRACED_VARIABLE "DOIT_CROSS_WATCH_TRACED"
enum { LAUNCHER_MACHINE, LAUNCHER_LIBRARY, LAUNCHER_CLIENT, LAUNCHER_SOCKET, LAUNCHER_FOLDER, LAUNCHER_LINES };
enum moved_line { MOVED_THERE, MOVED_HERE, MOVED_WAY, MOVED_LINES };
enum { MAX_VARIABLES = 7, MAX_PATH_LINES = 263 };

/* What the variables said as the program started. A text is NULL if its variable was not set. */
struct settings {
    const char *program, *library, *childs_library, *library_path;
    const char *variables[MAX_VARIABLES + 1]; /* each as NAME=VALUE */
    const char *folder, *log, *journal, *agent, *stacks;
    const char *launcher[LAUNCHER_LINES], *moved[MOVED_LINES], *paths[MAX_PATH_LINES + 2];
    long pid;
    bool is_under_our_strace, is_shell, takes_syslog, is_translated;
    enum event stat_event;
};
extern struct settings settings;
/* Reads the settings, once. Every wrapper calls it, since another library's constructor may run before ours. */
void start(void);
void add_new_name(struct buffer *buffer);
/* Sets what the programs get that the C library starts by itself. */
void preload_in_children(const char *library);

/* environment.c */
size_t count(char *const *list);
char *find_variable(char *const *environment, const char *name);
/* Puts NAME=VALUE in place of this process's variable, or removes it if `change` is only a name. */
void change_own_variable(const char *change);
/* Adds the change that puts `library` first in LD_PRELOAD, or that takes ours out if it is NULL. */
void add_preload(struct buffer *buffer, char *const *environment, const char *library);

/* repeats.c */
uint64_t hash_text(uint64_t hash, const char *text);
uint64_t key_of(unsigned kind, const char *text);
bool is_remembered(uint64_t key);
void remember(uint64_t key);
/* Call this when a path may have come to mean another file. */
void forget_all(void);

/* log.c */
bool is_main_job(void);
/* Tells doit-cross something by removing a file beside the logs, which needs no descriptor and no free space. */
void remove_marker(const char *name);
/* Marks all the logs as incomplete. */
static inline void give_up(void) { remove_marker(".complete"); }
void log_text(enum event event, const char *text);
void log_path(enum event event, int folder, const char *path);
/* Logs one or two events for a path, with no other process's between them. `first` may be 0. */
void log_events(enum event first, enum event second, int folder, const char *path);
/* Makes the next events for a path count as new ones. */
void note_creation(int folder, const char *path);
void log_link(const char *target, int folder, const char *path);
void log_move(int old_folder, const char *old, int new_folder, const char *new);
/* Logs whether a path exists, and returns that. */
bool log_existence(int folder, const char *path, int flags);

/* journal.c */
enum saving { SAVE_FOLLOWED = 'f', SAVE_ITSELF = 'n', SAVE_CREATED = 'c', SAVE_MOVE = 'm', SAVE_FOR_UNSEEN = 't' };
void save(enum saving how, int folder, const char *path);
void save_move(int old_folder, const char *old, int new_folder, const char *new);
/* Call this before something that we cannot follow. */
void go_unwatched(const char *what);

/* moved.c. Returns the path to use instead, which it may have added to the buffer. */
const char *moved_path(struct buffer *buffer, int folder, const char *path);

/* libraries.c */
void log_libraries(void);

/* sanitizers.c. exec.c appends these to a program's options, and start.c hides them from the program again. */
#define ANY_LINK_ORDER ":verify_asan_link_order=0"
#define REPORT_TO_SYSLOG ":log_to_syslog=1"
bool is_death_test(void);

#endif
