/* Stands in for a target program on this host. devices/launcher/client.py is the other end of its socket.
 *
 *     client SOCKET PATH ARGV0 ARG...
 *
 * It sends its open descriptors, and then a request: its size in 32 bits, and strings that each end with a NUL. They
 * are the descriptors' numbers, the working folder, the path, the number of arguments, the arguments and the environment. Any later byte is a
 * signal that it received. The reply is such strings too, and is one of:
 *
 *     "status", a wait status, "", ""                 the program has run on a device
 *     "exec", a log or "", the count, argv, environ   become that command, and copy its output to the log
 */
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 32, HIGHEST_DESCRIPTOR = 255 };

static int server = -1;
static pid_t child;

static _Noreturn void fail(const char *what) {
    fprintf(stderr, "doit-cross cannot start a target program: %s: %s\n", what, strerror(errno));
    _exit(126);
}

static int write_all(int file, const char *data, size_t size) {
    for (ssize_t done = 0; size; data += done, size -= (size_t)done) {
        if ((done = write(file, data, size)) < 0) return -1;
    }
    return 0;
}

static void forward_signal(int number) {
    int saved = errno;
    char byte = (char)number;
    if (child) {
        kill(child, number);
    } else {
        send(server, &byte, 1, MSG_NOSIGNAL);
    }
    errno = saved;
}

static void forward_signals(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGSTKFLT};
    struct sigaction action = {.sa_handler = forward_signal, .sa_flags = SA_RESTART}, old;
    for (size_t at = 0; at < sizeof numbers / sizeof *numbers; at++) {
        if (!sigaction(numbers[at], NULL, &old) && old.sa_handler != SIG_IGN) sigaction(numbers[at], &action, NULL);
    }
}

static void connect_to(const char *name) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(server, (struct sockaddr *)&address, (socklen_t)size)) fail("its test has ended");
}

static void send_request(int argc, char **argv) {
    char *text = NULL, cwd[PATH_MAX];
    size_t size = 0;
    FILE *request = open_memstream(&text, &size);
    if (!request || !getcwd(cwd, sizeof cwd)) fail("the working folder");
    int streams[MAX_DESCRIPTORS];
    size_t count = 0;
    for (int number = 0; number <= HIGHEST_DESCRIPTOR && count < MAX_DESCRIPTORS; number++) {
        if (number > STDERR_FILENO && fcntl(number, F_GETFD) != 0) continue;
        streams[count++] = number;
        fprintf(request, "%d ", number);
    }
    fprintf(request, "%c%s%c%s%c%d%c", 0, cwd, 0, argv[2], 0, argc - 3, 0);
    for (int at = 3; at < argc; at++) fprintf(request, "%s%c", argv[at], 0);
    for (char **each = environ; *each; each++) fprintf(request, "%s%c", *each, 0);
    if (fclose(request)) fail("the request");

    size_t bytes = count * sizeof *streams;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof streams)] = {0};
    uint32_t length = (uint32_t)size;
    struct iovec data = {&length, sizeof length};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_SPACE(bytes)};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), streams, bytes);
    if (sendmsg(server, &message, MSG_NOSIGNAL) < 0 || write_all(server, text, size)) fail("the request");
    free(text);
}

/* Returns the reply's strings, and a NULL. */
static char **receive_reply(void) {
    FILE *reply = fdopen(fcntl(server, F_DUPFD_CLOEXEC, 0), "r");
    char **strings = NULL;
    for (size_t count = 0, size = 0;; count++) {
        char **longer = realloc((void *)strings, (count + 1) * sizeof *strings);
        if (!reply || !longer) fail("the reply");
        strings = longer;
        strings[count] = NULL;
        if (getdelim(&strings[count], &size, 0, reply) < 0) {
            errno = ECONNRESET;
            if (count < 4) fail("its test has ended");
            free(strings[count]);
            strings[count] = NULL;
            return strings;
        }
    }
}

static _Noreturn void end_as(int status) {
    if (WIFSIGNALED(status)) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
    }
    _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

/* Returns in a child, whose output this process then passes on and appends to the log. */
static void copy_output_to(const char *path) {
    int log = open(path, O_WRONLY | O_APPEND | O_CLOEXEC), out[2], err[2], status = 0;
    if (log < 0 || pipe2(out, O_CLOEXEC) || pipe2(err, O_CLOEXEC) || (child = fork()) < 0) fail(path);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(out[1], STDOUT_FILENO);
        dup2(err[1], STDERR_FILENO);
        return;
    }
    close(out[1]);
    close(err[1]);
    struct pollfd pipes[] = {{out[0], POLLIN, 0}, {err[0], POLLIN, 0}};
    for (pid_t ended = 0;;) {
        if (poll(pipes, 2, ended ? 0 : 20) <= 0 && ended) end_as(status);
        for (int at = 0; at < 2; at++) {
            char data[1 << 16];
            ssize_t size = pipes[at].revents ? read(pipes[at].fd, data, sizeof data) : -1;
            if (size == 0) pipes[at].fd = -1;
            if (size > 0 && (write_all(log, data, (size_t)size) || write_all(STDOUT_FILENO + at, data, (size_t)size))) {
                fail("its output");
            }
        }
        ended = ended ? ended : waitpid(child, &status, WNOHANG);
    }
}

int main(int argc, char **argv) {
    if (argc < 4) return EXIT_FAILURE;
    connect_to(argv[1]);
    send_request(argc, argv);
    forward_signals();
    char **reply = receive_reply();
    if (strcmp(reply[0], "exec") != 0) end_as((int)strtol(reply[1], NULL, 10));
    const char *log = reply[1];
    if (*log) copy_output_to(log);
    size_t count = strtoul(reply[2], NULL, 10);
    char **environment = reply + 3 + count, *path = reply[3];
    memmove((void *)reply, (void *)(reply + 3), count * sizeof *reply);
    reply[count] = NULL;
    execve(path, reply, environment);
    fail(path);
}
