/* Programs that run one after another, with no round trip to the host in between.
 *
 * The turn passes on when a program has exited with 0 and is gone. After any other end, the host first reads the
 * device's logs, and then says so.
 */
#include "agent.h"

enum { MOST_WAITING = 8 };

static struct {
    uint32_t id;
    Buffer fields;
} waiting[MOST_WAITING];
static size_t count;
static uint32_t has_turn;

int handle_queue(Request *request) {
    if (count == MOST_WAITING) return EAGAIN;
    waiting[count].id = request->id;
    waiting[count].fields = (Buffer){0};
    append(&waiting[count++].fields, request->fields.data, request->fields.size);
    return NO_REPLY;
}

static Buffer take(size_t at) {
    Buffer fields = waiting[at].fields;
    memmove(waiting + at, waiting + at + 1, (--count - at) * sizeof *waiting);
    return fields;
}

void end_turn(uint32_t id) {
    if (id == has_turn) has_turn = 0;
}

int handle_dequeue(Request *request) {
    uint32_t id = (uint32_t)take_number(request);
    end_turn(id);
    for (size_t at = 0; at < count; at++) {
        if (waiting[at].id != id) continue;
        free(take(at).data);
        send_frame(id, REPLY_DONE, NULL, 0);
    }
    return NO_REPLY;
}

void start_next(void (*answer)(uint8_t kind, Request *request)) {
    if (has_turn || !count) return;
    has_turn = waiting[0].id;
    Buffer fields = take(0);
    send_frame(has_turn, REPLY_STARTED, NULL, 0);
    answer(REQUEST_RUN, &(Request){.id = has_turn, .fields = {fields.data, fields.size}, .subject = agent_folder});
    free(fields.data);
}
