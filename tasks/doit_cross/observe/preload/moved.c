/* Leads the paths of the checkout in which a test archive was built to this one, as a link there would.
 *
 * DOIT_CROSS_MOVED holds the lines of `enum moved_line`. On a device, the pairs of device_paths.h do this.
 */
#include "calls.h"

#ifndef ON_DEVICE
/* Some programs, such as `mkdir -p`, go down a path one folder at a time. So a folder above the builder's checkout that
 * this host lacks is led into MOVED_WAY, which has them all. */
static bool add_moved(struct buffer *buffer, int folder, const char *path) {
    const char *const *lines = settings.moved;
    if (!lines[MOVED_WAY] || !path || (!mode_of(folder, path, 0) && errno == EFAULT)) return false;
    BUFFER(absolute);
    if (!*path || strlen(path) >= PATH_MAX || !add_path(&absolute, folder, path)) return false;
    const char *on_way = below(absolute.text, lines[MOVED_WAY]), *plain = on_way ? on_way : absolute.text;
    const char *rest = below(plain, lines[MOVED_THERE]);
    if (rest) {
        ADD(buffer, lines[MOVED_HERE], rest);
    } else if (!on_way && below(lines[MOVED_THERE], plain) && !mode_of(AT_FDCWD, plain, 0)) {
        ADD(buffer, lines[MOVED_WAY], plain);
    } else {
        return false;
    }
    return true;
}

const char *moved_path(struct buffer *buffer, int folder, const char *path) {
    size_t begin = buffer->size;
    int saved_errno = errno;
    bool is_moved = add_moved(buffer, folder, path);
    errno = saved_errno;
    return is_moved ? end_text(buffer, begin) : path;
}

struct place moved_place(struct call *call, struct place place) {
    if (!settings.moved[MOVED_WAY]) return place;
    if (!call->moved.text) call->moved = take_buffer(0, false);
    *place.argument = (word)moved_path(&call->moved, place.folder, path_of(place));
    return place;
}

/* The C library fills in the end of the template, which must reach the caller's copy too. */
void creates_moved_temporary(struct call *call, struct place place) {
    char *own = pointer(*place.argument);
    creates_temporary(call, moved_place(call, place));
    if (path_of(place) == own) return;
    memcpy((char *)base_name(own), base_name(path_of(place)), strlen(base_name(own)));
    if (call->result == *place.argument) call->result = (word)own;
}

/* Our dlopen may never regain control, and so could not release a buffer. */
const char *moved_library(const char *path) {
    static char texts[4][2 * PATH_MAX];
    static unsigned turn;
    struct buffer buffer = {texts[__atomic_fetch_add(&turn, 1, __ATOMIC_RELAXED) % 4], 0, sizeof *texts};
    return *path == '/' ? moved_path(&buffer, AT_FDCWD, path) : path;
}
#endif
