/* Included in each source on Android. The profile runtime writes its counts in a destructor, and bionic runs no shared
 * library's destructors at exit. So each library registers one function that writes them. Older runtimes do that
 * themselves. */
#pragma clang system_header
#if __clang_major__ >= 12 && !defined(__ASSEMBLER__)
#define DOIT_CROSS_UNCOUNTED __attribute__((no_profile_instrument_function))

/* The labels keep these apart from the declarations of the project and the C library. */
int doit_cross_at_exit(void (*)(void)) __asm__("atexit");
void doit_cross_gcov_dump(void) __asm__("__gcov_dump");
void doit_cross_gcov_reset(void) __asm__("__gcov_reset");
__attribute__((weak, visibility("hidden"))) int doit_cross_will_dump;

DOIT_CROSS_UNCOUNTED static void doit_cross_dump(void) {
    doit_cross_gcov_dump();
    doit_cross_gcov_reset(); /* the destructor may run after all */
}

/* This comes before the library's own constructors, so the dump comes after their destructors. */
DOIT_CROSS_UNCOUNTED __attribute__((constructor(101))) static void doit_cross_dump_at_exit(void) {
    if (!doit_cross_will_dump++) doit_cross_at_exit(doit_cross_dump);
}
#endif
