/* Ending every program that the agent started, however the agent itself ends.
 *
 * Nothing of the agent runs after SIGKILL. So a second process waits for the agent's end of a pipe to close, and then
 * kills the process groups in a table that the two share. It also removes private files and snapshots, as the host
 * would have.
 */
#include "agent.h"

#include <dirent.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>

enum { MOST_SWEEPS = 100 };

/* The dying agent may hold the lock for a moment yet. */
static bool take_lease(void) {
    int lease = open("lease", O_RDONLY | O_CLOEXEC);
    for (int tries = 0; lease >= 0 && tries < MOST_SWEEPS; tries++, usleep(10000)) {
        if (!flock(lease, LOCK_EX | LOCK_NB)) return true;
    }
    return false;
}

/* A private blob's name ends in "p", and a sandbox may have a copy. A job that has taken the lease does this itself. */
static void remove_private_files(void) {
    DIR *blobs = chdir(agent_folder) ? NULL : opendir("contents");
    bool has_lease = false;
    for (const struct dirent *entry; blobs && (entry = readdir(blobs));) {
        if (entry->d_name[strlen(entry->d_name) - 1] != 'p') continue;
        if (!has_lease && !take_lease()) break;
        has_lease = true;
        remove_tree(AT_FDCWD, "sandboxes");
        unlinkat(dirfd(blobs), entry->d_name, 0);
    }
    if (blobs) closedir(blobs);
}

/* A snapshot of a stack may hold secrets. */
static void remove_snapshots(void) {
    DIR *sandboxes = chdir(agent_folder) ? NULL : opendir("sandboxes");
    for (const struct dirent *sandbox; sandboxes && (sandbox = readdir(sandboxes));) {
        char path[300];
        snprintf(path, sizeof path, "sandboxes/%s/watch", sandbox->d_name);
        DIR *folder = sandbox->d_name[0] == '.' ? NULL : opendir(path);
        for (const struct dirent *entry; folder && (entry = readdir(folder));) {
            if (strncmp(entry->d_name, "stack.", strlen("stack.")) == 0) unlinkat(dirfd(folder), entry->d_name, 0);
        }
        if (folder) closedir(folder);
    }
    if (sandboxes) closedir(sandboxes);
}

static void guard(int agent, pid_t agents_pid, const volatile pid_t *groups) {
    char byte;
    forget_lease();
    forget_stream();
    setsid(); /* a hang-up of the agent's terminal must not reach us */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) close(fd);
    while (read(agent, &byte, 1) < 0 && errno == EINTR) {
    }
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        if (groups[i] > 0) kill(-groups[i], SIGKILL);
    }
    for (int sweep = 0; sweep < MOST_SWEEPS && signal_strays(agents_pid, 0, MAX_PROCESSES, SIGKILL); sweep++) usleep(1000);
    remove_snapshots();
    remove_private_files();
    _exit(EXIT_SUCCESS);
}

/* Return the table, of MAX_PROCESSES entries, or NULL with errno set. The first call starts the guard. */
volatile pid_t *guarded_groups(void) {
    static volatile pid_t *groups;
    int ends[2];
    if (groups) return groups;
    size_t size = MAX_PROCESSES * sizeof *groups;
    void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED || pipe2(ends, O_CLOEXEC)) return NULL;
    pid_t agent = getpid(), pid = fork();
    if (pid == 0) {
        close(ends[1]);
        guard(ends[0], agent, table);
    }
    if (pid < 0) return NULL;
    close(ends[0]);
    groups = table;
    return groups;
}
