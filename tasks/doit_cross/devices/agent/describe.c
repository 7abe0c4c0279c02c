/* Describing the device. description.py reads the answer. */
#include "agent.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/utsname.h>
#include <sys/wait.h>

enum { MAX_SECTION_SIZE = 1 << 20 };

/* Put all that can be read from `fd` as one field, and close it. */
static void put_all(Buffer *reply, int fd) {
    Buffer text = {0};
    char part[4096];
    for (ssize_t count; fd >= 0 && text.size < MAX_SECTION_SIZE && (count = read(fd, part, sizeof part)) > 0;) {
        append(&text, part, (size_t)count);
    }
    put_bytes(reply, text.data, text.size);
    free(text.data);
    if (fd >= 0) close(fd);
}

static void put_file(Buffer *reply, const char *path) { put_all(reply, open(path, O_RDONLY | O_CLOEXEC)); }

static int put_kernel(Buffer *reply) {
    struct utsname system;
    char line[sizeof system];
    if (uname(&system)) return errno;
    snprintf(line, sizeof line, "%s %s %s %s", system.sysname, system.release, system.version, system.machine);
    put_text(reply, line);
    return 0;
}

/* Only bionic can read Android's properties, and this agent may be linked with another C library. */
static int put_properties(Buffer *reply) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return errno;
    pid_t pid = fork();
    if (pid == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        execlp("getprop", "getprop", (char *)NULL);
        _exit(127);
    }
    int error = pid < 0 ? errno : 0;
    close(ends[1]);
    put_all(reply, ends[0]);
    if (pid > 0) waitpid(pid, NULL, 0);
    return error;
}

/* Add a line with the size, mtime and path of each file that matches. Only the last part may hold wildcards. */
static void append_matches(Buffer *lines, const char *pattern) {
    char parent[PATH_MAX], line[2 * PATH_MAX];
    const char *slash = strrchr(pattern, '/');
    if (!slash) return;
    snprintf(parent, sizeof parent, "%.*s", (int)(slash - pattern), pattern);
    DIR *folder = opendir(parent);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (fnmatch(slash + 1, entry->d_name, 0) || fstatat(dirfd(folder), entry->d_name, &status, 0)) continue;
        snprintf(line, sizeof line, "%lld %lld %s/%s\n", (long long)status.st_size, (long long)status.st_mtime, parent,
                 entry->d_name);
        append(lines, line, strlen(line));
    }
    closedir(folder);
}

int handle_describe(Request *request) {
    Buffer *reply = &request->reply, loaders = {0};
    put_text(reply, agent_folder);
    int error = put_kernel(reply);
    if (!error) error = put_properties(reply);
    put_file(reply, "/proc/cpuinfo");
    while (request->fields.size) append_matches(&loaders, take_text(request));
    put_bytes(reply, loaders.data, loaders.size);
    free(loaders.data);
    put_file(reply, "/etc/os-release");
    put_file(reply, "/proc/device-tree/model");
    put_text(reply, geteuid() ? "" : "0"); /* tests only care whether they run as root */
    return error;
}
