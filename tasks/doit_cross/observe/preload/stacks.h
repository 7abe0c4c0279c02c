/* Records where a program was when it crashed or ran out of time, in the folder that DOIT_CROSS_STACKS names. */
#ifndef DOIT_CROSS_STACKS_H
#define DOIT_CROSS_STACKS_H

#include "calls.h"

#include <signal.h>

/* doit-cross sends this to a test that has timed out. Linux never sends it, and by default it ends a process. */
#define TIME_IS_UP SIGSTKFLT

/* With 0, it only tells whether this process has such a thread. */
static inline bool signal_thread(long thread, int number) {
    long process = KERNEL(getpid);
    return KERNEL(tgkill, process, thread, number) == 0;
}

/* signals.c */
void catch_signals(void);
bool catches(int number);
void sets_action(struct call *call, int number, bool is_change);
void avoid_own_signal_stacks(void);
/* For a program that is about to restrict its system calls, which might kill our handler with another signal. */
void stop_catching_signals(void);
/* Never returns if another thread has crashed. Without us, that would have ended the process by now. */
void yield_to_crash(void);

/* signal_stacks.c */
void lend_signal_stack(void);
void stop_lending_signal_stacks(void);
/* Only a thread itself can give up its signal stack, so the others keep ours until a handler finds itself on one. */
bool others_have_signal_stacks(void);
/* In a handler. Returns whether that runs on a stack of ours, which the thread will then have lost when it returns. */
bool gives_back_signal_stack(ucontext_t *context);
void sets_signal_stack(struct call *call, const stack_t *stack);

/* snapshot.c. `trampoline` is the code to which a signal handler returns. */
void write_snapshot(const siginfo_t *cause, const ucontext_t *context, const void *trampoline);

#endif
