/* Asks one question over a socket that is open only meanwhile. */
#include "preload.h"

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#define RETRIED(result, call) \
    do (result) = (call);     \
    while ((result) < 0 && errno == EINTR)

long exchange(int type, const char *name, const struct buffer *question, char *answer, size_t room) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    if (length > sizeof address.sun_path) return -ENAMETOOLONG;
    int channel = (int)KERNEL(socket, AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (channel < 0) return -errno;
    /* The answer to a datagram needs an address to go to. */
    long result = type == SOCK_DGRAM ? KERNEL(bind, channel, &address, sizeof address.sun_family) : 0;
    memcpy(address.sun_path, name, length);
    if (*name == '@') address.sun_path[0] = '\0';
    length += offsetof(struct sockaddr_un, sun_path);
    if (result >= 0) RETRIED(result, KERNEL(connect, channel, &address, length));
    if (result >= 0) RETRIED(result, KERNEL(sendto, channel, question->text, question->size, MSG_NOSIGNAL, NULL, 0L));
    if (result >= 0) RETRIED(result, KERNEL(recvfrom, channel, answer, room, 0, NULL, NULL));
    result = result < 0 ? -errno : result;
    KERNEL(close, channel);
    return result;
}
