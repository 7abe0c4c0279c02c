/* What the agent's source files share. Include it before any other header.
 *
 * The agent has one thread. It uses only what bionic has at API level 24, and so also builds with glibc and musl.
 */
#ifndef AGENT_H
#define AGENT_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#undef _FILE_OFFSET_BITS
#if !defined(__ANDROID_API__) || __ANDROID_API__ >= 24
#define _FILE_OFFSET_BITS 64
#endif

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include "protocol.h"

/* wire.c: the fields of a frame. */

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

/* A growing array of bytes. All zeros is an empty one. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Buffer;

/* A request being carried out. Its fields have been checked against its format before any is taken. */
typedef struct {
    uint32_t id;
    Bytes fields;
    Buffer reply;
    const char *subject; /* the path that an error is about */
} Request;

/* A handler returns 0, an errno, or NO_REPLY if it needs none or sends it later. */
enum { NO_REPLY = -1 };
typedef int Handler(Request *request);

void *allocate(void *old, size_t size);
uint64_t read_integer(const uint8_t *data, size_t size);
bool matches_format(Bytes fields, const char *once, const char *repeated);
uint64_t take_number(Request *request);
Bytes take_bytes(Request *request);
const char *take_text(Request *request);
void append(Buffer *buffer, const void *data, size_t size);
void append_integer(Buffer *buffer, uint64_t value, size_t size);
void put_number(Buffer *buffer, uint64_t value);
void put_bytes(Buffer *buffer, const void *data, size_t size);
void put_text(Buffer *buffer, const char *text);

/* stream.c: the connection to the host. */

enum { TICK_MS = 100 };

uint64_t now_us(void);
void open_stream(void (*on_busy)(void), void (*on_stall)(void));
bool receive_frame(uint8_t *kind, uint32_t *id, Bytes *body);
void send_frame(uint32_t id, enum ReplyKind kind, const void *data, size_t size);
void send_buffer(uint32_t id, enum ReplyKind kind, Buffer *buffer);
void flush_stream(void);
void keep_alive(void);
void forget_stream(void);
uint64_t silent_us(void);

/* lease.c: the agent's folder, and the lease on it. */

extern const char *agent_folder;

int make_folders(const char *path);
bool lease_is_intact(void);
void forget_lease(void);
void exit_if_lease_expired(void);
void put_health(Buffer *buffer);
Handler handle_ping, handle_lease, handle_release;

/* md5.c */

enum { MD5_SIZE = 16 };

/* The state of an MD5 computation. It guards against accidents, not against attack. */
typedef struct {
    uint32_t state[4];
    uint64_t size;
    uint8_t block[64];
} Md5;

void md5_begin(Md5 *md5);
void md5_add(Md5 *md5, const uint8_t *data, size_t size);
void md5_end(Md5 *md5, uint8_t digest[MD5_SIZE]);

/* inflate.c */

bool inflate_raw(Bytes input, uint8_t *output, size_t capacity, size_t *size);

/* tree.c: listing, making and removing folders. */

int put_status_of(Buffer *buffer, const char *path);
int remove_tree(int parent, const char *name);
Handler handle_stat, handle_examine, handle_list, handle_read_link, handle_remove, handle_mkdir;

/* changes.c: watching sandboxes. */

Handler handle_watch, handle_changes;

/* files.c: the contents of files. */

Handler handle_hash, handle_read, handle_place;
Handler handle_begin, handle_insert, handle_inflate, handle_copy, handle_xor, handle_commit;

/* process.c: running programs. */

enum { MAX_PROCESSES = 256, MAX_WATCHED = 3 * MAX_PROCESSES + 2 };

size_t watch_processes(struct pollfd *watched, int *timeout_ms);
void tend_processes(void);
bool is_awaited(uint32_t id);
Handler handle_run, handle_stdin, handle_consumed, handle_kill, handle_signal;

/* queue.c: running them in turn. */

void start_next(void (*answer)(uint8_t kind, Request *request));
void end_turn(uint32_t id);
Handler handle_queue, handle_dequeue;

/* descriptors.c: their other descriptors. */

enum { MAX_DESCRIPTORS = 32 };

typedef struct {
    size_t count;
    struct descriptor {
        int number, file, copied; /* without a file, it is a copy of another of the program's */
    } each[MAX_DESCRIPTORS];
} Descriptors;

int out_of_the_way(int descriptor);
int open_descriptors(Request *request, uint64_t count, Descriptors *all);
void install_descriptors(const Descriptors *all);
void put_offsets(Buffer *report, const Descriptors *all);
void close_descriptors(Descriptors *all);

/* tracer.c: the stacks of a program that cannot load our library. */

void start_tracer(char **environment);

/* strays.c: their daemons. */

void mark_process(pid_t agent, size_t slot);
/* Return whether any was alive. */
bool signal_strays(pid_t agent, size_t first_slot, size_t slots, int number);

/* environment.c: their environment variables. */

char **copy_environment(size_t more);
void change_variable(char **environment, const char *change);
const char *find_variable(char **environment, const char *name);

/* questions.c: programs' questions to the host. */

enum { ASKING_VARIABLES = 2 };

bool open_questions(void);
struct pollfd watch_questions(void);
void prepare_to_ask(char **environment, uint32_t id, const char *cwd, const char *program);
void preload_under_translator(char **environment, const char *cwd, const char *program);

/* starter.c: starting a program on behalf of a tool, such as a debug server. */

int start_waiting_command(void);
int relay_to_waiting_command(void);
void pass_questions(bool (*may_ask)(uint32_t id));
Handler handle_answer;

/* guard.c: ending those programs when the agent ends. */

volatile pid_t *guarded_groups(void);

/* describe.c */

Handler handle_describe;

#endif
