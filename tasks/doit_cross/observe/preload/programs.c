/* Tells from what a program's file holds whether this library can enter it. The file may be of either word size, and
 * may be damaged. */
#include "exec.h"

#include <elf.h>
#include <sys/mman.h>

#ifndef SHT_GNU_HASH /* older NDKs lack it */
#define SHT_GNU_HASH 0x6ffffff6
#endif

enum { PAGE = 4096, MAX_INTERPRETERS = 4, LOADER_SIZE = 256 };

struct elf {
    int file;
    bool is_64;
    uint16_t machine;
    uint32_t hash_table, import_names; /* offsets, or 0 */
    bool is_go;
};

#define SIZE(type) (elf->is_64 ? sizeof(Elf64_##type) : sizeof(Elf32_##type))
#define FIELD(type, bytes, name) \
    (size_t)(elf->is_64 ? ((const Elf64_##type *)(bytes))->name : ((const Elf32_##type *)(bytes))->name)

static size_t read_at(int file, size_t offset, void *bytes, size_t size) {
    long done = KERNEL(lseek, file, offset, SEEK_SET) < 0 ? -1 : KERNEL(read, file, bytes, size);
    return done < 0 ? 0 : (size_t)done;
}

static void load(struct buffer *buffer, int file, size_t offset, size_t size) {
    cut(buffer, read_at(file, offset, buffer->text, size < buffer->room ? size : buffer->room - 1));
}

static bool has_name(const struct buffer *names, const char *name) {
    for (size_t at = 0; at < names->size; at += strlen(names->text + at) + 1) {
        if (strcmp(names->text + at, name) == 0) return true;
    }
    return false;
}

static void read_sections(struct elf *elf, const Elf64_Ehdr *header) {
    BUFFER(table);
    BUFFER(names);
    load(&table, elf->file, FIELD(Ehdr, header, e_shoff), FIELD(Ehdr, header, e_shnum) * SIZE(Shdr));
    for (size_t at = 0; (at + 1) * SIZE(Shdr) <= table.size; at++) {
        const char *section = table.text + at * SIZE(Shdr);
        size_t type = FIELD(Shdr, section, sh_type), offset = FIELD(Shdr, section, sh_offset);
        if (type == SHT_GNU_HASH) elf->hash_table = (uint32_t)offset;
        if (type == SHT_STRTAB && FIELD(Shdr, section, sh_flags) & SHF_ALLOC) elf->import_names = (uint32_t)offset;
        if (at == FIELD(Ehdr, header, e_shstrndx)) load(&names, elf->file, offset, FIELD(Shdr, section, sh_size));
    }
    elf->is_go = has_name(&names, ".go.buildinfo") || has_name(&names, ".note.go.buildid");
}

/* Returns whether the file is a program. Its loader's name is empty if it is static. */
static bool read_elf(struct elf *elf, struct buffer *loader) {
    Elf64_Ehdr header;
    if (read_at(elf->file, 0, &header, sizeof header) < sizeof header) return false;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
    elf->is_64 = header.e_ident[EI_CLASS] == ELFCLASS64;
    elf->machine = header.e_machine;
    BUFFER(table);
    load(&table, elf->file, FIELD(Ehdr, &header, e_phoff), FIELD(Ehdr, &header, e_phnum) * SIZE(Phdr));
    for (size_t at = 0; at + SIZE(Phdr) <= table.size; at += SIZE(Phdr)) {
        if (FIELD(Phdr, table.text + at, p_type) != PT_INTERP) continue;
        load(loader, elf->file, FIELD(Phdr, table.text + at, p_offset), LOADER_SIZE);
    }
    read_sections(elf, &header);
    return table.size && (header.e_type == ET_EXEC || header.e_type == ET_DYN);
}

unsigned read_loader(int file, struct buffer *loader) {
    struct elf elf = {.file = file};
    return read_elf(&elf, loader) ? elf.machine : 0;
}

const char *read_interpreter(int file, struct buffer *line) {
    load(line, file, 0, LOADER_SIZE);
    if (!starts_with(line->text, "#!")) return NULL;
    char *interpreter = line->text + 2;
    while (*interpreter == ' ' || *interpreter == '\t') interpreter++;
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return interpreter;
}

#ifndef ON_DEVICE
/* Returns whether the program exports a name with this one's hash. */
static bool exports(const struct elf *elf, const char *name) {
    uint32_t header[4], hash = gnu_hash(name), first = 0, chain[32];
    if (!elf->hash_table || read_at(elf->file, elf->hash_table, header, 16) < 16 || !header[0]) return false;
    size_t buckets = elf->hash_table + sizeof header + header[2] * SIZE(Addr);
    read_at(elf->file, buckets + sizeof first * (hash % header[0]), &first, sizeof first);
    size_t offset = buckets + sizeof first * (header[0] + first - header[1]);
    size_t length = first ? read_at(elf->file, offset, chain, sizeof chain) / sizeof *chain : 0;
    for (size_t at = 0; at < length; at++) {
        if ((chain[at] | 1) == (hash | 1)) return true;
        if (chain[at] & 1) break;
    }
    return false;
}

static bool holds(const struct elf *elf, const char *text) {
    long size = KERNEL(lseek, elf->file, 0L, SEEK_END);
    void *bytes = size > 0 ? map_memory((size_t)size, PROT_READ, MAP_PRIVATE, elf->file) : NULL;
    bool is_found = !bytes || memmem(bytes, (size_t)size, text, strlen(text));
    if (bytes) KERNEL(munmap, bytes, size);
    return is_found;
}

/* rustix makes system calls without the C library. Only a program with these imports of Rust's is worth searching. */
static bool uses_rustix(const struct elf *elf) {
    BUFFER(names);
    if (elf->import_names) load(&names, elf->file, elf->import_names, 2 * (size_t)PAGE);
    return has_name(&names, "__xpg_strerror_r") && has_name(&names, "pthread_getattr_np") && holds(elf, "rustix");
}

/* The library is built for the loader of the host's shell. This path is never in qemu's sysroot. */
static const struct host {
    uint16_t machine;
    char loader[LOADER_SIZE + 1];
} *find_host(void) {
    static struct host host;
    if (__atomic_load_n(&host.machine, __ATOMIC_ACQUIRE)) return &host;
    struct elf shell = {.file = open_to_read("/proc/self/root/bin/sh")};
    if (shell.file < 0) shell.file = open_to_read("/bin/sh");
    read_elf(&shell, &(struct buffer){host.loader, 0, sizeof host.loader});
    KERNEL(close, shell.file);
    __atomic_store_n(&host.machine, shell.machine, __ATOMIC_RELEASE);
    return &host;
}

static bool is_for_target(const struct elf *elf) {
    const char *folder = settings.launcher[LAUNCHER_FOLDER];
    BUFFER(text);
    add_number(&text, elf->machine);
    if (strcmp(text.text, settings.launcher[LAUNCHER_MACHINE]) != 0) return false;
    cut(&text, 0);
    return strcmp(folder, "/") == 0 || (add_path(&text, elf->file, "") && starts_with(text.text, folder));
}

bool is_target_program(const char *path) {
    if (!settings.launcher[LAUNCHER_FOLDER] || !S_ISREG(mode_of(AT_FDCWD, path, 0))) return false;
    struct elf elf = {.file = open_to_read(path)};
    BUFFER(loader);
    bool is_target = elf.file >= 0 && read_elf(&elf, &loader) && is_for_target(&elf);
    KERNEL(close, elf.file);
    return is_target;
}

static struct program classify_elf(int file, const char *path, bool may_launch, bool has_target_argument) {
    struct program program = {CAN_ENTER, false, false, false};
    struct elf elf = {.file = file};
    BUFFER(loader);
    if (!read_elf(&elf, &loader)) return program; /* the real call reports the error */
    program.has_print_hook = loader.size && exports(&elf, "__sanitizer_on_print");
    program.has_asan_options = loader.size && exports(&elf, "__asan_default_options");
    bool is_qemu = starts_with(base_name(path), "qemu-") || (has_target_argument && holds(&elf, "QEMU_LD_PREFIX"));
    if (may_launch && (is_qemu || is_for_target(&elf))) {
        program.kind = NEEDS_LAUNCHER;
        program.rejects_library = true;
        return program;
    }
    const struct host *host = find_host();
    bool is_foreign = elf.machine != host->machine;
    bool has_other_loader = loader.size && strcmp(loader.text, host->loader) != 0;
    if (has_other_loader && !is_foreign && !log_existence(AT_FDCWD, loader.text, 0)) return program;
    bool is_loader = !loader.size && exports(&elf, "__tls_get_addr"); /* as ldd starts it */
    program.rejects_library = is_qemu || is_foreign || has_other_loader || is_loader;
    if (program.rejects_library || !loader.size || elf.is_go || uses_rustix(&elf)) {
        bool minds_tracer = holds(&elf, "TracerPid") || holds(&elf, "LeakSanitizer");
        program.kind = minds_tracer && !is_qemu ? CANNOT_BE_WATCHED : NEEDS_STRACE;
    }
    return program;
}

struct program classify(const char *path, bool has_target_argument) {
    struct program program = {CAN_ENTER, false, false, false};
    BUFFER(line);
    for (int depth = 0; depth < MAX_INTERPRETERS; depth++) {
        if (!log_existence(AT_FDCWD, path, 0) || why_not_runnable(path)) break; /* the real call reports the error */
        if (depth) log_path(EVENT_RESOLVE, AT_FDCWD, path);
        int file = open_to_read(path);
        if (file < 0) return (struct program){CANNOT_BE_WATCHED, true, false, false};
        program = classify_elf(file, path, depth == 0 && settings.launcher[LAUNCHER_FOLDER], has_target_argument);
        bool changes_user = mode_of(file, "", AT_EMPTY_PATH) & (S_ISUID | S_ISGID);
        path = read_interpreter(file, &line);
        KERNEL(close, file);
        if (!path) {
            if (changes_user && program.kind != NEEDS_LAUNCHER) program.kind = CANNOT_BE_WATCHED;
            break;
        }
    }
    return program;
}
#endif
