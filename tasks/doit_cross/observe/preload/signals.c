/* Takes a snapshot before a signal ends the program.
 *
 * Our handler only ever stands in for the default action, and then has the kernel carry that out. Whenever the program
 * reads or sets an action, we first put back its own. So it never sees ours, and its handlers run as they would.
 * On Android it also stands before the system's handler, whose dump may not be allowed to read the program's files.
 */
#include "stacks.h"

enum { CAUGHT = 1 << TIME_IS_UP | 1 << SIGSEGV | 1 << SIGBUS | 1 << SIGILL | 1 << SIGFPE | 1 << SIGABRT | 1 << SIGTRAP };
enum { SIGNALS = 65, MOST_WAITS = 1500, HAS_RESTORER = 0x4000000 };

typedef void handler(int, siginfo_t *, void *);

/* The kernel's form, on ARM and x86. */
struct action {
    handler *function;
    unsigned long flags, restorer;
    uint32_t mask[2];
};

static bool is_catching, has_own_signal_stack;
static struct action defaults[TIME_IS_UP + 1], owns[SIGNALS];
static handler *systems_handler;
/* The first two are process ids, since a child inherits them. */
static long crashed, timed_out, threads_done, changing_thread;

static void stand_in(int number);

static struct action action_of(int number) {
    struct action action = {0};
    KERNEL(rt_sigaction, number, NULL, &action, sizeof action.mask);
    return action;
}

static void set_action(int number, struct action action) {
    KERNEL(rt_sigaction, number, &action, NULL, sizeof action.mask);
}

static void wait_a_millisecond(void) { KERNEL(nanosleep, (long[]){0, 1000000}, NULL); }

static _Noreturn void wait_for_the_end(void) {
    for (;;) KERNEL(nanosleep, (long[]){1, 0}, NULL);
}

void yield_to_crash(void) {
    long process = __atomic_load_n(&crashed, __ATOMIC_ACQUIRE);
    if (process && process == KERNEL(getpid)) wait_for_the_end();
}

__attribute__((destructor)) static void on_exit_call(void) { yield_to_crash(); }

static bool can_answer(const char *thread) {
    BUFFER(path);
    BUFFER(status);
    ADD(&path, "/proc/self/task/", thread, "/status");
    add_content(&status, path.text);
    const char *mask = strstr(status.text, "SigBlk:\t");
    /* The signal is the highest bit of the fourth digit from the end. */
    return mask && mask[strcspn(mask, "\n") - 4] < '8' && !strstr(status.text, "State:\tZ");
}

/* Passes the signal to the other threads, and returns how many of them will answer. */
static long signal_other_threads(void) {
    enum { SIZE_OFFSET = 16, NAME_OFFSET = 19 };
    BUFFER(entries);
    long expected = 0, own = KERNEL(gettid), folder = open_to_read("/proc/self/task");
    for (long size; (size = KERNEL(getdents64, folder, entries.text, entries.room)) > 0;) {
        for (char *entry = entries.text; entry < entries.text + size; entry += *(uint16_t *)(entry + SIZE_OFFSET)) {
            long thread = 0;
            for (char *digit = entry + NAME_OFFSET; *digit >= '0'; digit++) thread = thread * 10 + *digit - '0';
            if (!thread || thread == own) continue;
            expected += can_answer(entry + NAME_OFFSET);
            signal_thread(thread, TIME_IS_UP);
        }
    }
    KERNEL(close, folder);
    return expected;
}

static void on_signal(int number, siginfo_t *cause, void *context) {
    long process = KERNEL(getpid);
    bool is_first = __atomic_exchange_n(number == TIME_IS_UP ? &timed_out : &crashed, process, __ATOMIC_SEQ_CST) != process;
    long expected = is_first && number == TIME_IS_UP ? signal_other_threads() : 0;
    if (is_first || number == TIME_IS_UP) write_snapshot(cause, context, __builtin_return_address(0));
    if (!is_first) {
        __atomic_add_fetch(&threads_done, 1, __ATOMIC_RELEASE);
        wait_for_the_end();
    }
    for (int waits = 0; waits < MOST_WAITS && __atomic_load_n(&threads_done, __ATOMIC_ACQUIRE) < expected; waits++) {
        wait_a_millisecond();
    }
    if (number != TIME_IS_UP && defaults[number].function) {
        set_action(number, defaults[number]);
        defaults[number].function(number, cause, context);
        crashed = 0; /* it may let the program go on */
        return;
    }
    /* The signal arrives as we return, so a core file still shows the place of the crash. */
    set_action(number, (struct action){0});
    ((uint8_t *)&((ucontext_t *)context)->uc_sigmask)[(number - 1) / 8] &= (uint8_t) ~(1U << (number - 1) % 8);
    signal_thread(KERNEL(gettid), number);
}

/* Has the signal come again once its handler has returned. A fault does so by itself. */
static void repeat(int number, siginfo_t *cause) {
    if (cause->si_code > 0 && (number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE)) return;
    KERNEL(rt_sigprocmask, SIG_BLOCK, &(uint64_t){1ULL << (number - 1)}, NULL, sizeof(uint64_t));
    long process = KERNEL(getpid), thread = KERNEL(gettid);
    KERNEL(rt_tgsigqueueinfo, process, thread, number, cause);
}

/* Stands before a handler of the program's that runs only once, or that might find itself on a stack of ours. */
static void on_own(int number, siginfo_t *cause, void *context) {
    struct action own = owns[number], next = own;
    int saved_errno = errno;
    /* After sigsuspend the signal is blocked again, and so could not come a second time. */
    bool comes_again = own.flags & SA_ONSTACK && gives_back_signal_stack(context) &&
                       !sigismember(&((ucontext_t *)context)->uc_sigmask, number);
    if (own.flags & SA_RESETHAND) {
        if (!comes_again) next.function = NULL;
        set_action(number, next);
        stand_in(number);
    }
    if (comes_again) repeat(number, cause);
    errno = saved_errno;
    if (!comes_again) own.function(number, cause, context);
}

/* Only the C library knows the code to which a handler with SA_SIGINFO must return. */
static void install(int number, struct action action) {
#ifdef __GLIBC__
    static const char NAME[] = "__sigaction"; /* no sanitizer intercepts this one */
#else
    static const char NAME[] = "sigaction";
#endif
    static function *real;
    struct sigaction ours = {.sa_sigaction = action.function, .sa_flags = (int)(action.flags & ~HAS_RESTORER) | SA_SIGINFO};
    memcpy(&ours.sa_mask, action.mask, sizeof ours.sa_mask < sizeof action.mask ? sizeof ours.sa_mask : sizeof action.mask);
    next_function(&real, NAME)(number, (word)&ours, 0, 0, 0, 0, 0);
}

static bool is_caught(int number) { return is_catching && number > 0 && number <= TIME_IS_UP && CAUGHT >> number & 1; }

static void stand_in(int number) {
    struct action action = action_of(number);
    if (!action.function && is_caught(number)) {
        defaults[number] = action;
        /* The program's signal stack may be too small or gone, and that would turn any signal into SIGSEGV. */
        install(number, (struct action){on_signal, number == SIGSEGV || !has_own_signal_stack ? SA_ONSTACK : 0, 0, {~0U}});
    }
    if ((uintptr_t)action.function <= (uintptr_t)SIG_IGN || action.function == on_own || action.function == on_signal) return;
    if (action.function == systems_handler && is_caught(number)) {
        defaults[number] = action;
        action.function = on_signal;
        set_action(number, action);
    } else if (action.flags & SA_ONSTACK && others_have_signal_stacks()) {
        owns[number] = action;
        action.function = on_own;
        install(number, action);
    } else if (action.flags & SA_RESETHAND && is_caught(number)) {
        owns[number] = action;
        action.function = on_own;
        set_action(number, action);
    }
}

static void step_aside(int number) {
    handler *current = action_of(number).function;
    if (current == on_signal) set_action(number, defaults[number]);
    if (current == on_own) set_action(number, owns[number]);
}

bool catches(int number) { return is_caught(number) && action_of(number).function == on_signal; }

void catch_signals(void) {
    is_catching = true;
#ifdef __BIONIC__
    systems_handler = action_of(TIME_IS_UP).function;
#endif
    for (int number = 1; number <= TIME_IS_UP; number++) {
        if (is_caught(number)) stand_in(number);
    }
    lend_signal_stack();
}

/* Threads take turns. One that a fork left behind, or that jumped out of a handler, never ends its turn. */
static bool take_turn(void) {
    long own = KERNEL(gettid);
    for (int waits = 0;; waits++) {
        long holder = 0;
        if (__atomic_compare_exchange_n(&changing_thread, &holder, own, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return true;
        if (holder == own) return false;
        if (waits >= MOST_WAITS || !signal_thread(holder, 0)) {
            __atomic_compare_exchange_n(&changing_thread, &holder, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
        } else {
            wait_a_millisecond();
        }
    }
}

static void end_turn(bool has_turn) {
    if (has_turn) __atomic_store_n(&changing_thread, 0, __ATOMIC_RELEASE);
}

void sets_action(struct call *call, int number, bool is_change) {
    bool is_watched = is_catching && number > 0 && number < SIGNALS;
    if (!is_watched || !(is_change || is_caught(number) || owns[number].function)) {
        invoke(call);
        return;
    }
    bool has_turn = take_turn();
    step_aside(number);
    invoke(call);
    struct action action = is_change ? action_of(number) : (struct action){0};
    if (action.flags & SA_ONSTACK && (uintptr_t)action.function > (uintptr_t)SIG_IGN) stop_lending_signal_stacks();
    stand_in(number);
    end_turn(has_turn);
}

/* Puts back the program's actions, and then stands in again as things now are. */
static void renew(bool goes_on) {
    bool has_turn = take_turn();
    is_catching = goes_on;
    for (int number = 1; number <= TIME_IS_UP; number++) {
        if (!(CAUGHT >> number & 1)) continue;
        step_aside(number);
        if (goes_on) stand_in(number);
    }
    end_turn(has_turn);
}

void avoid_own_signal_stacks(void) {
    if (is_catching && !__atomic_exchange_n(&has_own_signal_stack, true, __ATOMIC_RELAXED)) renew(true);
}

void stop_catching_signals(void) {
    if (!is_catching) return;
    stop_lending_signal_stacks();
    renew(false);
}
