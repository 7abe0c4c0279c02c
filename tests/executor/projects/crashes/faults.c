/* Crashes or hangs in the way that its argument names. */
#undef NDEBUG
#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))

int kernel(volatile int *place);

volatile int zero, sink;
void (*volatile callback)(void);
pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t both;

FUNCTION void use_null(void) { sink = kernel(NULL); }
FUNCTION void read_past_file(void) { sink = *(int *)mmap(NULL, 4096, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0); }
FUNCTION void hit_trap(void) { if (!zero) __builtin_trap(); }
FUNCTION void divide(void) { sink = sink / zero; raise(SIGFPE); sink++; } /* ARM divides by zero without a fault */
FUNCTION void check_size(void) { assert(zero == 1); }
FUNCTION void call_back(void) { callback(); sink++; }
FUNCTION void spin(void) { while (!zero) sink++; }

FUNCTION void *recurse(void *above) {
    volatile char room[200] = {0};
    if (!zero) recurse((void *)room);
    sink = room[0];
    return above;
}

/* With a second thread, malloc takes its lock, and holds it as it aborts. */
FUNCTION void *damage_heap(void *unused) {
    size_t *volatile block = malloc(2000);
    block[malloc_usable_size(block) / sizeof *block] = (size_t)-16;
    block = malloc(3000);
    return unused;
}

FUNCTION void *lock_forwards(void *unused) {
    pthread_mutex_lock(&first);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&second);
    return unused;
}

FUNCTION void *lock_backwards(void *unused) {
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&first);
    return unused;
}

FUNCTION void run_threads(void *(*one)(void *), void *(*other)(void *)) {
    pthread_t threads[2];
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&threads[0], NULL, one, NULL);
    if (other) pthread_create(&threads[1], NULL, other, NULL);
    pthread_join(threads[0], NULL);
}

void say_so(int number) { sink = (int)write(1, "own handler\n", 12) + number; }

void raise_again(int number) {
    signal(number, SIG_DFL);
    raise(number);
    sink++;
}

FUNCTION void handle_and_crash(void (*handler)(int), int flags) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    use_null();
    sink++;
}

FUNCTION void call_data(void) { ((void (*)(void))(0x5ec2e700L + zero))(); sink++; }

FUNCTION void wait_for_signal(void) {
    sigset_t all;
    int number;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    sigwait(&all, &number);
    puts("too late");
}

FUNCTION int expect_death(void) {
    int status;
    if (!fork()) use_null();
    return wait(&status) < 0 || !WIFSIGNALED(status) || WTERMSIG(status) != SIGSEGV;
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    if (!strcmp(name, "null")) use_null();
    if (!strcmp(name, "bus")) read_past_file();
    if (!strcmp(name, "trap")) hit_trap();
    if (!strcmp(name, "divide")) divide();
    if (!strcmp(name, "assert")) check_size();
    if (!strcmp(name, "overflow")) recurse(NULL);
    if (!strcmp(name, "thread_overflow")) run_threads(recurse, NULL);
    if (!strcmp(name, "call_null")) call_back();
    if (!strcmp(name, "call_data")) call_data();
    if (!strcmp(name, "sigwait")) wait_for_signal();
    if (!strcmp(name, "heap")) run_threads(damage_heap, NULL);
    if (!strcmp(name, "one_shot")) handle_and_crash(say_so, SA_RESETHAND);
    if (!strcmp(name, "raises_again")) handle_and_crash(raise_again, SA_ONSTACK | SA_NODEFER);
    if (!strcmp(name, "spin")) spin();
    if (!strcmp(name, "deadlock")) run_threads(lock_forwards, lock_backwards);
    return strcmp(name, "expected") ? 0 : expect_death();
}
