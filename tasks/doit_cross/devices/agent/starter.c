/* `agent start` and `agent relay`, which stand between a tool and the program that it is to run.
 *
 * The tool, such as perf or gdbserver, must not get the program's environment: it may be of another ABI than our
 * library, or need another libz than the project's. So the command waits in DOIT_CROSS_START_0, _1 and so on. Each value
 * begins with a letter: V for a change to the environment, P for the program's path, A for an argument, and L for the
 * library's log, if the start is to be noted there.
 */
#include "agent.h"

#include <signal.h>
#include <sys/socket.h>

enum { RELAYED_DESCRIPTOR = 3 };

static char *word_at(size_t index, char name[static 40]) {
    snprintf(name, 40, "DOIT_CROSS_START_%zu", index);
    return getenv(name);
}

static void log_start(const char *log, const char *path) {
    int file = open(log, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file >= 0) dprintf(file, "X%s%c", path, '\0');
}

int start_waiting_command(void) {
    char name[40];
    size_t words = 0, count = 0;
    while (word_at(words, name)) words++;
    char **environment = copy_environment(words + ASKING_VARIABLES), **argv = allocate(NULL, (words + 1) * sizeof *argv);
    const char *path = "";
    for (size_t i = 0; i < words; i++) {
        char *word = word_at(i, name);
        change_variable(environment, name);
        if (*word == 'V') change_variable(environment, word + 1);
        if (*word == 'P') path = word + 1;
        if (*word == 'A') argv[count++] = word + 1;
        if (*word == 'L') log_start(word + 1, path);
    }
    argv[count] = NULL;
    preload_under_translator(environment, ".", path);
    execve(path, argv, environment);
    fprintf(stderr, "cannot run %s: %s\n", path, strerror(errno));
    _exit(127);
}

static bool pass_on(int from, int to) {
    static char data[1 << 16];
    ssize_t size = read(from, data, sizeof data);
    for (ssize_t done = 0, count = 0; done < size; done += count) {
        count = write(to, data + done, (size_t)(size - done));
        if (count <= 0) return false;
    }
    return size > 0;
}

/* lldb-server cannot talk over two pipes. It gets a socket without an address, which leads to our stdin and stdout. */
int relay_to_waiting_command(void) {
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();
    if (child < 0) {
        perror("cannot start the debug server");
        return EXIT_FAILURE;
    }
    close(ends[child != 0]);
    if (child == 0) {
        if (ends[1] != RELAYED_DESCRIPTOR && dup2(ends[1], RELAYED_DESCRIPTOR) >= 0) close(ends[1]);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        return start_waiting_command();
    }
    signal(SIGPIPE, SIG_IGN);
    struct pollfd sources[2] = {{STDIN_FILENO, POLLIN, 0}, {ends[0], POLLIN, 0}};
    while (poll(sources, 2, -1) > 0) {
        if (sources[0].revents && !pass_on(STDIN_FILENO, ends[0])) break;
        if (sources[1].revents && !pass_on(ends[0], STDOUT_FILENO)) break;
    }
    return EXIT_SUCCESS;
}
