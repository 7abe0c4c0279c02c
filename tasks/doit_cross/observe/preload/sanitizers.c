/* Logs a sanitizer's reports, wherever the program's stderr goes.
 *
 * A shared runtime calls hooks, which we define and pass on. A runtime that is linked into the program calls only its
 * own, and so does a shared one if the program defines them. For those, exec.c adds options to the environment: one
 * makes the runtime send a copy of its output to syslog(), where we take it.
 */
#include "preload.h"

#include <stdarg.h>
#include <syslog.h>

/* The runtimes print one report at a time. */
static char report_text[1 << 15];
static struct buffer report = {report_text, 0, sizeof report_text};
static bool is_in_report, syslog_is_printed;

/* gtest captures a death test's stderr in a file, and then forks. In the threadsafe style, it starts itself anew. */
bool is_death_test(void) {
    BUFFER(text);
    bool is_forked = KERNEL(getpid) != settings.pid;
    if (is_forked && add_path(&text, STDERR_FILENO, "") && strstr(text.text, "captured_stream")) return true;
    cut(&text, 0);
    add_content(&text, "/proc/self/cmdline");
    for (size_t at = 0; at < text.size; at += strlen(text.text + at) + 1) {
        if (starts_with(text.text + at, "--gtest_internal_run_death_test=")) return true;
    }
    return false;
}

static bool starts_report(const char *text) {
    return (strstr(text, "ERROR: ") && strstr(text, "Sanitizer: ")) || strstr(text, "runtime error: ") ||
           strstr(text, "WARNING: ThreadSanitizer: ") || strstr(text, "WARNING: MemorySanitizer: ");
}

static void take_output(const char *text, const char *end) {
    int saved_errno = errno;
    bool is_start = starts_report(text), is_summary = starts_with(text, "SUMMARY: ");
    if (is_start) {
        is_in_report = !is_death_test();
        cut(&report, 0);
    }
    if (is_in_report && (is_summary || report.size < report.room - PATH_MAX)) ADD(&report, text, end);
    if (is_in_report && (is_start || is_summary)) {
        log_text(EVENT_SANITIZER, report.text);
        cut(&report, 0);
        is_in_report = is_start;
    }
    errno = saved_errno;
}

EXPORT void __sanitizer_on_print(const char *text) {
    static function *real;
    start();
    if (!settings.takes_syslog) take_output(text, "");
    if (next_function(&real, __func__)) real((word)text, 0, 0, 0, 0, 0, 0);
}

/* AddressSanitizer would refuse to start when it is not the first library loaded. */
EXPORT const char *__asan_default_options(void) {
    static function *real;
    static char text[PATH_MAX];
    const char *own = next_function(&real, __func__) ? pointer(real(0, 0, 0, 0, 0, 0, 0)) : NULL;
    ADD(&((struct buffer){text, 0, sizeof text}), ANY_LINK_ORDER ":", own);
    return text;
}

/* Returns whether the message was a sanitizer's. The program's own can look the same, and then matter only if shown. */
static bool take_message(int priority, const char *format, va_list arguments) {
    if (!settings.takes_syslog || priority != LOG_INFO || strcmp(format, "%s") != 0) return false;
    va_list copy;
    va_copy(copy, arguments);
    const char *text = va_arg(copy, const char *);
    va_end(copy);
    if (!text) return false;
    bool was_in_report = is_in_report;
    take_output(text, "\n");
    return !syslog_is_printed || was_in_report || is_in_report;
}

#define SYSLOG(name, parameters)                                                                \
    EXPORT void name parameters {                                                               \
        va_list arguments;                                                                      \
        va_start(arguments, format);                                                            \
        start();                                                                                \
        if (!take_message(priority, format, arguments)) vsyslog(priority, format, arguments);   \
        va_end(arguments);                                                                      \
    }
SYSLOG(syslog, (int priority, const char *format, ...))
SYSLOG(__syslog_chk, (int priority, __attribute__((unused)) int level, const char *format, ...))

EXPORT void openlog(const char *name, int options, int facility) {
    static function *real;
    syslog_is_printed = options & LOG_PERROR;
    next_function(&real, __func__)((word)name, options, facility, 0, 0, 0, 0);
}
