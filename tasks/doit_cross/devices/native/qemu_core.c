/* Preloaded into qemu, this has it write the core file of a static program where DOIT_CROSS_CORE says.
 *
 * The real limit on core files stays as it is. Raising it would put files into the test's folder, let the kernel dump
 * qemu itself, and change the exit status. executor/stacks/qemu_core.py reads the file.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
enum { LARGEST_CORE = 1 << 30 };

static char core_path[PATH_MAX];
static pid_t first_process;
static bool has_asked_for_limit;
static int core = -1;
static int (*real_open)(const char *, int, ...), (*real_close)(int);
static ssize_t (*real_write)(int, const void *, size_t);
static int (*real_sigaction)(int, const struct sigaction *, struct sigaction *);
static void (*qemus_handler)(int, siginfo_t *, void *);

static void find_functions(void) {
    if (real_sigaction) return;
    real_open = dlsym(RTLD_NEXT, "open64");
    real_close = dlsym(RTLD_NEXT, "close");
    real_write = dlsym(RTLD_NEXT, "write");
    real_sigaction = dlsym(RTLD_NEXT, "sigaction");
}

__attribute__((constructor)) static void start(void) {
    find_functions();
    const char *path = getenv("DOIT_CROSS_CORE");
    first_process = path ? getpid() : 0; /* a child's crash is usually a death test's */
    snprintf(core_path, sizeof core_path, "%s.%d", path ? path : "", first_process);
}

EXPORT int wrap_getrlimit(int resource, uint64_t limits[2]) __asm__("getrlimit64");
int wrap_getrlimit(int resource, uint64_t limits[2]) {
    int result = (int)syscall(SYS_prlimit64, 0, resource, NULL, limits);
    if (result == 0 && resource == RLIMIT_CORE && limits[0] == 0 && getpid() == first_process) {
        limits[0] = LARGEST_CORE;
        has_asked_for_limit = true;
    }
    return result;
}

EXPORT int wrap_open(const char *path, int flags, mode_t mode) __asm__("open64");
int wrap_open(const char *path, int flags, mode_t mode) {
    find_functions();
    bool is_core = has_asked_for_limit && flags & O_CREAT && strncmp(path, "qemu_", strlen("qemu_")) == 0;
    if (!is_core) return real_open(path, flags, mode);
    core = real_open(core_path, flags, 0600);
    return core;
}

/* Most of a core file is unused stack, which needs no room on the disk. */
EXPORT ssize_t write(int file, const void *data, size_t size) {
    const char *bytes = data;
    find_functions();
    bool is_hole = file >= 0 && file == core && size && !*bytes && memcmp(bytes, bytes + 1, size - 1) == 0;
    return is_hole && lseek(file, (off_t)size, SEEK_CUR) >= 0 ? (ssize_t)size : real_write(file, data, size);
}

/* qemu 7 takes a stale errno for a failure, and would then not print its usual line about the crash. */
EXPORT int close(int file) {
    find_functions();
    int result = real_close(file);
    if (file >= 0 && file == core && result == 0) errno = 0;
    return result;
}

/* doit-cross sends this signal to a test that has timed out. qemu writes a core file for SIGQUIT. */
static void on_time_is_up(int number, siginfo_t *cause, void *context) {
    if (cause->si_code == SI_USER && cause->si_pid != getpid()) number = cause->si_signo = SIGQUIT;
    qemus_handler(number, cause, context);
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    find_functions();
    if (number != SIGSTKFLT || !action || !(action->sa_flags & SA_SIGINFO) || (uintptr_t)action->sa_handler <= 1) {
        return real_sigaction(number, action, old);
    }
    struct sigaction ours = *action;
    qemus_handler = action->sa_sigaction;
    ours.sa_sigaction = on_time_is_up;
    return real_sigaction(number, &ours, old);
}
