/* Logs the folders that the C library walks by itself, where no wrapper sees its calls. */
#include "calls.h"

#ifndef ON_DEVICE
#include <ftw.h>
#include <glob.h>

static void log_entry(const char *path, mode_t mode) {
    log_path(S_ISDIR(mode) ? EVENT_LIST : S_ISREG(mode) ? settings.stat_event : EVENT_EXISTS, AT_FDCWD, path);
}

/* Every form of an entry has the path from the working folder as its sixth word. */
void continues_walk(struct call *call) {
    if (!invoke(call) || !settings.log) return;
    const char *path = ((const char **)pointer(call->result))[5];
    mode_t mode = mode_of(AT_FDCWD, path, 0);
    if (mode) {
        log_entry(path, mode);
    } else {
        log_existence(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
    }
}

typedef int visitor(const char *, const struct stat *, int, void *);

/* nftw passes nothing of ours to the visitor, and may change the working folder. */
static __thread __attribute__((tls_model("initial-exec"))) const struct walk {
    visitor *visit;
    const char *folder;
} *current_walk;

static void log_visit(const struct walk *walk, const char *path, mode_t mode) {
    int saved_errno = errno;
    BUFFER(absolute);
    ADD(&absolute, *path == '/' ? "" : walk->folder, path);
    log_entry(absolute.text, mode);
    errno = saved_errno;
}

static int visit(const char *path, const struct stat *status, int kind, void *position) {
    const struct walk *walk = current_walk;
    log_visit(walk, path, kind == FTW_NS ? 0 : status->st_mode);
    int result = walk->visit(path, status, kind, position);
    current_walk = walk; /* the visitor may have jumped out of a walk of its own */
    return result;
}

void walks(struct call *call, struct place place) {
    BUFFER(folder);
    if (add_path(&folder, AT_FDCWD, "")) ADD(&folder, "/");
    log_existence(place.folder, path_of(place), AT_SYMLINK_NOFOLLOW);
    const struct walk walk = {(visitor *)pointer(call->arguments[1]), folder.text}, *outer = current_walk;
    current_walk = &walk;
    call->arguments[1] = (word)visit;
    invoke(call);
    current_walk = outer;
}

#ifndef GLOB_ALTDIRFUNC /* musl has neither */
#define GLOB_ALTDIRFUNC 0
#define GLOB_BRACE 0
#endif

/* Logs how one part of a pattern is looked for in a folder, which is empty or ends with a slash. */
static void log_part(const char *folder, const char *part, size_t length) {
    BUFFER(path);
    ADD(&path, folder);
    if (strcspn(part, "*?[{\\~") >= length) {
        add_bytes(&path, part, length);
        log_existence(AT_FDCWD, path.text, AT_SYMLINK_NOFOLLOW);
    } else {
        log_path(EVENT_LIST, AT_FDCWD, *folder ? folder : ".");
    }
}

/* The folders that glob enters are those that match each start of the pattern. */
static void log_pattern(function *real_glob, const char *pattern, int flags) {
    for (const char *part = pattern; *part;) {
        size_t length = strcspn(part, "/");
        BUFFER(start);
        add_bytes(&start, pattern, (size_t)(part - pattern));
        glob_t found = {0};
        if (length && part == pattern) log_part("", part, length);
        if (length && part > pattern && (int)real_glob((word)start.text, flags, 0, (word)&found, 0, 0, 0) == 0) {
            for (size_t at = 0; at < found.gl_pathc; at++) log_part(found.gl_pathv[at], part, length);
            globfree(&found);
        }
        part += length + (part[length] == '/');
    }
}

static bool has_slash_in_braces(const char *pattern) {
    for (int depth = 0; *pattern; pattern++) {
        depth += (*pattern == '{') - (*pattern == '}');
        if (depth > 0 && *pattern == '/') return true;
    }
    return false;
}

void globs(struct call *call, struct place place) {
    int flags = (int)call->arguments[1];
    invoke(call);
    /* With GLOB_ALTDIRFUNC, the program lists the folders itself. */
    if (!settings.log || !*call->real || !path_of(place) || flags & GLOB_ALTDIRFUNC) return;
    if (flags & GLOB_BRACE && has_slash_in_braces(path_of(place))) log_text(EVENT_UNWATCHED, path_of(place));
    log_pattern(*call->real, path_of(place), flags & ~(GLOB_APPEND | GLOB_DOOFFS | GLOB_NOCHECK | GLOB_ERR));
}

void expands_words(struct call *call) {
    const char *words = pointer(call->arguments[0]);
    log_text(EVENT_SHELL_TEXT, words);
    if (strchr(words, '~')) log_text(EVENT_VARIABLE, "HOME");
    if (words[strcspn(words, "*?[`(")]) log_text(EVENT_UNWATCHED, words);
    invoke(call);
}
#endif
