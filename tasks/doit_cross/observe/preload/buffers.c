/* Buffers for building texts. They come from a pool, since the caller's stack may be small and malloc is not safe. */
#include "preload.h"

#include <pthread.h>
#include <sys/mman.h>

enum { SLOTS = 48, SLOTS_NOT_FOR_EXEC = 16, SLOT_SIZE = 1 << 15, FREE = 0, TAKEN = 1 };

static _Alignas(16) char pool[SLOTS][SLOT_SIZE];
/* A slot that outlives exec is marked with its thread and process. */
static word holders[SLOTS];
static long processes[SLOTS];

static bool replace_holder(int slot, word old, word new) {
    return __atomic_compare_exchange_n(&holders[slot], &old, new, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

struct buffer try_buffer(size_t room, bool outlives_exec) {
    word holder = outlives_exec ? (word)pthread_self() : TAKEN;
    long process = outlives_exec ? KERNEL(getpid) : 0;
    for (int slot = outlives_exec ? SLOTS_NOT_FOR_EXEC : 0; slot < SLOTS && room < SLOT_SIZE; slot++) {
        /* A thread waits for the child of its vfork, so an earlier child is done with the slot. Its parent is not:
         * bionic's posix_spawn calls our execve in such a child. */
        bool is_abandoned = outlives_exec && holders[slot] == holder && processes[slot] != process &&
                            processes[slot] != KERNEL(getppid);
        if (is_abandoned || replace_holder(slot, FREE, holder)) {
            processes[slot] = process;
            pool[slot][0] = '\0';
            return (struct buffer){pool[slot], 0, SLOT_SIZE};
        }
    }
    room = room < SLOT_SIZE ? SLOT_SIZE : room + 1;
    return (struct buffer){map_memory(room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1), 0, room};
}

struct buffer take_buffer(size_t room, bool outlives_exec) {
    struct buffer buffer = try_buffer(room, outlives_exec);
    if (!buffer.text) __builtin_trap(); /* going on would hide what the program does */
    return buffer;
}

void release_buffer(struct buffer *buffer) {
    uintptr_t slot = ((uintptr_t)buffer->text - (uintptr_t)pool) / SLOT_SIZE;
    if (slot < SLOTS) {
        __atomic_store_n(&holders[slot], FREE, __ATOMIC_RELEASE);
    } else {
        KERNEL(munmap, buffer->text, buffer->room);
    }
}

void *map_memory(size_t size, int protection, int flags, int file) {
#ifdef SYS_mmap2
    long address = KERNEL(mmap2, NULL, size, protection, flags, file, 0L);
#else
    long address = KERNEL(mmap, NULL, size, (long)protection, (long)flags, (long)file, 0L);
#endif
    return address == -1 ? NULL : pointer(address);
}

void cut(struct buffer *buffer, size_t size) {
    buffer->size = size;
    buffer->text[size] = '\0';
}

void add_bytes(struct buffer *buffer, const void *bytes, size_t size) {
    size_t left = buffer->room - 1 - buffer->size;
    size = size < left ? size : left;
    memcpy(buffer->text + buffer->size, bytes, size);
    cut(buffer, buffer->size + size);
}

void add_texts(struct buffer *buffer, const char *const *texts) {
    for (; *texts; texts++) add_bytes(buffer, *texts, strlen(*texts));
}

void add_number(struct buffer *buffer, unsigned long number) {
    char digits[24], *first = digits + sizeof digits;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    add_bytes(buffer, first, (size_t)(digits + sizeof digits - first));
}

char *end_text(struct buffer *buffer, size_t start) {
    add_bytes(buffer, "", 1);
    return buffer->text + start;
}
