/* Lets doit-cross answer for the commands of CMake's checks. cmake/checks.py decides, and keeps the answers.
 *
 * DOIT_CROSS_WATCH_CHECKS names a socket. Before CMake's child becomes the command, it sends ASK and these texts, each
 * with a NUL: its folder, the program, the number of arguments, the arguments, and the variables. It gets one of:
 *
 *   KNOWN, the exit status as a byte, the standard output, a NUL, and the standard error
 *   RECORD and a job's name: run as that job, with the output in files beside its log. Then send ENDED, the exit status
 *          as a byte and the name, and wait for any answer
 *   anything else: run as usual
 */
#include "exec.h"

#ifndef ON_DEVICE
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { ASK = '?', KNOWN = 'K', RECORD = 'R', ENDED = 'E', LARGEST_PACKET = 1 << 17, USUAL_DESCRIPTORS = 1024 };
static const char *const STREAMS[] = {NULL, ".out", ".err"};

static void add_list(struct buffer *question, char *const *list) {
    for (; list && *list; list++) add_bytes(question, *list, strlen(*list) + 1);
}

static void write_all(long file, const char *bytes, size_t size) {
    for (long done; size; bytes += done, size -= (size_t)done) {
        done = KERNEL(write, file, bytes, size);
        if (done < 0 && errno != EINTR) return;
        if (done < 0) done = 0;
    }
}

/* CMake reads no output until the pipe closes by which it would hear of a failed exec. */
static void close_others(void) {
#ifdef SYS_close_range
    if (KERNEL(close_range, 3L, (long)INT_MAX, 0L) == 0) return;
#endif
    for (long file = 3; file < USUAL_DESCRIPTORS; file++) KERNEL(close, file);
}

static long open_stream(const char *job, int stream) {
    BUFFER(path);
    ADD(&path, settings.folder, "/", job, STREAMS[stream]);
    return KERNEL(openat, AT_FDCWD, path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_LARGEFILE, 0666);
}

/* The settings are our own copies, so they may be changed. */
static void become(const char *job, const long *files) {
    memcpy((char *)base_name(settings.log), job, JOB_LENGTH);
    memcpy(find_variable((char *const *)settings.variables, "DOIT_CROSS_WATCH_JOB"), job, JOB_LENGTH);
    for (long stream = 1; stream <= 2; stream++) KERNEL(dup3, files[stream], stream, 0L);
}

static void finish(const char *socket, const char *job, long child) {
    int status = 0;
    close_others();
    while (KERNEL(wait4, child, &status, 0, NULL) < 0) {
        if (errno != EINTR) _exit(1);
    }
    BUFFER(text);
    add_bytes(&text, (char[]){ENDED, (char)WEXITSTATUS(status)}, 2);
    ADD(&text, job);
    if (WIFEXITED(status)) exchange(SOCK_SEQPACKET, socket, &text, &(char){0}, 1);
    for (int stream = 1; stream <= 2; stream++) {
        long file = open_stream(job, stream);
        for (long size; (size = KERNEL(read, file, text.text, text.room)) > 0;) {
            write_all(stream, text.text, (size_t)size);
        }
    }
    if (WIFSIGNALED(status)) {
        signal(WTERMSIG(status), SIG_DFL);
        kill(getpid(), WTERMSIG(status));
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

static void record(const char *socket, const char *job) {
    const long files[] = {0, open_stream(job, 1), open_stream(job, 2)};
    long child = files[1] > 2 && files[2] > 2 ? KERNEL(clone, SIGCHLD, 0L, 0L, 0L, 0L) : -1;
    if (child == 0) become(job, files);
    if (child > 0) finish(socket, job, child);
}

void answer_check(const char *path, char *const *argv, char *const *environment) {
    const char *socket = find_variable(environment, "DOIT_CROSS_WATCH_CHECKS");
    bool is_cmakes_child = settings.stat_event == EVENT_CONFIGURE_STAT && KERNEL(getppid) == settings.pid;
    if (!socket || !is_main_job() || !is_cmakes_child) return;
    if (!S_ISCHR(mode_of(0, "", AT_EMPTY_PATH))) return; /* what it would read there is unknown */
    SIZED_BUFFER(question, LARGEST_PACKET);
    add_bytes(&question, &(char){ASK}, 1);
    if (!add_path(&question, AT_FDCWD, "") || !strstr(question.text, "/CMakeFiles/")) return;
    end_text(&question, 0);
    add_bytes(&question, path, strlen(path) + 1);
    add_number(&question, count(argv));
    end_text(&question, 0);
    add_list(&question, argv);
    add_list(&question, environment);
    if (question.size >= LARGEST_PACKET) return;
    char *answer = question.text;
    long size = exchange(SOCK_SEQPACKET, socket, &question, answer, LARGEST_PACKET);
    if (size <= 0) return;
    cut(&question, (size_t)size);
    if (*answer == RECORD && size == 1 + JOB_LENGTH) record(socket, answer + 1);
    if (*answer != KNOWN) return;
    const char *output = answer + 2, *errors = output + strlen(output) + 1;
    close_others();
    write_all(1, output, strlen(output));
    write_all(2, errors, strlen(errors));
    _exit((unsigned char)answer[1]);
}
#endif
