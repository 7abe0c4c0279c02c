/* A call of a wrapped function, and the things that it may do. table.c says which function does what.
 *
 * Each handler makes the call. It asks the journal before, and logs afterwards (files.c, walks.c and network.c). On a
 * device the paths are mapped first (device_calls.h).
 */
#ifndef DOIT_CROSS_CALLS_H
#define DOIT_CROSS_CALLS_H

#include "preload.h"

struct call {
    const char *name;
    function **real;
    bool returns_pointer;
    int error; /* errno as the program should see it */
    word arguments[7];
    word result;
    bool has_failed;
    struct buffer moved; /* holds the paths that moved_place() gave it */
};

/* A path among the arguments, and the folder that it starts from. Without a path, it is the descriptor's own file. */
struct place {
    int folder;
    word *argument;
};

static inline const char *path_of(struct place place) { return place.argument ? pointer(*place.argument) : NULL; }

/* Calls the real function, and returns whether it worked. */
bool invoke(struct call *call);

void looks(struct call *call, struct place place, enum event event);
void examines(struct call *call, struct place place, word status, size_t mode_offset);
void resolves(struct call *call, struct place place, word given_buffer);
void reads_link(struct call *call, struct place place, word given_buffer, size_t size);
void enters(struct call *call, struct place place);
void lists(struct call *call, struct place place);
void opens(struct call *call, struct place place, int flags);
void creates(struct call *call, struct place place);
void creates_temporary(struct call *call, struct place place);
void creates_symlink(struct call *call, struct place target, struct place place);
void links(struct call *call, struct place old, struct place new);
void moves(struct call *call, struct place old, struct place new, unsigned flags);
void removes(struct call *call, struct place place);
void alters(struct call *call, struct place place, enum event event, int flags);
void walks(struct call *call, struct place place);
void globs(struct call *call, struct place place);
void runs_command(struct call *call, struct place command);

void continues_walk(struct call *call);
void expands_words(struct call *call);
void opens_later(struct call *call, struct place place, int flags);
void uses_shared_memory(struct call *call, const char *prefix, int flags, bool is_removal);
void binds(struct call *call, const word *arguments);
void connects(struct call *call, int socket, word address, word size);
void sends(struct call *call, const word *arguments, bool has_several);
void looks_up_host(struct call *call, const char *name);
void uses_queue(struct call *call, const char *name, int key);
void notes_spawn_folder(struct call *call, bool changes_folder);
bool changes_folder(const void *spawn_actions);

/* Returns the path that dlopen should get. `caller` is an address in the code that calls it. */
const char *before_dlopen(const char *path, const void *caller);
const char *fetch_library(const char *path);

/* moved.c */
struct place moved_place(struct call *call, struct place place);
void creates_moved_temporary(struct call *call, struct place place);
const char *moved_library(const char *path);

#endif
