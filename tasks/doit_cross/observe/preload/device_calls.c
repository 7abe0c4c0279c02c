/* Maps the paths of each kind of call on a device. */
#include "device_calls.h"
#include "device_paths.h"

#ifdef ON_DEVICE
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

static void map(enum use use, struct place place, struct buffer *buffer) {
    if (place.argument) *place.argument = (word)map_path(use, place.folder, path_of(place), buffer);
}

#define MAP(use, place)     \
    BUFFER(place##_buffer); \
    map(use, place, &place##_buffer)

void device_looks(struct call *call, struct place place, enum event event) {
    MAP(USE_LOOK, place);
    looks(call, place, event);
}

void device_examines(struct call *call, struct place place, word status, size_t mode_offset) {
    MAP(USE_LOOK, place);
    examines(call, place, status, mode_offset);
}

void device_alters(struct call *call, struct place place, enum event event, int flags) {
    MAP(USE_CHANGE, place);
    alters(call, place, event, flags);
}

void device_enters(struct call *call, struct place place) {
    MAP(USE_LOOK, place);
    enters(call, place);
}

void device_creates(struct call *call, struct place place) {
    MAP(USE_LOOK, place);
    creates(call, place);
}

/* A folder is listed first, since only an empty one may go. */
void device_removes(struct call *call, struct place place) {
    MAP(USE_LOOK, place);
    if (S_ISDIR(mode_of(place.folder, path_of(place), AT_SYMLINK_NOFOLLOW))) map(USE_LIST, place, &place_buffer);
    removes(call, place);
}

void device_links(struct call *call, struct place old, struct place new) {
    MAP(USE_CHANGE, old);
    MAP(USE_LOOK, new);
    links(call, old, new);
}

void device_creates_symlink(struct call *call, struct place target, struct place place) {
    const char *written = path_of(target);
    BUFFER(text);
    BUFFER(mapped);
    if (written && *written == '/' && map_path(USE_LOOK, AT_FDCWD, written, &mapped) != written) {
        ADD(&text, sandbox(), MAPPED_LINK, below(mapped.text, sandbox()));
        *target.argument = (word)text.text;
    }
    MAP(USE_LOOK, place);
    creates_symlink(call, target, place);
}

void device_moves(struct call *call, struct place old, struct place new, unsigned flags) {
    MAP(S_ISLNK(mode_of(old.folder, path_of(old), AT_SYMLINK_NOFOLLOW)) ? USE_LOOK : USE_MOVE, old);
    MAP(flags ? USE_MOVE : USE_LIST, new);
    moves(call, old, new, flags);
}

void device_opens(struct call *call, struct place place, int flags) {
    bool needs_content = !(flags & (O_TRUNC | O_DIRECTORY)) && (~flags & (O_CREAT | O_EXCL));
    bool only_reads = (flags & O_ACCMODE) == O_RDONLY && !(flags & (O_NOFOLLOW | O_PATH));
    MAP(!needs_content ? USE_LOOK : only_reads ? USE_READ : USE_CHANGE, place);
    opens(call, place, flags);
}

void device_lists(struct call *call, struct place place) {
    struct place folder = place.argument ? place : (struct place){place.folder, &(word){(word)"."}};
    MAP(USE_LIST, folder);
    lists(call, place);
}

/* Returns how much was put before a path to map it. The C library's answers about that path must not show this. */
static size_t added_length(const char *given, const char *mapped) {
    size_t added = given && strlen(mapped) > strlen(given) ? strlen(mapped) - strlen(given) : 0;
    return added && strcmp(mapped + added, given) == 0 ? added : 0;
}

typedef int visitor(const char *, const struct stat *, int, struct FTW *);

static __thread __attribute__((tls_model("initial-exec"))) const struct walk {
    visitor *visit;
    size_t added;
    bool has_position; /* ftw passes none */
} *current_walk;

static int visit(const char *path, const struct stat *status, int kind, struct FTW *position) {
    const struct walk *walk = current_walk;
    struct FTW shown = walk->has_position ? *position : (struct FTW){0};
    shown.base -= (int)walk->added;
    int result = walk->visit(path + walk->added, status, kind, &shown);
    current_walk = walk; /* the visitor may have jumped out of a walk of its own */
    return result;
}

/* The host logs what lies below, as it sends that. */
void walks(struct call *call, struct place place) {
    const char *given = path_of(place);
    MAP(USE_TREE, place);
    log_existence(place.folder, path_of(place), 0);
    const struct walk *outer = current_walk;
    const struct walk walk = {(visitor *)pointer(call->arguments[1]), added_length(given, path_of(place)),
                              call->name[*call->name == '_' ? 2 : 0] == 'n'};
    current_walk = &walk;
    call->arguments[1] = (word)visit;
    invoke(call);
    current_walk = outer;
}

void globs(struct call *call, struct place place) {
    const char *given = path_of(place);
    MAP(USE_GLOB, place);
    if (!given) {
        invoke(call);
        return;
    }
    BUFFER(folder);
    add_bytes(&folder, path_of(place), strcspn(path_of(place), "*?[{\\"));
    if (strlen(path_of(place)) > folder.size) cut(&folder, (size_t)(base_name(folder.text) - folder.text));
    if (folder.size) log_existence(AT_FDCWD, folder.text, 0);
    size_t added = added_length(given, path_of(place));
    invoke(call);
    const glob_t *found = pointer(call->arguments[3]);
    size_t first = (int)call->arguments[1] & GLOB_DOOFFS ? found->gl_offs : 0;
    for (size_t at = 0; added && (int)call->result == 0 && at < found->gl_pathc; at++) {
        char *path = found->gl_pathv[first + at];
        if (strncmp(path, path_of(place), added) == 0) memmove(path, path + added, strlen(path + added) + 1);
    }
}

/* A socket's name has about 100 bytes, so its folder is named by a descriptor. */
void with_mapped_address(struct call *call, bool is_bind) {
    const struct sockaddr_un *given = pointer(call->arguments[1]);
    struct sockaddr_un address = {AF_UNIX, ""};
    size_t size = (socklen_t)call->arguments[2];
    long folder = -1;
    if (sandbox() && given && size > sizeof(sa_family_t) && size <= sizeof address && given->sun_family == AF_UNIX) {
        BUFFER(name);
        BUFFER(mapped);
        add_bytes(&name, given->sun_path, strnlen(given->sun_path, size - sizeof(sa_family_t)));
        if (map_path(USE_LOOK, AT_FDCWD, name.text, &mapped) != name.text) {
            cut(&mapped, (size_t)(base_name(mapped.text) - mapped.text));
            folder = KERNEL(openat, AT_FDCWD, mapped.text, O_PATH | O_CLOEXEC);
        }
        struct buffer path = {address.sun_path, 0, sizeof address.sun_path};
        ADD(&path, "/proc/self/fd/");
        add_number(&path, (unsigned long)folder);
        ADD(&path, "/", base_name(name.text));
    }
    if (folder >= 0) {
        call->arguments[1] = (word)&address;
        call->arguments[2] = (word)sizeof address;
    }
    if (is_bind) {
        binds(call, call->arguments);
    } else {
        connects(call, (int)call->arguments[0], call->arguments[1], call->arguments[2]);
    }
    if (folder >= 0) KERNEL(close, folder);
}

void starts_walk(struct call *call) {
    char *const *roots = pointer(call->arguments[0]);
    size_t size = count(roots);
    SIZED_BUFFER(texts, (size + 2) * PATH_MAX);
    SIZED_BUFFER(list, (size + 1) * sizeof *roots);
    const char **mapped = (const char **)list.text;
    for (size_t at = 0; roots && at <= size; at++) {
        mapped[at] = map_path(USE_TREE, AT_FDCWD, roots[at], &texts);
        if (mapped[at]) log_existence(AT_FDCWD, mapped[at], 0);
    }
    if (roots) call->arguments[0] = (word)mapped;
    invoke(call);
}

/* These fill in the end of their template, which must reach the caller's copy too. */
void device_creates_temporary(struct call *call, struct place place) {
    char *own = pointer(*place.argument);
    MAP(USE_LOOK, place);
    creates_temporary(call, place);
    if (path_of(place) == own) return;
    memcpy((char *)base_name(own), base_name(path_of(place)), strlen(base_name(own)));
    if (call->result == *place.argument) call->result = (word)own;
}

/* glibc's and musl's tmpfile know only /tmp. */
void opens_temporary(struct call *call) {
    char name[] = "/tmp/XXXXXX";
    int made = invoke(call) ? -1 : mkstemp(name);
    if (made < 0) return;
    unlink(name);
    call->result = (word)fdopen(made, "w+");
}

/* The result is a path that the C library wrote into the caller's buffer of `size` bytes, or else allocated. */
static void show_as_on_host(struct call *call, word given_buffer, size_t size) {
    BUFFER(path);
    if (call->has_failed || !unmap_path(pointer(call->result), &path)) return;
    if (!given_buffer) {
        size = size > path.size ? size : path.size + 1;
        free(pointer(call->result));
        call->result = (word)malloc(size);
    }
    if (call->result && path.size < size) memcpy(pointer(call->result), path.text, path.size + 1);
}

void names_working_folder(struct call *call, word given_buffer, size_t size) {
    invoke(call);
    show_as_on_host(call, given_buffer, size);
}

void device_resolves(struct call *call, struct place place, word given_buffer) {
    MAP(USE_LOOK, place);
    resolves(call, place, given_buffer);
    show_as_on_host(call, given_buffer, given_buffer ? PATH_MAX : 0);
}

void device_reads_link(struct call *call, struct place place, word given_buffer, size_t size) {
    MAP(USE_LOOK, place);
    reads_link(call, place, given_buffer, size);
    if (call->has_failed) return;
    BUFFER(text);
    BUFFER(on_host);
    long length = KERNEL(readlinkat, place.folder, path_of(place), text.text, (size_t)PATH_MAX);
    cut(&text, length < 0 ? 0 : (size_t)length);
    if (!unmap_path(text.text, &on_host)) return;
    memset(pointer(given_buffer), 0, (size_t)call->result); /* a caller may count on a buffer that it cleared */
    call->result = (word)(on_host.size < size ? on_host.size : size);
    memcpy(pointer(given_buffer), on_host.text, (size_t)call->result);
}

/* Our dlopen may never regain control, and so could not release a buffer. */
const char *fetch_library(const char *path) {
    static char texts[4][2 * PATH_MAX];
    static unsigned turn;
    struct buffer buffer = {texts[__atomic_fetch_add(&turn, 1, __ATOMIC_RELAXED) % 4], 0, sizeof *texts};
    if (!sandbox() || strchr(path, '/')) return map_path(USE_CHANGE, AT_FDCWD, path, &buffer);
    ask_host(USE_LIBRARY, path, "", 0, &buffer);
    return path;
}
#endif
