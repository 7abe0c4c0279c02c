/* Logs the addresses that a program binds or reaches, and the queues that it shares. */
#include "calls.h"

#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { NAME_OFFSET = offsetof(struct sockaddr_un, sun_path) };

static bool is_this_host(const struct sockaddr *address) {
    static const uint8_t zeros[16], mapped[12] = {[10] = 0xff, 0xff};
    const uint8_t *bytes = (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr;
    if (address->sa_family == AF_INET6) {
        bytes = ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
        if (memcmp(bytes, mapped, sizeof mapped) != 0) return memcmp(bytes, zeros, 15) == 0 && bytes[15] <= 1;
        bytes += sizeof mapped;
    }
    return bytes[0] == 127 || memcmp(bytes, zeros, 4) == 0;
}

/* Adds a socket's name, with "@" for each NUL of an abstract one. Returns whether it is a path. */
static bool add_socket_name(struct buffer *buffer, const struct sockaddr *address, size_t size) {
    const char *name = ((const struct sockaddr_un *)address)->sun_path;
    size = size < sizeof(struct sockaddr_un) ? size : sizeof(struct sockaddr_un);
    for (size_t at = 0; at + NAME_OFFSET < size && (name[at] || !*name); at++) {
        add_bytes(buffer, name[at] ? name + at : "@", 1);
    }
    return size > NAME_OFFSET && *name;
}

static void log_address(enum event event, int socket, const struct sockaddr *address, size_t size) {
    if (!settings.log || !address || size <= NAME_OFFSET) return;
    BUFFER(text);
    if (address->sa_family == AF_UNIX) {
        BUFFER(name);
        ADD(&text, "unix:");
        if (!add_socket_name(&name, address, size) || !add_path(&text, AT_FDCWD, name.text)) ADD(&text, name.text);
    } else if (address->sa_family == AF_INET || address->sa_family == AF_INET6) {
        int type = 0;
        const uint8_t *port = (const uint8_t *)&((const struct sockaddr_in *)address)->sin_port;
        KERNEL(getsockopt, socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
        ADD(&text, type == SOCK_STREAM ? "tcp:" : "udp:");
        if (event == EVENT_BIND || is_this_host(address)) {
            add_number(&text, port[0] * 256UL + port[1]);
        } else {
            ADD(&text, "far");
        }
    }
    if (text.size) log_text(event, text.text);
}

void binds(struct call *call, const word *arguments) {
    int socket = (int)arguments[0];
    const struct sockaddr *address = pointer(arguments[1]);
    socklen_t size = (socklen_t)arguments[2];
    BUFFER(name);
    if (address && size > NAME_OFFSET && address->sa_family == AF_UNIX && add_socket_name(&name, address, size)) {
        creates(call, (struct place){AT_FDCWD, &(word){(word)name.text}});
    } else if (invoke(call)) { /* the kernel may have chosen the port or name */
        size = sizeof(struct sockaddr_storage);
        address = KERNEL(getsockname, socket, name.text, &size) == 0 ? (void *)name.text : NULL;
    }
    log_address(EVENT_BIND, socket, address, size);
}

void connects(struct call *call, int socket, word address, word size) {
    if (invoke(call) || call->error != EFAULT) log_address(EVENT_CONNECT, socket, pointer(address), (socklen_t)size);
}

void sends(struct call *call, const word *arguments, bool has_several) {
    if (!invoke(call) && (call->error == EFAULT || call->error == EBADF || call->error == ENOTSOCK)) return;
    const struct mmsghdr *messages = pointer(arguments[1]);
    for (unsigned at = 0; messages && at < (has_several ? (unsigned)arguments[2] : 1); at++) {
        log_address(EVENT_CONNECT, (int)arguments[0], messages[at].msg_hdr.msg_name, messages[at].msg_hdr.msg_namelen);
    }
}

static bool is_numeric(const char *name) {
    while (*name == '.' || (*name >= '0' && *name <= '9')) name++;
    return !*name || strchr(name, ':');
}

void looks_up_host(struct call *call, const char *name) {
    if (name && !is_numeric(name) && strcmp(name, "localhost") != 0) log_text(EVENT_CONNECT, "tcp:far");
    invoke(call);
}

void uses_queue(struct call *call, const char *name, int key) {
    BUFFER(text);
    ADD(&text, "ipc:", name);
    if (key) add_number(&text, (unsigned)key);
    if (name || key) log_text(EVENT_BIND, text.text); /* the key 0 is private */
    invoke(call);
}
