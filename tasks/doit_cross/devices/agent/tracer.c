/* Takes the snapshots of a program that cannot load our library, such as a static one, when it crashes or times out.
 *
 * DOIT_CROSS_TRACE names the folder of the library's log, and observe/preload/snapshot.c has the format. The tracer
 * passes every signal on, and looks at a thread only once that is ending. It leaves the program's children alone.
 *
 * On the host, strace is such a program's tracer already. With -DIN_STRACE, this file is a library to preload into that.
 */
#include "agent.h"

#include <elf.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>

/* The C libraries' headers disagree on these. */
enum { CONTINUE = 7, GET_SIGINFO = 0x4202, GET_REGISTERS = 0x4204, SEIZE = 0x4206, LISTEN = 0x4208 };
enum { GET_MESSAGE = 0x4201, ON_CLONE = 3, ON_EXEC = 4, ON_EXIT = 6, ON_STOP = 128, SET_TRACER = 0x59616d61 };
enum { FACTS = 1, PROGRAM = 3, THREAD_NAME, MAPS, CORE_REGISTERS, MOST_STACK = 1 << 18, PAGE = 4096 };

/* The size of its registers tells a program's machine, which may not be ours. */
typedef struct {
    size_t size, word, stack_pointer;
    int machine;
} Layout;
static const Layout LAYOUTS[] = {{272, 8, 31, EM_AARCH64}, {72, 4, 13, EM_ARM}, {216, 8, 19, EM_X86_64}, {68, 4, 15, EM_386}};

static char data[MOST_STACK];

static long trace(long request, pid_t thread, long address, long argument) {
    return syscall(SYS_ptrace, request, (long)thread, address, argument);
}

static const char *in_proc(pid_t thread, const char *name) {
    static char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)thread, name);
    return path;
}

static void add_block(FILE *file, uint64_t address, const void *content, ssize_t size) {
    uint64_t header[] = {address, size > 0 ? (uint64_t)size : 0};
    fwrite(header, sizeof header, 1, file);
    fwrite(content, (size_t)header[1], 1, file);
}

/* Reads as much as there is from an offset on. */
static ssize_t read_from(const char *path, uint64_t offset) {
    int file = open(path, O_RDONLY);
    size_t size = 0;
    for (ssize_t count; (count = pread(file, data + size, sizeof data - size, (off_t)(offset + size))) > 0;) {
        size += (size_t)count;
    }
    close(file);
    return (ssize_t)size;
}

static void add_stack(FILE *file, pid_t thread, uint64_t pointer) {
    uint64_t first = (pointer - 128) / PAGE * PAGE;
    /* After an overflow, the stack pointer lies below the stack. */
    for (uint64_t page = first; page < first + MOST_STACK; page += PAGE) {
        ssize_t size = read_from(in_proc(thread, "mem"), page);
        if (!size) continue;
        add_block(file, page, data, size);
        return;
    }
}

static long process_of(pid_t thread) {
    data[read_from(in_proc(thread, "status"), 0) % MOST_STACK] = '\0';
    const char *line = strstr(data, "\nTgid:");
    return line ? strtol(line + strlen("\nTgid:"), NULL, 10) : thread;
}

static void write_snapshot(const char *folder, pid_t thread, const siginfo_t *cause) {
    uint8_t registers[272];
    struct iovec room = {registers, sizeof registers};
    struct timespec now;
    if (trace(GET_REGISTERS, thread, NT_PRSTATUS, (long)&room)) return;
    const Layout *layout = NULL;
    for (size_t i = 0; i < sizeof LAYOUTS / sizeof *LAYOUTS; i++) {
        if (LAYOUTS[i].size == room.iov_len) layout = &LAYOUTS[i];
    }
    snprintf(data, sizeof data, "%s/stack.%d", folder, (int)thread);
    FILE *file = layout ? fopen(data, "w") : NULL;
    if (!file) return;
    fchmod(fileno(file), 0600);
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t facts[] = {layout->machine, process_of(thread), thread, cause->si_signo, cause->si_code, (int64_t)(uintptr_t)cause->si_addr,
                       0, (int64_t)now.tv_sec * 1000000000 + now.tv_nsec};
    add_block(file, FACTS, facts, sizeof facts);
    add_block(file, CORE_REGISTERS, registers, (ssize_t)room.iov_len);
    add_block(file, THREAD_NAME, data, read_from(in_proc(thread, "comm"), 0) - 1);
    add_block(file, PROGRAM, data, readlink(in_proc(thread, "exe"), data, sizeof data));
    uint64_t pointer = 0;
    memcpy(&pointer, registers + layout->stack_pointer * layout->word, layout->word);
    add_stack(file, thread, pointer);
    add_block(file, MAPS, data, read_from(in_proc(thread, "maps"), 0));
    snprintf(data, sizeof data, "%s/log", folder);
    if (fclose(file) || !(file = fopen(data, "a"))) return;
    fprintf(file, "!stack.%d%c", (int)thread, 0);
    fclose(file);
}

static bool is_crash(int number) {
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE || number == SIGABRT ||
           number == SIGTRAP;
}

/* Call this with each status that wait gives. */
static void observe(const char *folder, pid_t thread, int status) {
    static siginfo_t cause, time_is_up = {.si_signo = SIGSTKFLT};
    static pid_t culprit;
    int event = status >> 16;
    unsigned long ending = 0;
    if (!WIFSTOPPED(status)) return;
    if (!event && is_crash(WSTOPSIG(status)) && !trace(GET_SIGINFO, thread, 0, (long)&cause)) culprit = thread;
    if (event != ON_EXIT || trace(GET_MESSAGE, thread, 0, (long)&ending)) return;
    int killer = (int)(ending & 0x7f);
    if (killer == SIGSTKFLT) write_snapshot(folder, thread, &time_is_up);
    if (thread == culprit && killer == cause.si_signo) write_snapshot(folder, thread, &cause);
}

#ifdef IN_STRACE
__attribute__((visibility("default"))) pid_t wait4(pid_t whom, int *status, int options, struct rusage *usage) {
    pid_t thread = (pid_t)syscall(SYS_wait4, whom, status, options, usage);
    int saved_errno = errno;
    const char *folder = getenv("DOIT_CROSS_STACKS");
    if (thread > 0 && status && folder) observe(folder, thread, *status);
    errno = saved_errno;
    return thread;
}
#else
static const char VARIABLE[] = "DOIT_CROSS_TRACE";

static void follow(const char *folder) {
    int programs = 0;
    for (int thread, status; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        int event = status >> 16, number = WSTOPSIG(status);
        observe(folder, thread, status);
        if (event == ON_EXEC && programs++) return; /* the next program may be a debugger's */
        if (!WIFSTOPPED(status)) continue;
        trace(event == ON_STOP && number != SIGTRAP ? LISTEN : CONTINUE, thread, 0, event ? 0 : number);
    }
}

/* In the child that is about to become the program. Its tracer is no child of its own, so it never waits for that. */
void start_tracer(char **environment) {
    const char *folder = find_variable(environment, VARIABLE);
    pid_t process = getpid();
    int ready[2];
    if (!folder || pipe(ready)) return;
    folder += sizeof VARIABLE;
    change_variable(environment, VARIABLE);
    prctl(SET_TRACER, -1L, 0L, 0L, 0L);
    pid_t child = fork();
    if (child == 0 && fork() == 0) {
        bool is_tracing = !trace(SEIZE, process, 0, 1 << ON_CLONE | 1 << ON_EXEC | 1 << ON_EXIT);
        for (int fd = 0; fd < 1024; fd++) {
            if (fd != ready[1]) close(fd);
        }
        close(ready[1]);
        signal(SIGCHLD, SIG_DFL);
        if (is_tracing) follow(folder);
    }
    if (child == 0) _exit(0);
    close(ready[1]);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    while (read(ready[0], data, 1) < 0 && errno == EINTR) continue;
    close(ready[0]);
    prctl(SET_TRACER, 0L, 0L, 0L, 0L);
}
#endif
