/* Remembers what this process has logged or asked already. Losing an entry only costs a repeat. */
#include "preload.h"

enum { ROWS = 1024, COLUMNS = 4 };

static uint64_t keys[ROWS][COLUMNS];
static unsigned generation, turn;

uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++) hash = hash_byte(hash, *text);
    return hash;
}

uint64_t key_of(unsigned kind, const char *text) {
    uint64_t seed = ((uint64_t)generation << 32 | kind) * 0x9e3779b97f4a7c15;
    return hash_text(HASH_START ^ seed ^ seed >> 32, text);
}

static uint64_t *row_of(uint64_t key) { return keys[(key ^ key >> 32) % ROWS]; }

bool is_remembered(uint64_t key) {
    const uint64_t *row = row_of(key);
    return row[0] == key || row[1] == key || row[2] == key || row[3] == key;
}

void remember(uint64_t key) { row_of(key)[turn++ % COLUMNS] = key; }

void forget_all(void) { __atomic_add_fetch(&generation, 1, __ATOMIC_RELAXED); }
