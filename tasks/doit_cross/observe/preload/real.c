/* Finds the functions that our wrappers stand before. */
#include "preload.h"

#include <dlfcn.h>
#include <link.h>

uint32_t gnu_hash(const char *name) {
    uint32_t hash = 5381;
    for (; *name; name++) hash = hash * 33 + (unsigned char)*name;
    return hash;
}

const void *dynamic_table(const void *entries, uintptr_t base, long tag) {
    for (const ElfW(Dyn) *entry = entries; entry && entry->d_tag; entry++) {
        uintptr_t address = entry->d_un.d_ptr; /* only some loaders relocate it */
        if (entry->d_tag == tag) return pointer((word)(address < base ? address + base : address));
    }
    return NULL;
}

#ifdef __GLIBC__
/* glibc's dlsym will not do. Before 2.36 it gives a function's oldest version, and it never gives one that is kept only
 * for old programs, such as __xstat. It also takes a lock, may allocate, and clears the message of dlerror. */

enum { OLD_VERSION = 0x8000 };

static const void *table_of(const struct link_map *library, long tag) {
    return dynamic_table(library->l_ld, library->l_addr, tag);
}

static void *find_in(const struct link_map *library, const char *name) {
    const uint32_t *header = table_of(library, DT_GNU_HASH);
    if (!header) return dlsym(RTLD_NEXT, name);
    const ElfW(Sym) *symbols = table_of(library, DT_SYMTAB), *found = NULL;
    const ElfW(Half) *versions = table_of(library, DT_VERSYM);
    const char *names = table_of(library, DT_STRTAB);
    const uint32_t *buckets = header + 4 + header[2] * (sizeof(word) / 4), *chain = buckets + header[0];
    for (uint32_t at = buckets[gnu_hash(name) % header[0]]; at; at = chain[at - header[1]] & 1 ? 0 : at + 1) {
        bool matches = symbols[at].st_shndx != SHN_UNDEF && strcmp(names + symbols[at].st_name, name) == 0;
        if (matches && !(found && versions && versions[at] & OLD_VERSION)) found = &symbols[at];
    }
    if (found && ELF32_ST_TYPE(found->st_info) == STT_GNU_IFUNC) return dlsym(RTLD_NEXT, name);
    return found ? pointer((word)(library->l_addr + found->st_value)) : NULL;
}

static void *find_next(const char *name) {
    bool is_after_us = false;
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
        void *found = is_after_us ? find_in(library, name) : NULL;
        if (found) return found;
        is_after_us |= library->l_ld == _DYNAMIC;
    }
    return is_after_us ? NULL : dlsym(RTLD_NEXT, name);
}
#else
static void *find_next(const char *name) { return dlsym(RTLD_NEXT, name); }
#endif

function *next_function(function **known, const char *name) {
    if (!*known) *known = (function *)find_next(name);
    return *known;
}

system_call *real_syscall(void) {
    static function *real;
    return (system_call *)(void *)next_function(&real, "syscall");
}
