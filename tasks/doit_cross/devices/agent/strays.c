/* Finding the processes that have left their program's group, as daemons do.
 *
 * Each program gets a number of its own as its limit on file locks. Linux ignores that limit, and every descendant keeps
 * it, whatever becomes of its session, its parent or its environment.
 */
#include "agent.h"

#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>

static unsigned long mark_of(pid_t agent, size_t slot) { return (unsigned long)agent * MAX_PROCESSES + slot; }

void mark_process(pid_t agent, size_t slot) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_LOCKS, &limit)) return;
    limit.rlim_cur = mark_of(agent, slot);
    setrlimit(RLIMIT_LOCKS, &limit);
}

/* SELinux may refuse prlimit. */
static unsigned long read_mark(int processes, const char *pid) {
    static const char LABEL[] = "Max file locks";
    char text[4096];
    snprintf(text, sizeof text, "%s/limits", pid);
    int file = openat(processes, text, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size < 0 ? 0 : size] = '\0';
    const char *line = strstr(text, LABEL);
    return line ? strtoul(line + sizeof LABEL, NULL, 10) : 0;
}

static bool is_zombie(int processes, const char *pid) {
    char path[NAME_MAX + 8], root;
    snprintf(path, sizeof path, "%s/root", pid);
    return readlinkat(processes, path, &root, 1) < 0 && errno == ENOENT;
}

bool signal_strays(pid_t agent, size_t first_slot, size_t slots, int number) {
    DIR *folder = opendir("/proc");
    bool has_found = false;
    uid_t user = geteuid();
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct stat status;
        if (pid <= 0 || fstatat(dirfd(folder), entry->d_name, &status, 0) || (user && status.st_uid != user)) continue;
        if (read_mark(dirfd(folder), entry->d_name) - mark_of(agent, first_slot) >= slots) continue;
        has_found |= !kill(pid, number) && !is_zombie(dirfd(folder), entry->d_name);
    }
    if (folder) closedir(folder);
    return has_found;
}
