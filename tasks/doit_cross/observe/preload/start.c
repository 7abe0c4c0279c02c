/* What happens as a program starts: it reads the settings, finds its job, and logs its own code. */
#include "device_paths.h"
#include "stacks.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <time.h>

struct settings settings;

/* The settings are copies, since a program may overwrite its environment. */
static char kept_text[1 << 18];
static struct buffer kept = {kept_text, 0, sizeof kept_text};

/* Returns a variable's value, and has it handed to every child. */
static const char *keep_variable(const char *name) {
    const char *value = find_variable(environ, name);
    size_t begin = kept.size;
    if (!value) return NULL;
    ADD(&kept, name, "=", value);
    settings.variables[count((char *const *)settings.variables)] = end_text(&kept, begin);
    return kept.text + begin + strlen(name) + 1;
}

static void keep_lines(const char *text, const char **lines, size_t room) {
    for (size_t at = 0; text && at < room; at++) {
        size_t begin = kept.size, length = strcspn(text, "\n");
        add_bytes(&kept, text, length);
        lines[at] = end_text(&kept, begin);
        text = text[length] ? text + length + 1 : NULL;
    }
}

void preload_in_children(const char *library) {
    size_t begin = kept.size;
    add_preload(&kept, environ, library);
    change_own_variable(end_text(&kept, begin));
}

/* Returns the program's name. */
static const char *log_own_file(void) {
    char *path = kept.text + kept.size;
    long length = KERNEL(readlinkat, AT_FDCWD, "/proc/self/exe", path, (size_t)PATH_MAX);
    cut(&kept, kept.size + (size_t)(length > 0 ? length : 0));
    settings.program = end_text(&kept, (size_t)(path - kept.text));
    settings.pid = KERNEL(getpid);
    log_path(EVENT_CODE, AT_FDCWD, path);
    log_path(EVENT_CODE, AT_FDCWD, pointer((word)getauxval(AT_EXECFN)));
    return base_name(path);
}

#ifdef ON_DEVICE
static void read_settings(void) {
    settings.agent = keep_variable("DOIT_CROSS_AGENT");
    if (!settings.agent) return;
    keep_lines(keep_variable("DOIT_CROSS_PATHS"), settings.paths, MAX_PATH_LINES);
    if (!sandbox()) return;
    size_t begin = kept.size;
    ADD(&kept, sandbox(), "/watch");
    settings.stacks = settings.folder = end_text(&kept, begin);
    begin = kept.size;
    ADD(&kept, settings.folder, "/log");
    settings.log = end_text(&kept, begin);
    settings.stat_event = EVENT_STAT;
    settings.library = settings.paths[PATHS_LIBRARY];
    settings.childs_library = settings.paths[PATHS_OTHER_LIBRARY];
    settings.is_translated = find_variable(environ, "QEMU_SET_ENV");
    keep_lines(find_variable(environ, "LD_LIBRARY_PATH"), &settings.library_path, 1);
    log_own_file();
    prepare_for_shell();
}

__attribute__((constructor)) static void on_load(void) {
    int saved_errno = errno;
    start();
    if (find_variable(environ, "DOIT_CROSS_LEAK_PROBE")) {
        int (*check_leaks)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "__lsan_do_recoverable_leak_check");
        if (check_leaks) check_leaks();
        _exit(0);
    }
#ifdef __BIONIC__ /* it runs no destructor of a library at exit */
    atexit(log_libraries);
#endif
    /* The program's output is a pipe here, but goes to a terminal on the host. */
    if (settings.agent && find_variable(environ, "DOIT_CROSS_TERMINAL")) setvbuf(stdout, NULL, _IOLBF, 0);
    errno = saved_errno;
}
#else
/* These never call getenv. A shell or make uses only the variables that its text names. */
static const char SHELLS[] = "sh dash bash zsh ksh* mksh* busybox make gmake";
static const char INTERPRETERS[] = "python* pypy* perl* ruby* awk gawk mawk nawk original-awk java node* php* tclsh* "
                                   "printenv jq";

static const char *program_name = "", *rule;
static bool is_new_job;

static void add_name(struct buffer *buffer, uint64_t number) {
    for (int shift = 60; shift >= 0; shift -= 4) add_bytes(buffer, &"0123456789abcdef"[number >> shift & 15], 1);
}

void add_new_name(struct buffer *buffer) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t microseconds = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    add_name(buffer, microseconds << 22 | (uint64_t)KERNEL(gettid));
}

static bool is_one_of(const char *name, const char *patterns) {
    for (size_t length; *patterns; patterns += length + (patterns[length] == ' ')) {
        length = strcspn(patterns, " ");
        bool is_prefix = patterns[length - 1] == '*';
        if (strncmp(name, patterns, length - is_prefix) == 0 && (is_prefix || !name[length])) return true;
    }
    return false;
}

static bool has_parent(const char *pattern) {
    BUFFER(path);
    BUFFER(name);
    ADD(&path, "/proc/");
    add_number(&path, (unsigned long)KERNEL(getppid));
    ADD(&path, "/comm");
    add_content(&name, path.text);
    return fnmatch(pattern, name.text, 0) == 0;
}

/* A job is one rule of Make's, or one child of the named parent, with all that it starts. */
static void join_job(char *job) {
    const char *target = find_variable(environ, "DOIT_CROSS_WATCH_RULE");
    const char *parent = find_variable(environ, "DOIT_CROSS_WATCH_PARENT");
    rule = target && *target ? target : NULL;
    is_new_job = strcmp(job, "0000000000000000") == 0 && (rule || (parent && *parent && has_parent(parent)));
    /* The variable is changed in place, so that every copy of the environment has it. */
    struct buffer name = {job, 0, JOB_LENGTH + 1};
    if (is_new_job && rule) {
        add_name(&name, hash_text(HASH_START, rule));
    } else if (is_new_job) {
        add_new_name(&name);
    }
    size_t begin = kept.size;
    ADD(&kept, settings.folder, "/", job);
    const char *log = end_text(&kept, begin);
    long file = KERNEL(openat, AT_FDCWD, log, O_WRONLY | O_CLOEXEC | O_LARGEFILE | (is_new_job ? O_CREAT : 0), 0666);
    if (file < 0 && errno != ENOENT) give_up();
    if (file < 0) return;
    KERNEL(close, file);
    settings.log = log;
}

/* Takes an option that we added off the end of a variable. The sanitizers read /proc/self/environ, which keeps it. */
static bool hide_option(const char *name, const char *option) {
    const char *value = find_variable(environ, name);
    if (!value || strlen(value) < strlen(option)) return false;
    size_t begin = kept.size, length = strlen(value) - strlen(option);
    if (strcmp(value + length, option) != 0) return false;
    ADD(&kept, name, length ? "=" : "");
    add_bytes(&kept, value, length);
    change_own_variable(end_text(&kept, begin));
    return true;
}

/* system/hosts/linux.py explains the mark. It sets it too, but the program may have forked by then. */
static void take_mark(void) {
    enum { LIMIT_ON_LOCKS = 10 };
    const char *digit = find_variable(environ, "DOIT_CROSS_MARK");
    uint64_t limits[2];
    if (!digit || KERNEL(prlimit64, 0, LIMIT_ON_LOCKS, NULL, limits) != 0) return;
    for (limits[0] = 0; *digit; digit++) limits[0] = limits[0] * 10 + (uint64_t)(*digit - '0');
    KERNEL(prlimit64, 0, LIMIT_ON_LOCKS, limits, NULL);
}

static void log_program(void) {
    program_name = log_own_file();
    settings.is_shell = is_one_of(program_name, SHELLS);
    settings.stat_event = strcmp(program_name, "git") == 0 ? EVENT_GIT_STAT : EVENT_STAT;
    if (is_one_of(program_name, INTERPRETERS)) log_text(EVENT_ENVIRONMENT, "");
}

static void read_settings(void) {
    char *job = find_variable(environ, "DOIT_CROSS_WATCH_JOB");
    settings.folder = keep_variable("DOIT_CROSS_WATCH");
    if (settings.folder && job && strlen(job) == JOB_LENGTH) join_job(job);
    keep_variable("DOIT_CROSS_WATCH_JOB");
    take_mark();
    log_program();
    const char *journal = keep_variable("DOIT_CROSS_JOURNAL");
    settings.journal = journal && strchr(journal, ':') ? journal : NULL;
    settings.stacks = keep_variable("DOIT_CROSS_STACKS");
    settings.is_under_our_strace = keep_variable(TRACED_VARIABLE);
    keep_lines(keep_variable("DOIT_CROSS_LAUNCHER"), settings.launcher, LAUNCHER_LINES);
    keep_lines(keep_variable("DOIT_CROSS_MOVED"), settings.moved, MOVED_LINES);
    keep_lines(find_variable(environ, "LD_LIBRARY_PATH"), &settings.library_path, 1);
    hide_option("ASAN_OPTIONS", ANY_LINK_ORDER);
    settings.takes_syslog = hide_option("UBSAN_OPTIONS", REPORT_TO_SYSLOG);
    settings.takes_syslog |= hide_option("LSAN_OPTIONS", REPORT_TO_SYSLOG);
#ifdef UNDER_QEMU
    /* Whatever starts from here is a host program, even the shell that system() starts. */
    settings.childs_library = settings.launcher[LAUNCHER_FOLDER] ? settings.launcher[LAUNCHER_LIBRARY] : NULL;
    preload_in_children(settings.childs_library);
#else
    /* A static program may start qemu with this library, which its guest's loader would reject. */
    if (starts_with(program_name, "qemu-")) preload_in_children(NULL);
#endif
}

#ifdef __GLIBC__
static bool has_argument(char **argv, const char *argument) {
    while (*argv && strcmp(*argv, argument) != 0) argv++;
    return *argv;
}

static bool env_has_command(char **argv) {
    for (argv++; *argv; argv++) {
        if (starts_with(*argv, "-S") || starts_with(*argv, "--split-string")) return true;
        if (**argv != '-' && !strchr(*argv, '=')) return true;
        if (argv[1] && is_one_of(*argv, "-u --unset -C --chdir")) argv++;
    }
    return false;
}

/* Only glibc hands a constructor the arguments. They matter for the host's tools. */
__attribute__((constructor)) static void read_arguments(int argc, char **argv) {
    int saved_errno = errno;
    start();
    if (argc < 1) return;
    if (is_new_job) log_text(EVENT_JOB, rule ? rule : argv[argc - 1]);
    for (int at = 1; settings.is_shell && at < argc; at++) log_text(EVENT_SHELL_TEXT, argv[at]);
    if (strcmp(program_name, "env") == 0 && !env_has_command(argv)) log_text(EVENT_ENVIRONMENT, "");
    if (strcmp(program_name, "cmake") == 0 && !has_argument(argv, "-E") && !has_argument(argv, "-P")) {
        settings.stat_event = EVENT_CONFIGURE_STAT;
    }
    errno = saved_errno;
}
#endif
#endif

void start(void) {
    static bool has_started;
    if (has_started || !environ) return; /* a sanitizer starts before the C library has its environment */
    has_started = true;
    int saved_errno = errno;
    Dl_info self;
    if (dladdr(&settings, &self)) {
        settings.library = settings.childs_library = self.dli_fname;
        read_settings();
    }
    if (settings.stacks) catch_signals();
    errno = saved_errno;
}
