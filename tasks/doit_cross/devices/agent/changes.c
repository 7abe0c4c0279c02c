/* Watching sandboxes with inotify. The host knows which path each watch stands for, and reads the events. */
#include "agent.h"

#include <sys/inotify.h>

enum {
    MAX_INSTANCES = 64,
    CHANGES = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF
};

/* Each sandbox's descriptor. 0 is none, as that is our stdin. */
static int instances[MAX_INSTANCES];

int handle_watch(Request *request) {
    uint64_t number = take_number(request);
    if (number >= MAX_INSTANCES) return EMFILE;
    int *instance = &instances[number];
    if (!request->fields.size) {
        if (*instance > 0) close(*instance);
        *instance = 0;
        return 0;
    }
    if (*instance <= 0) *instance = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    while (request->fields.size) {
        int watch = inotify_add_watch(*instance, take_text(request), CHANGES);
        if (watch < 0) return errno;
        put_number(&request->reply, (uint64_t)watch);
    }
    return 0;
}

int handle_changes(Request *request) {
    static uint64_t events[CHUNK_SIZE / 8];
    uint64_t number = take_number(request);
    if (number >= MAX_INSTANCES || instances[number] <= 0) return EBADF;
    for (ssize_t count; (count = read(instances[number], events, sizeof events)) > 0;) {
        put_bytes(&request->reply, events, (size_t)count);
        if (request->reply.size >= CHUNK_SIZE) send_buffer(request->id, REPLY_PART, &request->reply);
    }
    return errno == EAGAIN ? 0 : errno;
}
