/* The agent: a small program that stages files and runs tests on a phone or board. protocol.h says how it is driven.
 *
 *     agent serve FOLDER          answer requests on stdin and stdout
 *     agent install FOLDER NAME   make FOLDER, and move this program into it
 *     agent exit CODE             end with that code, or by that signal, so that the host can check what is reported
 *     agent raise SIGNAL
 *     agent clock                 print the time of day, which Android's log goes by
 */
#include "agent.h"

#include <signal.h>
#include <time.h>

enum Needs { NOTHING, FOLDER, LEASE };

/* How to carry out one kind of request. matches_format() explains the two formats. */
typedef struct {
    Handler *handle;
    const char *once, *repeated;
    enum Needs needs;
} Route;

static const Route ROUTES[REQUEST_KINDS] = {
    [REQUEST_DESCRIBE] = {handle_describe, "", "t", NOTHING},
    [REQUEST_PING] = {handle_ping, "", "", NOTHING},
    [REQUEST_LEASE] = {handle_lease, "tn", "", NOTHING},
    [REQUEST_RELEASE] = {handle_release, "", "", NOTHING},
    [REQUEST_STAT] = {handle_stat, "", "p", FOLDER},
    [REQUEST_LIST] = {handle_list, "tn", "", FOLDER},
    [REQUEST_HASH] = {handle_hash, "t", "", FOLDER},
    [REQUEST_READ] = {handle_read, "tn", "", FOLDER},
    [REQUEST_REMOVE] = {handle_remove, "", "p", LEASE},
    [REQUEST_MKDIR] = {handle_mkdir, "", "p", LEASE},
    [REQUEST_PLACE] = {handle_place, "", "tpnnnn", LEASE},
    [REQUEST_BEGIN] = {handle_begin, "n", "", NOTHING},
    [REQUEST_INSERT] = {handle_insert, "b", "", NOTHING},
    [REQUEST_INFLATE] = {handle_inflate, "b", "", NOTHING},
    [REQUEST_COPY] = {handle_copy, "pnn", "", NOTHING},
    [REQUEST_XOR] = {handle_xor, "pnb", "", NOTHING},
    [REQUEST_COMMIT] = {handle_commit, "pnnb", "", LEASE},
    [REQUEST_RUN] = {handle_run, "nnntnn", "t", NOTHING},
    [REQUEST_STDIN] = {handle_stdin, "nb", "", NOTHING},
    [REQUEST_CONSUMED] = {handle_consumed, "nn", "", NOTHING},
    [REQUEST_KILL] = {handle_kill, "n", "", NOTHING},
    [REQUEST_SIGNAL] = {handle_signal, "nn", "", NOTHING},
    [REQUEST_ANSWER] = {handle_answer, "bb", "", NOTHING},
    [REQUEST_WATCH] = {handle_watch, "n", "p", FOLDER},
    [REQUEST_CHANGES] = {handle_changes, "n", "", NOTHING},
    [REQUEST_EXAMINE] = {handle_examine, "", "t", NOTHING},
    [REQUEST_READ_LINK] = {handle_read_link, "", "p", FOLDER},
    [REQUEST_QUEUE] = {handle_queue, "nnntnn", "t", NOTHING},
    [REQUEST_DEQUEUE] = {handle_dequeue, "n", "", NOTHING},
};

static int carry_out(uint8_t kind, Request *request) {
    const Route *route = kind < REQUEST_KINDS ? &ROUTES[kind] : NULL;
    if (!route || !route->handle || !matches_format(request->fields, route->once, route->repeated)) return EPROTO;
    if (route->needs == FOLDER && chdir(agent_folder)) return errno; /* each time, as it may have been made anew */
    if (route->needs == LEASE && !lease_is_intact()) return ENOLCK;
    return route->handle(request);
}

static void answer(uint8_t kind, Request *request) {
    int result = carry_out(kind, request);
    if (result == NO_REPLY) return;
    if (result) {
        char message[PATH_MAX];
        snprintf(message, sizeof message, "%.2000s: %s", request->subject, strerror(result));
        request->reply.size = 0;
        put_number(&request->reply, (uint64_t)result);
        put_text(&request->reply, message);
    }
    send_buffer(request->id, result ? REPLY_FAILED : REPLY_DONE, &request->reply);
}

static void serve(void) {
    static struct pollfd watched[1 + MAX_WATCHED] = {{STDIN_FILENO, POLLIN, 0}};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL); /* if it were inherited as ignored, wait would give no status */
    signal(SIGPIPE, SIG_IGN);
    open_stream(tend_processes, exit_if_lease_expired);
    for (;;) {
        uint8_t kind;
        Request request = {.subject = agent_folder};
        if (receive_frame(&kind, &request.id, &request.fields)) {
            answer(kind, &request);
            keep_alive();
            continue;
        }
        exit_if_lease_expired();
        pass_questions(is_awaited);
        tend_processes();
        start_next(answer);
        flush_stream();
        int timeout_ms = TICK_MS;
        size_t count = 1 + watch_processes(watched + 1, &timeout_ms);
        poll(watched, (nfds_t)count, timeout_ms);
    }
}

/* A device may lack mkdir and mv. The rename is atomic, so another job never sees a partly written agent. */
static int install(const char *self, const char *folder, const char *name) {
    char path[PATH_MAX];
    int error = (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path ? 0 : ENAMETOOLONG;
    if (!error) error = make_folders(folder);
    if (!error && rename(self, path)) error = errno;
    if (!error) return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", path, strerror(error));
    unlink(self);
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    umask(022);
    if (argc == 3 && !strcmp(argv[1], "serve")) {
        static char real[PATH_MAX]; /* programs compare their working folder with it */
        agent_folder = realpath(argv[2], real) ? real : argv[2];
        serve();
    }
    if (argc == 4 && !strcmp(argv[1], "install")) return install(argv[0], argv[2], argv[3]);
    if (argc == 3 && !strcmp(argv[1], "exit")) return (int)strtol(argv[2], NULL, 10);
    if (argc == 3 && !strcmp(argv[1], "raise")) raise((int)strtol(argv[2], NULL, 10));
    if (argc >= 2 && !strcmp(argv[1], "start")) return start_waiting_command();
    if (argc == 2 && !strcmp(argv[1], "relay")) return relay_to_waiting_command();
    struct timespec now;
    if (argc == 2 && !strcmp(argv[1], "clock") && !clock_gettime(CLOCK_REALTIME, &now)) {
        return printf("%lld.%09ld\n", (long long)now.tv_sec, now.tv_nsec) < 0;
    }
    fputs("doit-cross starts this program; it is of no use by hand\n", stderr);
    return EXIT_FAILURE;
}
