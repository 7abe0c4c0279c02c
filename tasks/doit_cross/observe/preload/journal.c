/* Has doit-cross save a file before the program changes it.
 *
 * DOIT_CROSS_JOURNAL is TOKEN:SOCKET. A question is one packet: the token, a letter of `enum saving`, an absolute path
 * and a second one, with a NUL between each two. A path may be empty. The answer is one byte.
 */
#include "preload.h"

#include <signal.h>
#include <sys/socket.h>

static long send_question(const struct buffer *question) {
    const char *name = strchr(settings.journal, ':') + 1;
    char answer;
    long size = exchange(SOCK_SEQPACKET, name, question, &answer, 1);
    if (size != -EMFILE) return size;
    /* The program has used up its descriptors. A child has a table of its own, so it can close one. */
    long child = KERNEL(clone, SIGCHLD, 0L, 0L, 0L, 0L);
    if (child == 0) {
        KERNEL(close, 0);
        KERNEL(exit_group, exchange(SOCK_SEQPACKET, name, question, &answer, 1) <= 0);
    }
    int status = 1;
    while (child > 0 && KERNEL(wait4, child, &status, 0, NULL) < 0 && errno == EINTR) continue;
    return status == 0 ? 1 : size;
}

static bool ask(enum saving how, const char *path, const char *second) {
    BUFFER(question);
    size_t token = strcspn(settings.journal, ":");
    add_bytes(&question, settings.journal, token);
    add_bytes(&question, (char[]){'\0', (char)how, '\0'}, 3);
    add_bytes(&question, path, strlen(path) + 1);
    ADD(&question, second);
    long size = send_question(&question);
    bool is_dead = size == 0 || size == -ECONNREFUSED || size == -ECONNRESET || size == -EPIPE;
    if (is_dead) KERNEL(kill, getpid(), SIGKILL); /* nobody could undo the change */
    if (size <= 0) give_up();
    return size > 0;
}

static bool find_path(struct buffer *absolute, int folder, const char *path) {
    if (!settings.journal) return false;
    bool is_by_descriptor = below(path, "/proc/self/fd") || below(path, "/dev/fd");
    if (is_by_descriptor && S_ISREG(mode_of(folder, path, 0)) && add_real_path(absolute, folder, path)) return true;
    if (!add_path(absolute, folder, path)) {
        if (errno != ENOTDIR) give_up();
        return false;
    }
    const char *text = absolute->text;
    return below(text, "/dev/shm") || !(below(text, "/proc") || below(text, "/sys") || below(text, "/dev"));
}

void save(enum saving how, int folder, const char *path) {
    if (how == SAVE_FOR_UNSEEN) {
        if (settings.journal) ask(how, "", "");
        return;
    }
    BUFFER(absolute);
    if (!find_path(&absolute, folder, path)) return;
    /* Saving a link saves either it or its target. For any other file, the two are one question. */
    bool is_link = S_ISLNK(mode_of(folder, path, AT_SYMLINK_NOFOLLOW));
    uint64_t key = key_of(is_link ? how : SAVE_ITSELF, absolute.text);
    if (!is_remembered(key) && ask(how, absolute.text, "")) remember(key);
}

void save_move(int old_folder, const char *old, int new_folder, const char *new) {
    BUFFER(from);
    BUFFER(to);
    if (find_path(&from, old_folder, old) && find_path(&to, new_folder, new)) ask(SAVE_MOVE, from.text, to.text);
}

void go_unwatched(const char *what) {
    log_text(EVENT_UNWATCHED, what);
    save(SAVE_FOR_UNSEEN, AT_FDCWD, "");
}
