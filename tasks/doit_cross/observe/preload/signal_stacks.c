/* Lends each thread a stack for our signal handler, which could not run on one that has overflowed. */
#include "stacks.h"

#include <sys/mman.h>

enum { SLOTS = 128, STACK_SIZE = 1 << 16 };

/* Nothing runs when a thread ends. Its stack is taken over once the kernel no longer knows the thread. */
static struct {
    long thread;
    void *memory;
    bool is_given_back;
} slots[SLOTS];
static unsigned slots_used, next_slot;
static bool has_stopped;

static bool claim(unsigned slot, long own) {
    long thread = __atomic_load_n(&slots[slot].thread, __ATOMIC_RELAXED);
    if (thread && thread != own && signal_thread(thread, 0)) return false;
    return __atomic_compare_exchange_n(&slots[slot].thread, &thread, own, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static void *take_stack(void) {
    long own = KERNEL(gettid);
    unsigned used = __atomic_load_n(&slots_used, __ATOMIC_RELAXED), slot = SLOTS;
    for (unsigned tries = 0; tries < used && tries < 4 && slot == SLOTS; tries++) {
        unsigned next = __atomic_fetch_add(&next_slot, 1, __ATOMIC_RELAXED) % used % SLOTS;
        if (claim(next, own)) slot = next;
    }
    if (slot == SLOTS) {
        slot = used < SLOTS ? __atomic_fetch_add(&slots_used, 1, __ATOMIC_RELAXED) : SLOTS;
        if (slot >= SLOTS || !claim(slot, own)) return NULL;
    }
    slots[slot].is_given_back = false;
    if (!slots[slot].memory) {
        slots[slot].memory = map_memory(STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    }
    return slots[slot].memory;
}

static stack_t current_stack(void) {
    stack_t stack = {0};
    KERNEL(sigaltstack, NULL, &stack);
    return stack;
}

static void offer(void *memory) {
    if (has_stopped || !(current_stack().ss_flags & SS_DISABLE)) return;
    stack_t stack = {.ss_sp = memory ? memory : take_stack(), .ss_size = STACK_SIZE};
    if (!stack.ss_sp) return;
#ifdef __x86_64__ /* since Linux 6.12, a handler can give back only a stack with SS_AUTODISARM */
    if (KERNEL(sigaltstack, &(stack_t){stack.ss_sp, INT32_MIN, STACK_SIZE}, NULL) == 0) return;
#endif
    KERNEL(sigaltstack, &stack, NULL);
}

void lend_signal_stack(void) { offer(NULL); }

static int slot_of(const void *memory) {
    for (int slot = 0; memory && slot < SLOTS; slot++) {
        if (slots[slot].memory == memory) return slot;
    }
    return -1;
}

/* Returns the thread's stack, if it had one of ours. */
static void *take_back(void) {
    void *memory = slots_used ? current_stack().ss_sp : NULL;
    if (slot_of(memory) < 0) return NULL;
    KERNEL(sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL);
    return memory;
}

/* A handler of the program's that asks for a signal stack must not find one where the program has made none. */
void stop_lending_signal_stacks(void) {
    has_stopped = true;
    take_back();
}

bool others_have_signal_stacks(void) { return slots_used > 1 || (slots_used && slots[0].thread != KERNEL(gettid)); }

bool gives_back_signal_stack(ucontext_t *context) {
    int slot = slot_of(context->uc_stack.ss_sp);
    if (slot < 0) return false;
    context->uc_stack = (stack_t){.ss_flags = SS_DISABLE};
    /* Only once, as an emulator may ignore that. */
    return !__atomic_exchange_n(&slots[slot].is_given_back, true, __ATOMIC_RELAXED);
}

void sets_signal_stack(struct call *call, const stack_t *stack) {
    void *memory = take_back();
    if (invoke(call) && stack && !(stack->ss_flags & SS_DISABLE)) avoid_own_signal_stacks();
    if (memory || catches(SIGSEGV)) offer(memory);
}

#ifndef __BIONIC__ /* it gives each thread such a stack */
struct thread_start {
    void *(*routine)(void *);
    void *argument;
    size_t room;
};

__attribute__((noinline)) static void prepare_thread(struct thread_start *start) {
    struct buffer buffer = {(char *)start, 0, start->room};
    start->argument = NULL; /* or a leak check would find it here */
    release_buffer(&buffer);
    lend_signal_stack();
    errno = 0;
}

static void *start_thread(void *given) {
    void *(*routine)(void *) = ((struct thread_start *)given)->routine;
    void *argument = ((struct thread_start *)given)->argument;
    prepare_thread(given);
    return routine(argument); /* a jump, which leaves no frame of ours */
}

__attribute__((noinline))
static word create_thread(function *real, word thread, word attributes, struct thread_start start) {
    struct buffer buffer = try_buffer(0, false);
    if (!buffer.text) return real(thread, attributes, (word)start.routine, (word)start.argument, 0, 0, 0);
    start.room = buffer.room;
    memcpy(buffer.text, &start, sizeof start);
    word error = real(thread, attributes, (word)start_thread, (word)buffer.text, 0, 0, 0);
    if ((int)error) release_buffer(&buffer);
    return error;
}

EXPORT word wrap_pthread_create(word, word, void *(*)(void *), void *) __asm__("pthread_create");
word wrap_pthread_create(word thread, word attributes, void *(*routine)(void *), void *argument) {
    static function *real;
    if (!next_function(&real, "pthread_create")) return EAGAIN;
    if (!has_stopped && catches(SIGSEGV)) return create_thread(real, thread, attributes, (struct thread_start){routine, argument, 0});
    return ((__typeof__(&wrap_pthread_create))(void *)real)(thread, attributes, routine, argument);
}
#endif
