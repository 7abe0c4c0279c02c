/* On a phone or board, the library leads this host's paths into the sandbox, and has the host send a file when the
 * program first looks for it. shared_files.py is the host's half.
 *
 * DOIT_CROSS_PATHS holds, on a line each: the sandbox; "1" if the program should not see that it is in one; then pairs
 * of a host folder and its place in the sandbox. DOIT_CROSS_AGENT holds the agent's socket, and the id under which it
 * runs the program. With DOIT_CROSS_LEAK_PROBE, the program only tries a leak check, and ends.
 */
#ifndef DOIT_CROSS_DEVICE_PATHS_H
#define DOIT_CROSS_DEVICE_PATHS_H

#include "preload.h"

/* What the program is about to do. In a question it is lower case if the program used the host's own path. */
enum use {
    USE_FILE = 'F',
    USE_REPLACE = 'W', /* create it, or drop its content */
    USE_LIST = 'L',
    USE_TREE = 'T',
    USE_GLOB = 'G',
    USE_LIBRARY = 'D', /* load a library by its bare name */
    USE_COMMAND = 'C', /* hand this text to a program that cannot ask for files */
};

static inline const char *sandbox(void) { return settings.paths[1] ? settings.paths[0] : NULL; }

/* These return the text to use instead, which they may have added to the buffer. */
const char *map_path(enum use use, int folder, const char *path, struct buffer *buffer);
const char *map_command(const char *command, struct buffer *buffer);
void fetch_library(const char *name);
/* Adds the host's path for one in the sandbox, and returns whether the program should see that instead. */
bool unmap_path(const char *path, struct buffer *buffer);

#endif
