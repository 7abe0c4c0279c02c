/* The descriptors that a program gets besides its pipes. */
#include "agent.h"

/* Ours lie above any number that a program is to get. */
enum { FIRST_OWN = 300, APPENDS = 4 };

int out_of_the_way(int descriptor) {
    int moved = descriptor < 0 ? -1 : fcntl(descriptor, F_DUPFD_CLOEXEC, FIRST_OWN);
    if (moved < 0) return descriptor;
    close(descriptor);
    return moved;
}

int open_descriptors(Request *request, uint64_t count, Descriptors *all) {
    for (; all->count < count; all->count++) {
        if (all->count == MAX_DESCRIPTORS || !request->fields.size) return EMFILE;
        char *rest;
        struct descriptor *each = &all->each[all->count];
        each->number = (int)strtol(take_text(request), &rest, 10);
        int access = (int)strtol(rest, &rest, 10);
        off_t offset = (off_t)strtoll(rest, &rest, 10);
        if (*rest++ != ' ') return EPROTO;
        each->copied = *rest == '&' ? (int)strtol(rest + 1, NULL, 10) : -1;
        each->file = -1;
        if (each->copied >= 0) continue;
        each->file = out_of_the_way(open(rest, (access & O_ACCMODE) | (access & APPENDS ? O_APPEND : 0) | O_CLOEXEC));
        if (each->file < 0) return errno;
        lseek(each->file, offset, SEEK_SET);
    }
    return 0;
}

void install_descriptors(const Descriptors *all) {
    for (const struct descriptor *each = all->each; each < all->each + all->count; each++) {
        dup2(each->file < 0 ? each->copied : each->file, each->number);
    }
}

void put_offsets(Buffer *report, const Descriptors *all) {
    Buffer offsets = {0};
    for (const struct descriptor *each = all->each; each < all->each + all->count; each++) {
        put_number(&offsets, each->file < 0 ? 0 : (uint64_t)lseek(each->file, 0, SEEK_CUR));
    }
    put_bytes(report, offsets.data, offsets.size);
    free(offsets.data);
}

void close_descriptors(Descriptors *all) {
    while (all->count) close(all->each[--all->count].file);
}
