/* Ending every program that the agent started, however the agent itself ends.
 *
 * Nothing of the agent runs after SIGKILL. So a second process waits for the agent's end of a pipe to close, and then
 * kills the process groups in a table that the two share.
 */
#include "agent.h"

#include <signal.h>
#include <sys/mman.h>

static void guard(int agent, const volatile pid_t *groups) {
    char byte;
    setsid(); /* a hang-up of the agent's terminal must not reach us */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) close(fd);
    while (read(agent, &byte, 1) < 0 && errno == EINTR) {
    }
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        if (groups[i] > 0) kill(-groups[i], SIGKILL);
    }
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
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[1]);
        guard(ends[0], table);
    }
    if (pid < 0) return NULL;
    close(ends[0]);
    groups = table;
    return groups;
}
