/* On a device, table.c calls these in place of the handlers of calls.h. Each maps the paths, and then calls its namesake. */
#ifndef DOIT_CROSS_DEVICE_CALLS_H
#define DOIT_CROSS_DEVICE_CALLS_H

#include "calls.h"

__typeof__(looks) device_looks;
__typeof__(examines) device_examines;
__typeof__(resolves) device_resolves;
__typeof__(reads_link) device_reads_link;
__typeof__(enters) device_enters, device_lists, device_creates, device_creates_temporary, device_removes;
__typeof__(opens) device_opens;
__typeof__(links) device_links, device_creates_symlink;
__typeof__(moves) device_moves;
__typeof__(alters) device_alters;

void with_mapped_address(struct call *call, bool is_bind);
void starts_walk(struct call *call);
void names_working_folder(struct call *call, word given_buffer, size_t size);
void opens_temporary(struct call *call);

/* device_variables.c */
void gets_variable(struct call *call);
void sets_variable(struct call *call, bool overwrites);

#endif
