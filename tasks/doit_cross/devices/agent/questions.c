/* Passing a program's questions about files to the host, and the answers back. The program waits meanwhile.
 *
 * A question is a datagram: the id of the program's RUN as text, a NUL, and bytes that only the host reads.
 */
#include "agent.h"

#include <elf.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

static int channel = -1;
static struct sockaddr_un own = {.sun_family = AF_UNIX};

/* Return whether the socket is open. It is abstract, as Android lets no shell make a socket file. */
bool open_questions(void) {
    if (channel >= 0) return true;
    int on = 1, made = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    socklen_t size = sizeof own;
    if (made < 0) return false;
    if (setsockopt(made, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) ||
        bind(made, (struct sockaddr *)&own, sizeof own.sun_family) || getsockname(made, (struct sockaddr *)&own, &size)) {
        close(made);
        return false;
    }
    channel = made;
    return true;
}

static bool is_for_x86(const char *path) {
    uint8_t header[20] = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_read = file >= 0 && read(file, header, sizeof header) == sizeof header;
    if (file >= 0) close(file);
    return is_read && (header[18] == EM_386 || header[18] == EM_X86_64);
}

/* Set the variables of the library that asks. */
void prepare_to_ask(char **environment, uint32_t id, const char *cwd, const char *program) {
    static char agent[sizeof own.sun_path + 40];
    snprintf(agent, sizeof agent, "DOIT_CROSS_AGENT=%s %lu", own.sun_path + 1, (unsigned long)id);
    change_variable(environment, agent);
    preload_under_translator(environment, cwd, program);
}

/* An x86 system runs an ARM program through a translator, whose own loader would reject the library. qemu can hand the
 * variable to the program alone. Under any other translator, the program goes without the library. */
void preload_under_translator(char **environment, const char *cwd, const char *program) {
    static char for_qemu[2 * PATH_MAX];
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", *program == '/' ? "" : cwd, program);
    const char *preload = find_variable(environment, "LD_PRELOAD");
    if (preload && !is_for_x86(path) && (is_for_x86("/system/bin/sh") || is_for_x86("/bin/sh"))) {
        snprintf(for_qemu, sizeof for_qemu, "QEMU_SET_ENV=%s", preload);
        change_variable(environment, for_qemu);
        change_variable(environment, "LD_PRELOAD");
    }
}

struct pollfd watch_questions(void) { return (struct pollfd){channel, POLLIN, 0}; }

static void reply(const void *address, size_t address_size, const void *data, size_t size) {
    struct sockaddr_un asker = {0};
    if (address_size > sizeof asker) return;
    memcpy(&asker, address, address_size);
    sendto(channel, data, size, MSG_NOSIGNAL, (struct sockaddr *)&asker, (socklen_t)address_size);
}

static bool is_from_our_user(struct msghdr *message) {
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    struct ucred sender;
    if (!header || header->cmsg_type != SCM_CREDENTIALS) return false;
    memcpy(&sender, CMSG_DATA(header), sizeof sender);
    return sender.uid == getuid();
}

void pass_questions(bool (*may_ask)(uint32_t id)) {
    static char text[1 << 16];
    while (channel >= 0) {
        struct sockaddr_un asker;
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
        struct iovec data = {text, sizeof text - 1};
        struct msghdr message = {.msg_name = &asker, .msg_namelen = sizeof asker, .msg_iov = &data, .msg_iovlen = 1,
                                 .msg_control = control, .msg_controllen = sizeof control};
        ssize_t size = recvmsg(channel, &message, 0);
        if (size < 0) return;
        text[size] = '\0';
        uint32_t id = (uint32_t)strtoul(text, NULL, 10);
        size_t start = strlen(text) + 1;
        if (start < (size_t)size && is_from_our_user(&message) && may_ask(id)) {
            Buffer question = {0};
            put_bytes(&question, &asker, message.msg_namelen);
            put_bytes(&question, text + start, (size_t)size - start);
            send_buffer(id, REPLY_QUESTION, &question);
        } else {
            reply(&asker, message.msg_namelen, "", 1);
        }
    }
}

int handle_answer(Request *request) {
    Bytes asker = take_bytes(request), answer = take_bytes(request);
    reply(asker.data, asker.size, answer.data, answer.size + 1); /* with the zero that ends the field */
    return NO_REPLY;
}
