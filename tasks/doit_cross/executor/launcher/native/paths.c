/* Deciding where a path leads, asking the host for it, and keeping child programs under this library. */
#include "paths.h"

#include <ctype.h>
#include <link.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { MAX_LINES = 130, SETTLED_SLOTS = 4096, COMMAND_SIZE = 1 << 15 };

static char paths_variable[4 * PATH_MAX] = PATHS_VARIABLE "=", agent_variable[128] = AGENT_VARIABLE "=";
static char text[4 * PATH_MAX];
static const char *lines[MAX_LINES + 2], *sandbox, *library;
static const char *const *const pairs = lines + 2;
static const ElfW(Ehdr) * own_header;
/* Hashes of the paths below which the host has nothing more to send. Losing one only costs a question. */
static uint64_t settled[SETTLED_SLOTS];

/* Another library's constructor may open files before this one's has run. */
__attribute__((constructor)) static void start(void) {
    static bool has_started;
    if (has_started || !environ) return;
    has_started = true;
    const char *paths = find_variable(environ, PATHS_VARIABLE), *agent = find_variable(environ, AGENT_VARIABLE);
    char *preload = find_variable(environ, "LD_PRELOAD"), *rest = text;
    Dl_info self;
    if (!paths || !agent || !dladdr((void *)settled, &self)) return;
    library = self.dli_fname;
    own_header = self.dli_fbase;
    /* Every test pays for this, and an emulator takes milliseconds to translate snprintf. */
    memccpy(paths_variable + sizeof PATHS_VARIABLE, paths, '\0', sizeof paths_variable - sizeof PATHS_VARIABLE - 1);
    memccpy(agent_variable + sizeof AGENT_VARIABLE, agent, '\0', sizeof agent_variable - sizeof AGENT_VARIABLE - 1);
    memccpy(text, paths, '\0', sizeof text - 1);
    for (size_t at = 0; at < MAX_LINES; at++) lines[at] = strsep(&rest, "\n");
    sandbox = lines[1] ? lines[0] : NULL;
    if (find_variable(environ, TERMINAL_VARIABLE)) setvbuf(stdout, NULL, _IOLBF, 0);
    /* The device's own programs may be for another ABI, and would then refuse to start. */
    if (preload) {
        const char *others = preload + strcspn(preload, ":");
        others += *others == ':';
        memmove(preload, others, strlen(others) + 1);
    }
}

/* Returns what follows `folder` in `path`, or NULL if the path is not at or below it. */
static const char *below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/') ? path + length : NULL;
}

static bool is_missing(const char *path) { return syscall(SYS_faccessat, AT_FDCWD, path, F_OK) && errno == ENOENT; }

static bool has_parent(const char *path) {
    char parent[PATH_MAX];
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    while (length > 1 && path[length - 1] != '/') length--;
    snprintf(parent, sizeof parent, "%.*s", (int)length, path);
    return !is_missing(parent);
}

/* Sends a question to the host through the agent, and waits for the answer. Returns whether there is one. */
static bool ask(char use, const char *first, const char *second, char *answer, size_t size) {
    struct sockaddr_un agent = {.sun_family = AF_UNIX}, own = {.sun_family = AF_UNIX};
    const char *name = agent_variable + sizeof AGENT_VARIABLE, *run = name + strcspn(name, " ");
    snprintf(agent.sun_path + 1, sizeof agent.sun_path - 1, "%.*s", (int)(run - name), name);
    struct iovec parts[] = {
        {(char *)run, strlen(run) + 1}, {&use, 1}, {(char *)first, strlen(first) + 1}, {(char *)second, strlen(second)},
    };
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
    size_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(agent.sun_path + 1);
    int channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ssize_t count = -1;
    if (channel < 0) return false;
    if (!bind(channel, (struct sockaddr *)&own, sizeof own.sun_family) &&
        !connect(channel, (struct sockaddr *)&agent, (socklen_t)length)) {
        while ((count = sendmsg(channel, &message, MSG_NOSIGNAL)) < 0 && errno == EINTR) continue;
        if (count > 0) {
            while ((count = recv(channel, answer, size, 0)) < 0 && errno == EINTR) continue;
        }
    }
    close(channel);
    return count > 1 && answer[count - 1] == '\0';
}

/* Returns whether the path, or a folder above it, is settled. With `settle`, the path itself becomes so. */
static bool is_settled(const char *path, bool settle) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *path; path++) {
        hash = (hash ^ (unsigned char)*path) * 0x100000001b3;
        if (settle && !path[1]) settled[hash % SETTLED_SLOTS] = hash;
        if ((!path[1] || path[1] == '/') && settled[hash % SETTLED_SLOTS] == hash) return true;
    }
    return false;
}

static void fetch(enum use use, bool is_hosts_path, const char *path) {
    const char *inside = below(path, sandbox);
    bool lists = use == USE_LIST || use == USE_TREE || use == USE_GLOB;
    char answer[PATH_MAX];
    if (inside && (lists || is_missing(path)) && !is_settled(inside, false) &&
        ask((char)(is_hosts_path ? tolower(use) : (int)use), inside, "", answer, sizeof answer)) {
        is_settled(answer, true);
    }
}

static bool find_folder(int folder, char *path) {
    if (folder == AT_FDCWD) return syscall(SYS_getcwd, path, PATH_MAX) > 0;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    return length > 0;
}

static const char *mapped(enum use use, int folder, const char *path, char *buffer) {
    if (*path != '/') {
        size_t length = find_folder(folder, buffer) ? strlen(buffer) : 0;
        if (length && (size_t)snprintf(buffer + length, PATH_MAX - length, "/%s", path) < PATH_MAX - length) {
            fetch(use, false, buffer);
        }
        return path;
    }
    if (below(path, sandbox)) return fetch(use, false, path), path;
    for (const char *const *pair = pairs; pair[0] && pair[1]; pair += 2) {
        const char *rest = below(path, pair[0]);
        if (rest && snprintf(buffer, PATH_MAX, "%s/%s%s", sandbox, pair[1], rest) < PATH_MAX) {
            return fetch(use, true, buffer), buffer;
        }
    }
    /* Any other path is the device's own, unless only the host has it or its folder. So it is with /tmp on a phone. */
    if (!is_missing(path) || snprintf(buffer, PATH_MAX, "%s/host%s", sandbox, path) >= PATH_MAX) return path;
    fetch(use, true, buffer);
    return !is_missing(buffer) || (!has_parent(path) && has_parent(buffer)) ? buffer : path;
}

const char *map_path(enum use use, int folder, const char *path, char *buffer) {
    int saved = errno;
    start();
    path = sandbox && path && *path ? mapped(use, folder, path, buffer) : path;
    errno = saved;
    return path;
}

bool unmap_path(const char *path, char *buffer) {
    const char *inside = sandbox && *lines[1] == '1' ? below(path, sandbox) : NULL;
    for (const char *const *pair = pairs; inside && *inside && pair[0] && pair[1]; pair += 2) {
        const char *rest = below(inside + 1, pair[1]);
        if (rest) return snprintf(buffer, PATH_MAX, "%s%s", pair[0], rest) < PATH_MAX;
    }
    return false;
}

const char *map_command(const char *command, char *buffer, size_t size) {
    int saved = errno;
    char cwd[PATH_MAX];
    const char *inside = sandbox && command && find_folder(AT_FDCWD, cwd) ? below(cwd, sandbox) : NULL;
    bool is_mapped = sandbox && command && strlen(command) < size / 2 &&
                     ask(USE_COMMAND, inside ? inside : "", command, buffer, size);
    errno = saved;
    return is_mapped ? buffer : command;
}

void fetch_library(const char *name) {
    int saved = errno;
    char answer[8];
    if (sandbox) ask(USE_LIBRARY, name, "", answer, sizeof answer);
    errno = saved;
}

int check_program(const char *path) {
    char buffer[PATH_MAX];
    return why_not_runnable(map_path(USE_FILE, AT_FDCWD, path, buffer));
}

/* Returns whether a program is one of the project's, and for the same machine as this library. */
static bool can_preload(const char *path) {
    char link[PATH_MAX];
    ElfW(Ehdr) header = {0};
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    syscall(SYS_read, file, &header, sizeof header);
    bool is_inside = find_folder((int)file, link) && below(link, sandbox);
    syscall(SYS_close, file);
    return is_inside && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == own_header->e_machine;
}

static int start_command(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    size_t size = count(argv), used = 0;
    char *arguments[size + 1], texts[COMMAND_SIZE];
    for (size_t at = 0; at < size; at++) {
        arguments[at] = at ? (char *)map_command(argv[at], texts + used, sizeof texts - used) : argv[at];
        used += arguments[at] == argv[at] ? 0 : strlen(arguments[at]) + 1;
    }
    arguments[size] = NULL;
    return call_real(spawn, path, arguments, environment, NULL);
}

int start_program(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    char buffer[PATH_MAX];
    path = map_path(USE_FILE, AT_FDCWD, path, buffer);
    if (!sandbox) return call_real(spawn, path, argv, environment, NULL);
    if (!can_preload(path)) return start_command(spawn, path, argv, environment);
    /* Under qemu the library comes through this variable; agent/questions.c says why. */
    const char *for_qemu = find_variable(environ, "QEMU_SET_ENV") ? "QEMU_SET_ENV=" : "";
    char preload[strlen(for_qemu) + preload_size(environment, library)];
    format_preload(stpcpy(preload, for_qemu), environment, library, true);
    char *changes[] = {preload, paths_variable, agent_variable, NULL};
    return call_real(spawn, path, argv, environment, changes);
}
