"""The library's crash handlers must be invisible: each program here prints and ends as it does without them."""

import functools
import signal

import pytest

ASKS = r"""
#define SHOW(call) printf("%s: %ld\n", #call, (long)(call))
void own(int number) { SHOW(number); }
void *show(void *when) {
    stack_t stack;
    struct sigaction action;
    sigaltstack(NULL, &stack);
    printf("%s: stack %d %d\n", (char *)when, stack.ss_flags, (int)stack.ss_size);
    for (int number = 1; number < 32; number++) {
        sigaction(number, NULL, &action);
        long kernels[4] = {0};
        syscall(SYS_rt_sigaction, number, NULL, kernels, 8);
        long handler = action.sa_handler == own ? 2 : (long)action.sa_handler;
        printf(" %ld,%x,%d,%d", handler, action.sa_flags, sigismember(&action.sa_mask, SIGINT), kernels[0] == 0);
    }
    return when;
}
int main(void) {
    static char memory[40000];
    pthread_t thread;
    void *result;
    struct sigaction old, new = {.sa_handler = own, .sa_flags = SA_RESETHAND};
    sigaddset(&new.sa_mask, SIGINT);
    setvbuf(stdout, NULL, _IONBF, 0);
    show("at first");
    for (int count = 0; count < 200; count++) {
        CHECK(!pthread_create(&thread, NULL, count % 100 ? strdup : show, "in a thread"));
        CHECK(!pthread_join(thread, &result) && !strcmp(result, "in a thread"));
    }
    SHOW(signal(SIGBUS, own)), SHOW(signal(SIGBUS, SIG_DFL) == own), SHOW(signal(SIGFPE, SIG_IGN)), SHOW(raise(SIGFPE));
    SHOW(sysv_signal(SIGILL, own)), SHOW(siginterrupt(SIGTRAP, 0));
    SHOW(sigset(SIGABRT, SIG_HOLD)), SHOW(sigrelse(SIGABRT));
    SHOW(sigaction(SIGSEGV, &new, &old)), SHOW(sigaction(99, &new, NULL)), SHOW(errno);
    SHOW(sigaltstack(&(stack_t){memory, 0, 1}, NULL)), SHOW(errno);
    SHOW(sigaltstack(&(stack_t){memory, 0, sizeof memory}, NULL));
    show("with handlers");
    raise(SIGSEGV), raise(SIGILL);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    show("after they ran");
    sigaction(SIGSEGV, &old, NULL);
    show("restored");
    int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGTRAP, SIGSTKFLT}, status;
    for (int at = 0; at < 6; at++) {
        if (!fork()) _exit(raise(numbers[at]));
        wait(&status), SHOW(status);
    }
    *(volatile int *)0 = 0;
}
"""
# Without a signal stack of the program's own, its handler cannot run.
OVERFLOWS = r"""
void own(int number) { _exit(0); }
int recurse(volatile char *above) { volatile char room[999]; return recurse(room) + *above; }
int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = own, .sa_flags = SA_ONSTACK}, NULL);
    return recurse("");
}
"""
# A thread that began before the handler was installed must not run it on a stack of ours either.
LATE = r"""
volatile int stage;
int number;
void leave(int number) { _exit(0); }
void needs_room(int number) { volatile char room[200000]; for (int at = sizeof room; at--;) room[at] = 1; stage++; }
int recurse(volatile char *above) { volatile char room[999]; return recurse(room) + *above; }
void *work(void *none) {
    for (stage = 1; stage == 1;) sched_yield();
    if (number == SIGSEGV) recurse("");
    raise(number);
    return none;
}
int main(int argc, char **argv) {
    pthread_t thread;
    number = atoi(argv[1]);
    struct sigaction now, action = {.sa_handler = number == SIGSEGV ? leave : needs_room};
    action.sa_flags = SA_ONSTACK | SA_NODEFER | SA_RESETHAND;
    pthread_create(&thread, NULL, work, NULL);
    while (!stage) sched_yield();
    sigaction(number, &action, NULL), sigaction(number, NULL, &now);
    CHECK(now.sa_handler == action.sa_handler && !(now.sa_flags & SA_SIGINFO));
    stage = 2;
    pthread_join(thread, NULL), sigaction(number, NULL, &now);
    CHECK(stage == 3 && now.sa_handler == SIG_DFL && !(now.sa_flags & SA_SIGINFO));
}
"""
# Our handler could not run in either case.
ABORTS = r"""
#include <linux/seccomp.h>
#include <linux/filter.h>
#include <sys/prctl.h>
int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {4, rules};
    void *unusable = mmap(NULL, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (!strcmp(argv[1], "sigaltstack")) CHECK(!sigaltstack(&(stack_t){unusable, 0, 1 << 16}, NULL));
    if (!strcmp(argv[1], "prctl")) CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    if (!strcmp(argv[1], "seccomp")) CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter));
    abort();
}
"""
# The first thread ends the process as soon as the snapshot of the second has begun.
RACES = r"""
volatile long crashing;
void *crash(void *null) { crashing = gettid(); return *(void *volatile *)null; }
int main(int argc, char **argv) {
    pthread_t thread;
    char path[999];
    pthread_create(&thread, NULL, crash, NULL);
    while (!crashing) continue;
    sprintf(path, "%s/stack.%ld", argv[1], crashing);
    while (access(path, F_OK)) continue;
    if (*argv[2] == '_') _exit(0);
    return 0;
}
"""


def snapshots(watch):
    return sorted(watch.logs.glob("stack.*"))


@pytest.mark.parametrize("compiler", ["gcc", "arm-linux-gnueabihf-gcc"])
def test_a_program_sees_only_its_own_actions_and_signal_stacks(watch, compiler):
    program = watch.compile(ASKS, compiler=compiler)

    def run(**env):
        if compiler == "gcc":
            done = watch.run(program, code=-signal.SIGSEGV, **env)
        else:
            done = watch.run_guest(compiler, program, code=-signal.SIGSEGV, **env)
        return done.stdout, done.stderr

    plain = run()
    assert "restored" in plain[0]
    assert not snapshots(watch)  # as for a compiler
    assert run(DOIT_CROSS_STACKS=str(watch.logs)) == plain
    assert len(snapshots(watch)) == 7
    assert {path.stat().st_mode & 0o777 for path in snapshots(watch)} == {0o600}


def test_a_programs_handler_gets_no_signal_stack_of_ours(watch):
    watch.run(watch.compile(OVERFLOWS), code=-signal.SIGSEGV, DOIT_CROSS_STACKS=str(watch.logs))


@pytest.mark.parametrize("compiler", ["gcc", "arm-linux-gnueabihf-gcc"])
def test_nor_does_it_in_an_older_thread(watch, compiler):
    program = watch.compile(LATE, compiler=compiler)
    run = watch.run if compiler == "gcc" else functools.partial(watch.run_guest, compiler)
    for number, code in ((signal.SIGSEGV, -signal.SIGSEGV), (signal.SIGUSR1, 0), (signal.SIGABRT, 0)):
        run(program, str(number.value), code=code, DOIT_CROSS_STACKS=str(watch.logs))


def test_a_bad_signal_stack_or_a_seccomp_filter_does_not_change_the_signal(watch):
    program = watch.compile(ABORTS)
    for call in ("sigaltstack", "prctl", "seccomp"):
        watch.run(program, call, code=-signal.SIGABRT, DOIT_CROSS_STACKS=str(watch.logs))
    assert len(snapshots(watch)) == 1


@pytest.mark.parametrize("ending", ["_exit", "return"])
def test_another_thread_cannot_turn_a_crash_into_a_success(watch, ending):
    program = watch.compile(RACES)
    for _ in range(3):
        watch.run(program, str(watch.logs), ending, code=-signal.SIGSEGV, DOIT_CROSS_STACKS=str(watch.logs))
