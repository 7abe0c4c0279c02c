"""Strings in a program's code that say how it must be run and traced."""

CHECKS_LEAKS = ("__asan_init", "__lsan_init")
CHECKS_RACES = "__tsan_init"
STARTS_PROGRAMS = ("execv", "execl", "posix_spawn", "system\0", "popen\0")
TRACES_ITSELF = (*CHECKS_LEAKS, "\0ptrace\0")
"""Strings that show that a program uses ptrace, as LeakSanitizer does. No other tracer may be attached to it."""
READS_ENVIRON = "environ\0"
CATCH2_V2 = " is a Catch v"
MARKS = (*TRACES_ITSELF, CHECKS_RACES, *STARTS_PROGRAMS, READS_ENVIRON, CATCH2_V2)
