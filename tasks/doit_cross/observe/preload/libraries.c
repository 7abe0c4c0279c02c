/* Logs the libraries that the loader opens by itself, and the places where it looks for them in vain. */
#include "calls.h"

#include <link.h>

/* What a program or library says about where its libraries are. */
struct object {
    const char *path, *names, *rpath, *runpath;
    const ElfW(Dyn) * entries;
};

enum { SEARCHED = 1, LOADED }; /* kinds of key, apart from those of events */

static struct object program;

static struct object describe(const struct dl_phdr_info *library) {
    struct object object = {.path = library->dlpi_name};
    for (size_t at = 0; at < library->dlpi_phnum; at++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[at];
        if (segment->p_type == PT_DYNAMIC) object.entries = pointer((word)(library->dlpi_addr + segment->p_vaddr));
    }
    object.names = dynamic_table(object.entries, library->dlpi_addr, DT_STRTAB);
    for (const ElfW(Dyn) *entry = object.entries; entry && object.names && entry->d_tag; entry++) {
        if (entry->d_tag == DT_RPATH) object.rpath = object.names + entry->d_un.d_val;
        if (entry->d_tag == DT_RUNPATH) object.runpath = object.names + entry->d_un.d_val;
    }
    return object;
}

/* Adds the start of a text, with the object's folder in place of $ORIGIN. */
static void add_expanded(struct buffer *buffer, const struct object *object, const char *text, size_t length) {
    size_t skipped = starts_with(text, "$ORIGIN") ? 7 : starts_with(text, "${ORIGIN}") ? 9 : 0;
    const char *path = object->entries == program.entries ? settings.program : object->path;
    if (skipped) add_bytes(buffer, path, (size_t)(base_name(path) - path));
    if (skipped && buffer->size) cut(buffer, buffer->size - 1);
    add_bytes(buffer, text + skipped, length - skipped);
}

/* Logs the folders of a list that lack a library, up to the first that has it. Returns whether one does. */
static bool search_list(const struct object *object, const char *folders, const char *name) {
    for (const char *folder = folders && *folders ? folders : NULL; folder;) {
        size_t length = strcspn(folder, ":");
        BUFFER(path);
        add_expanded(&path, object, folder, length);
        ADD(&path, length ? "/" : "", name);
        bool exists = mode_of(AT_FDCWD, path.text, 0);
        bool is_builders = settings.moved[MOVED_WAY] && below(path.text, settings.moved[MOVED_THERE]);
        if (exists || !is_builders) log_path(exists ? EVENT_CODE : EVENT_MISSING, AT_FDCWD, path.text);
        if (exists) return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

static void search(const struct object *object, const char *name) {
    if (!object->runpath && search_list(object, object->rpath, name)) return;
    if (!object->runpath && !program.runpath && search_list(&program, program.rpath, name)) return;
    if (search_list(&program, settings.library_path, name)) return;
    search_list(object, object->runpath, name);
}

static bool is_first_time(uintptr_t kind, const char *name) {
    uint64_t key = hash_text(HASH_START + kind, name);
    if (is_remembered(key)) return false;
    remember(key);
    return true;
}

static int log_library(struct dl_phdr_info *library, size_t size, void *is_first) {
    (void)size;
#ifndef __BIONIC__ /* it counts its loads only since Android 11 */
    static unsigned long long loads_logged;
    if (*(bool *)is_first && library->dlpi_adds == loads_logged && program.entries) return 1;
    loads_logged = library->dlpi_adds;
#endif
    if (!library->dlpi_name) return 0;
    struct object object = describe(library);
    if (*(bool *)is_first) program = object;
    *(bool *)is_first = false;
    if (strcmp(object.path, settings.library) == 0) return 0;
    if (!is_first_time(LOADED + library->dlpi_addr, object.path)) return 0;
    if (strchr(object.path, '/')) log_path(EVENT_CODE, AT_FDCWD, object.path);
    for (const ElfW(Dyn) *entry = object.entries; entry && object.names && entry->d_tag; entry++) {
        const char *name = entry->d_tag == DT_NEEDED ? object.names + entry->d_un.d_val : "/";
        if (!strchr(name, '/') && is_first_time(SEARCHED, name)) search(&object, name);
    }
    return 0;
}

__attribute__((constructor, destructor)) void log_libraries(void) {
    int saved_errno = errno;
    start();
    if (settings.log) dl_iterate_phdr(log_library, &(bool){true});
    errno = saved_errno;
}

#ifdef __GLIBC__
/* Our dlopen never regains control. But the start-up code of every library calls this, if it is defined. */
EXPORT void __gmon_start__(void) { log_libraries(); }
#endif

struct caller {
    uintptr_t address;
    struct object object;
};

static int find_caller(struct dl_phdr_info *library, size_t size, void *data) {
    struct caller *caller = data;
    (void)size;
    for (size_t at = 0; at < library->dlpi_phnum; at++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[at];
        if (segment->p_type == PT_LOAD && caller->address - library->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            caller->object = describe(library);
            return 1;
        }
    }
    return 0;
}

/* The search is logged beforehand, since the load may fail. */
const char *before_dlopen(const char *path, const void *caller_address) {
    log_libraries();
    if (!path || !*path) return path;
    int saved_errno = errno;
#ifdef ON_DEVICE
    if (*path != '$') path = fetch_library(path);
#else
    path = moved_library(path);
#endif
    struct caller caller = {(uintptr_t)caller_address, program};
    if (settings.log) dl_iterate_phdr(find_caller, &caller);
    if (strchr(path, '/')) {
        BUFFER(expanded);
        add_expanded(&expanded, &caller.object, path, strlen(path));
#ifdef ON_DEVICE
        if (*path == '$') fetch_library(expanded.text);
#endif
        log_path(mode_of(AT_FDCWD, expanded.text, 0) ? EVENT_CODE : EVENT_MISSING, AT_FDCWD, expanded.text);
    } else if (settings.log) {
        search(&caller.object, path);
    }
    errno = saved_errno;
    return path;
}
