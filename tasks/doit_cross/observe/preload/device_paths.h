/* On a phone or board, the library leads this host's paths into the sandbox, and has the host send a file or a variable
 * when the program first asks for it. executor/mirror/ is the host's half. The sandbox has each host path below `host`.
 *
 * DOIT_CROSS_PATHS holds the lines of `enum paths_line`. DOIT_CROSS_AGENT holds the agent's socket, and the id under
 * which it runs the program. DOIT_CROSS_OFFERS holds the hash of each variable's name that the host has, with a comma on
 * either side. With DOIT_CROSS_LEAK_PROBE, the program only tries a leak check, and ends.
 */
#ifndef DOIT_CROSS_DEVICE_PATHS_H
#define DOIT_CROSS_DEVICE_PATHS_H

#include "preload.h"

enum paths_line {
    PATHS_SANDBOX,
    PATHS_IS_MASKED, /* "1" if the program should not see that it is in a sandbox */
    PATHS_BLOBS,     /* a large file may be a link into this folder */
    PATHS_LOADER,
    PATHS_LIBRARY, /* this library, for the programs of that loader */
    PATHS_OTHER_LOADER,
    PATHS_OTHER_LIBRARY,
    PATHS_PAIRS /* a host folder and its place in the sandbox, many times */
};

/* What the program is about to do. A question is this letter, a text, a NUL and a second text. */
enum use {
    USE_LOOK = 'P', /* a placeholder will do, which has the file's size, mode and mtime but not its content */
    USE_READ = 'R',
    USE_CHANGE = 'F',
    USE_LIST = 'L',
    USE_TREE = 'T',
    USE_MOVE = 'M', /* needs all the content below a folder */
    USE_GLOB = 'G',
    USE_LIBRARY = 'D', /* load a library by its bare name */
    USE_COMMAND = 'C',
    USE_VARIABLE = 'V',
};

static inline const char *sandbox(void) { return settings.paths[PATHS_OTHER_LIBRARY] ? *settings.paths : NULL; }

/* Sends a question to the host through the agent. Returns the answer, which is added to the buffer, or NULL. */
const char *ask_host(enum use use, const char *first, const char *second, size_t size, struct buffer *answers);
/* Returns the path to use instead, which it may have added to the buffer. */
const char *map_path(enum use use, int folder, const char *path, struct buffer *buffer);
/* Adds the host's path for one in the sandbox, and returns whether the program should see that instead. */
bool unmap_path(const char *path, struct buffer *buffer);
/* What follows the sandbox in a link's text that we have mapped, so that it reads back as it was written. */
#define MAPPED_LINK "/."

/* device_programs.c */
void prepare_for_shell(void);

#endif
