/* Writes a thread's registers and stack to a file, from a signal handler. executor/stacks/snapshot.py reads it.
 *
 * The host does the unwinding. Here that would take the loader's lock, and tables that 32-bit ARM programs lack.
 * The file is a sequence of blocks, each after its address and size in 64 bits. The addresses below are no memory's.
 */
#include "stacks.h"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <time.h>

enum { FACTS = 1, REGISTERS, PROGRAM, THREAD_NAME, MAPS /* it comes last, and takes the rest of the file */ };
enum { PAGE = 4096, MOST_STACK = 1 << 18, WIDEST_FRAME = 1 << 24, VDSO_SIZE = 4 * PAGE, RED_ZONE = 128, REGISTERS_SIZE = 288 };

extern const uint16_t __ehdr_start[] __attribute__((visibility("hidden")));

static uintptr_t stack_pointer(const ucontext_t *context) {
#if defined(__aarch64__)
    return context->uc_mcontext.sp;
#elif defined(__arm__)
    return context->uc_mcontext.arm_sp;
#elif defined(__x86_64__)
    return (uintptr_t)context->uc_mcontext.gregs[REG_RSP];
#elif defined(__i386__)
    return (uintptr_t)context->uc_mcontext.gregs[REG_ESP];
#else
    return (uintptr_t)context;
#endif
}

/* Memory that cannot be read makes the write fail, and does not crash us. */
static bool add_block(long file, uintptr_t address, const void *data, size_t size) {
    uint64_t header[] = {address, size};
    long start = KERNEL(lseek, file, 0L, SEEK_CUR);
    bool is_written = KERNEL(write, file, header, sizeof header) > 0 && KERNEL(write, file, data, size) == (long)size;
    if (!is_written) KERNEL(lseek, file, start, SEEK_SET);
    return is_written;
}

/* Adds the first readable pages from `start` on, but none from `end` on. Returns where they stop. */
static uintptr_t add_memory(long file, uintptr_t start, uintptr_t end) {
    uintptr_t page = start & -(uintptr_t)PAGE;
    for (size_t added = 0; page < end && added < MOST_STACK; page += PAGE) {
        if (add_block(file, page, pointer((word)page), PAGE)) {
            added += PAGE;
        } else if (added) {
            break;
        }
    }
    return page;
}

static void add_stacks(long file, uintptr_t pointer) {
    /* The C library keeps a thread's record just above its stack, and the kernel those bytes above the first one. */
    uintptr_t top = KERNEL(gettid) == KERNEL(getpid) ? getauxval(AT_RANDOM) : (uintptr_t)pthread_self();
    bool is_own_stack = pointer < top && top - pointer < WIDEST_FRAME;
    add_memory(file, pointer - RED_ZONE, is_own_stack ? top : pointer + MOST_STACK);
    /* A handler on a stack of its own may have raised the signal again. */
    if (!is_own_stack || top - pointer > MOST_STACK) add_memory(file, top - MOST_STACK + PAGE, top);
}

static void add_maps(long file) {
    BUFFER(text);
    long maps = open_to_read("/proc/self/maps");
    add_block(file, MAPS, "", 0);
    for (long size; (size = KERNEL(read, maps, text.text, text.room)) > 0;) KERNEL(write, file, text.text, size);
    KERNEL(close, maps);
}

static void add_facts(long file, const siginfo_t *cause, uintptr_t vdso) {
    char name[17] = "";
    long now[2] = {0};
    KERNEL(clock_gettime, CLOCK_MONOTONIC, now);
    KERNEL(prctl, PR_GET_NAME, name, 0L, 0L, 0L);
    int64_t facts[] = {__ehdr_start[9], KERNEL(getpid), KERNEL(gettid), cause->si_signo, cause->si_code,
                       (int64_t)(uintptr_t)cause->si_addr, (int64_t)vdso, (int64_t)now[0] * 1000000000 + now[1]};
    add_block(file, FACTS, facts, sizeof facts);
    add_block(file, THREAD_NAME, name, strlen(name));
    add_block(file, PROGRAM, settings.program, strlen(settings.program));
}

static bool has_size_limit(void) {
    uint64_t limits[2];
    return KERNEL(prlimit64, 0, 1 /* RLIMIT_FSIZE */, NULL, limits) == 0 && limits[0] < (uint64_t)4 * MOST_STACK;
}

void write_snapshot(const siginfo_t *cause, const ucontext_t *context, const void *trampoline) {
    if (has_size_limit() || (cause->si_signo != TIME_IS_UP && is_death_test())) return;
    BUFFER(path);
    ADD(&path, settings.stacks, "/stack.");
    add_number(&path, (unsigned long)KERNEL(gettid));
    long file = KERNEL(openat, AT_FDCWD, path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) return;
    uintptr_t vdso = getauxval(AT_SYSINFO_EHDR);
    add_facts(file, cause, vdso);
    add_block(file, REGISTERS, &context->uc_mcontext, REGISTERS_SIZE);
    add_stacks(file, stack_pointer(context));
    if (vdso) add_memory(file, vdso, vdso + VDSO_SIZE);
    add_memory(file, (uintptr_t)trampoline, (uintptr_t)trampoline + 1);
    add_maps(file);
    KERNEL(close, file);
    log_text(EVENT_SNAPSHOT, base_name(path.text));
}
