/* The table of wrapped functions. Calls inside the C library pass us by, so each form of a function is here.
 *
 * Their types differ between C libraries and releases, and many exist in only some. But every argument is passed as a
 * machine word, so each wrapper takes seven of those and hands them on. An assembler label gives it its name, which
 * keeps it apart from the declarations in the headers. The functions that start programs are in exec_wrappers.c.
 *
 * The names with underscores are those of _FORTIFY_SOURCE, of 64-bit time, and of glibc before 2.33.
 */
#include "calls.h"
#include "exec.h"
#include "stacks.h"

#include <dlfcn.h>
#include <netdb.h>
#include <stddef.h>

#ifdef ON_DEVICE
#include "device_calls.h"
#define looks device_looks
#define examines device_examines
#define resolves device_resolves
#define reads_link device_reads_link
#define enters device_enters
#define lists device_lists
#define opens device_opens
#define creates device_creates
#define creates_moved_temporary device_creates_temporary
#define creates_symlink device_creates_symlink
#define links device_links
#define moves device_moves
#define removes device_removes
#define alters device_alters
#define moved_place(call, place) (place)
#endif

bool invoke(struct call *call) {
    function *real = next_function(call->real, call->name);
    const word *a = call->arguments;
    errno = real ? call->error : ENOSYS;
    call->result = call->returns_pointer ? 0 : -1;
    if (real) call->result = real(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
    call->error = errno;
    call->has_failed = call->returns_pointer ? !call->result : (int)call->result < 0;
    return !call->has_failed;
}

/* In `body`, `call` is the call and `a` holds its arguments. */
#define DEFINE(symbol, is_pointer, body)                                                                \
    EXPORT function wrap_##symbol __asm__(#symbol);                                                     \
    word wrap_##symbol(word a0, word a1, word a2, word a3, word a4, word a5, word a6) {                 \
        static function *real;                                                                          \
        struct call own = {#symbol, &real, is_pointer, errno, {a0, a1, a2, a3, a4, a5, a6}, 0, 0, {0}}; \
        struct call *call = &own;                                                                       \
        __attribute__((unused)) word *a = own.arguments;                                                \
        start();                                                                                        \
        body;                                                                                           \
        if (own.moved.text) release_buffer(&own.moved);                                                 \
        errno = own.error;                                                                              \
        return own.result;                                                                              \
    }
#define WRAP(name, body) DEFINE(name, false, body)
#define WRAP_POINTER(name, body) DEFINE(name, true, body)

#define TEXT(index) ((struct place){AT_FDCWD, &a[index]})
#define PATH(index) moved_place(call, TEXT(index))
#define AT(index) moved_place(call, ((struct place){(int)a[index], &a[(index) + 1]}))
#define DESCRIPTOR(index) ((struct place){(int)a[index], NULL})
#define NO_FOLLOW AT_SYMLINK_NOFOLLOW
#define STAT_MODE offsetof(struct stat, st_mode)
enum { SET_SECCOMP = 22, STATX_MODE_OFFSET = 28, REPLACE = O_WRONLY | O_CREAT | O_TRUNC };

#if defined(__GLIBC__) || defined(__BIONIC__)
#define BOTH(macro, name) macro(name) macro(name##64)
#else
#define BOTH(macro, name) macro(name) /* in musl, the second name is a macro for the first */
#endif
#if __SIZEOF_POINTER__ == 4
#define TIME64(macro, name) macro(name)
#else
#define TIME64(macro, name)
#endif

static int stream_flags(const char *mode) {
    int flags = *mode == 'w' ? REPLACE : *mode == 'a' ? O_WRONLY | O_CREAT | O_APPEND : O_RDONLY;
    for (; *mode && *mode != ','; mode++) {
        if (*mode == '+') flags = (flags & ~O_WRONLY) | O_RDWR;
        if (*mode == 'x') flags |= O_EXCL;
    }
    return flags;
}

/* Opening */
#define OPEN(name) WRAP(name, opens(call, PATH(0), (int)a[1]))
#define OPEN_AT(name) WRAP(name, opens(call, AT(0), (int)a[2]))
#define CREAT(name) WRAP(name, opens(call, PATH(0), REPLACE))
#define FOPEN(name) WRAP_POINTER(name, opens(call, PATH(0), stream_flags(pointer(a[1]))))
BOTH(OPEN, open) BOTH(OPEN, __open) OPEN(__open_2) OPEN(__open64_2)
BOTH(OPEN_AT, openat) OPEN_AT(__openat_2) OPEN_AT(__openat64_2)
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 43 /* a program may test whether it exists */
WRAP(openat2, opens(call, AT(0), a[2] ? *(int *)pointer(a[2]) : 0))
#endif
BOTH(CREAT, creat) BOTH(FOPEN, fopen) BOTH(FOPEN, freopen) FOPEN(_IO_fopen) FOPEN(setmntent) FOPEN(__setmntent)

/* Examining */
#define STAT(name) WRAP(name, examines(call, PATH(0), a[1], STAT_MODE))
#define STAT_AT(name) WRAP(name, examines(call, AT(0), a[2], STAT_MODE))
#define OLD_STAT(name) WRAP(name, examines(call, PATH(1), a[2], STAT_MODE))
#define OLD_STAT_AT(name) WRAP(name, examines(call, AT(1), a[3], STAT_MODE))
BOTH(STAT, stat) BOTH(STAT, lstat) BOTH(STAT_AT, fstatat)
BOTH(OLD_STAT, __xstat) BOTH(OLD_STAT, __lxstat) BOTH(OLD_STAT_AT, __fxstatat)
TIME64(STAT, __stat64_time64) TIME64(STAT, __lstat64_time64) TIME64(STAT_AT, __fstatat64_time64)
TIME64(STAT, __stat_time64) TIME64(STAT, __lstat_time64) TIME64(STAT_AT, __fstatat_time64)
WRAP(statx, examines(call, AT(0), a[4], STATX_MODE_OFFSET))

#define LOOK(name) WRAP(name, looks(call, PATH(0), EVENT_EXISTS))
#define LOOK_AT(name) WRAP(name, looks(call, AT(0), EVENT_EXISTS))
LOOK(access) LOOK(eaccess) LOOK(euidaccess) LOOK_AT(faccessat) LOOK(pathconf) LOOK(ftok) LOOK_AT(name_to_handle_at)
BOTH(LOOK, statfs) LOOK(__statfs) BOTH(LOOK, statvfs) LOOK(getxattr) LOOK(lgetxattr) LOOK(listxattr) LOOK(llistxattr)
WRAP(inotify_add_watch, looks(call, PATH(1), EVENT_EXISTS))

#define READLINK(name) WRAP(name, reads_link(call, PATH(0), a[1], (size_t)a[2]))
#define READLINK_AT(name) WRAP(name, reads_link(call, AT(0), a[2], (size_t)a[3]))
#define REALPATH(name) WRAP_POINTER(name, resolves(call, PATH(0), a[1]))
READLINK(readlink) READLINK(__readlink_chk) READLINK_AT(readlinkat) READLINK_AT(__readlinkat_chk)
REALPATH(realpath) REALPATH(__realpath_chk) WRAP_POINTER(canonicalize_file_name, resolves(call, PATH(0), 0))
WRAP(chdir, enters(call, PATH(0)))

/* Listing */
#define SCAN(name) WRAP(name, lists(call, PATH(0)))
#define SCAN_AT(name) WRAP(name, lists(call, AT(0)))
#define ENTRIES(name) WRAP(name, lists(call, DESCRIPTOR(0)))
#define WALK(name) WRAP(name, walks(call, PATH(0)))
#define GLOB(name) WRAP(name, globs(call, PATH(0)))
WRAP_POINTER(opendir, lists(call, PATH(0))) WRAP_POINTER(fdopendir, lists(call, DESCRIPTOR(0)))
BOTH(SCAN, scandir) BOTH(SCAN_AT, scandirat) BOTH(ENTRIES, getdents)
BOTH(ENTRIES, getdirentries) ENTRIES(posix_getdents)
BOTH(WALK, ftw) BOTH(WALK, nftw) TIME64(WALK, __ftw64_time64) TIME64(WALK, __nftw64_time64)
BOTH(GLOB, glob) TIME64(GLOB, __glob64_time64)

/* Creating, moving and removing */
#define CREATE(name) WRAP(name, creates(call, PATH(0)))
#define CREATE_AT(name) WRAP(name, creates(call, AT(0)))
#define TEMPLATE(name) WRAP(name, creates_moved_temporary(call, TEXT(0)))
#define REMOVE(name) WRAP(name, removes(call, PATH(0)))
CREATE(mkdir) CREATE_AT(mkdirat) CREATE(mkfifo) CREATE_AT(mkfifoat) CREATE(mknod) CREATE_AT(mknodat)
WRAP(__xmknod, creates(call, PATH(1))) WRAP(__xmknodat, creates(call, AT(1)))
BOTH(TEMPLATE, mkstemp) BOTH(TEMPLATE, mkostemp) BOTH(TEMPLATE, mkstemps) BOTH(TEMPLATE, mkostemps)
WRAP_POINTER(mkdtemp, creates_moved_temporary(call, TEXT(0)))
WRAP(symlink, creates_symlink(call, PATH(0), PATH(1))) WRAP(symlinkat, creates_symlink(call, PATH(0), AT(1)))
WRAP(link, links(call, PATH(0), PATH(1))) WRAP(linkat, links(call, AT(0), AT(2)))
WRAP(rename, moves(call, PATH(0), PATH(1), 0)) WRAP(renameat, moves(call, AT(0), AT(2), 0))
WRAP(renameat2, moves(call, AT(0), AT(2), (unsigned)a[4]))
REMOVE(unlink) REMOVE(rmdir) REMOVE(remove) WRAP(unlinkat, removes(call, AT(0)))

/* Changing in place */
#define TRUNCATE(name) WRAP(name, alters(call, PATH(0), EVENT_UPDATE, 0))
#define SET(name) WRAP(name, alters(call, PATH(0), EVENT_ATTRIBUTES, 0))
#define SET_LINK(name) WRAP(name, alters(call, PATH(0), EVENT_ATTRIBUTES, NO_FOLLOW))
#define SET_OPEN(name) WRAP(name, alters(call, DESCRIPTOR(0), EVENT_ATTRIBUTES, 0))
#define SET_AT(name) WRAP(name, alters(call, AT(0), EVENT_ATTRIBUTES, (int)a[3]))
#define SET_TIMES_AT(name) WRAP(name, alters(call, AT(0), EVENT_ATTRIBUTES, 0))
BOTH(TRUNCATE, truncate)
SET(chmod) SET_LINK(lchmod) SET_OPEN(fchmod) SET_AT(fchmodat)
SET(chown) SET_LINK(lchown) SET_OPEN(fchown) WRAP(fchownat, alters(call, AT(0), EVENT_ATTRIBUTES, (int)a[4]))
SET(setxattr) SET_LINK(lsetxattr) SET_OPEN(fsetxattr) SET(removexattr) SET_LINK(lremovexattr) SET_OPEN(fremovexattr)
SET(utime) SET(utimes) SET_LINK(lutimes) SET_OPEN(futimes) SET_OPEN(futimens) SET_AT(utimensat) SET_TIMES_AT(futimesat)
TIME64(SET, __utime64) TIME64(SET, __utimes64) TIME64(SET_LINK, __lutimes64) TIME64(SET_OPEN, __futimes64)
TIME64(SET_OPEN, __futimens64) TIME64(SET_AT, __utimensat64) TIME64(SET_TIMES_AT, __futimesat64)
TIME64(SET, __utimes_time64) TIME64(SET_LINK, __lutimes_time64) TIME64(SET_OPEN, __futimes_time64)
TIME64(SET_OPEN, __futimens_time64) TIME64(SET_AT, __utimensat_time64) TIME64(SET_TIMES_AT, __futimesat_time64)

/* Commands, whose shell starts inside the C library */
#define POPEN(name) WRAP_POINTER(name, runs_command(call, TEXT(0)))
WRAP(system, runs_command(call, TEXT(0))) POPEN(popen) POPEN(_IO_popen) WRAP(wordexp, expands_words(call))

#ifdef ON_DEVICE
#define FTS_OPEN(name) WRAP_POINTER(name, starts_walk(call))
#define GETCWD(name) WRAP_POINTER(name, names_working_folder(call, a[0], (size_t)a[1]))
#define TMPFILE(name) WRAP_POINTER(name, opens_temporary(call))
FTS_OPEN(fts_open) FTS_OPEN(fts64_open) TIME64(FTS_OPEN, __fts64_open_time64)
GETCWD(getcwd) GETCWD(__getcwd_chk) WRAP_POINTER(get_current_dir_name, names_working_folder(call, 0, 0))
BOTH(TMPFILE, tmpfile)
WRAP(posix_spawn_file_actions_addopen, opens(call, PATH(2), (int)a[3]))
WRAP(posix_spawn_file_actions_addchdir_np, enters(call, PATH(1)))
#define GETENV(name) WRAP_POINTER(name, gets_variable(call))
WRAP(setenv, sets_variable(call, (int)a[2])) WRAP(unsetenv, sets_variable(call, true))
#else
#define FTS_READ(name) WRAP_POINTER(name, continues_walk(call))
FTS_READ(fts_read) FTS_READ(fts64_read) TIME64(FTS_READ, __fts64_read_time64)

#define GETENV(name) WRAP_POINTER(name, log_text(EVENT_VARIABLE, pointer(a[0])); invoke(call))
#define SPAWN_CHDIR(name) WRAP(name, log_path(EVENT_RESOLVE, AT_FDCWD, path_of(PATH(1))); notes_spawn_folder(call, true))
#define SPAWN_FCHDIR(name) WRAP(name, notes_spawn_folder(call, true))
SPAWN_CHDIR(posix_spawn_file_actions_addchdir_np) SPAWN_FCHDIR(posix_spawn_file_actions_addfchdir_np)
WRAP(posix_spawn_file_actions_init, notes_spawn_folder(call, false))
WRAP(posix_spawn_file_actions_addopen, opens_later(call, PATH(2), (int)a[3]))
#endif
GETENV(getenv) GETENV(secure_getenv) GETENV(__secure_getenv)
/* A child may change what our paths mean. */
WRAP(fork, forget_all(); invoke(call))

/* Signals, and ending the process */
#define SIGACTION(name) WRAP(name, sets_action(call, (int)a[0], a[1]))
#define SIGNAL(name) WRAP(name, sets_action(call, (int)a[0], false))
#define EXIT(name) WRAP(name, yield_to_crash(); invoke(call))
SIGACTION(sigaction) SIGNAL(signal) SIGNAL(sigset) SIGNAL(sigignore) SIGNAL(siginterrupt)
#ifdef __BIONIC__
SIGACTION(sigaction64)
#else
SIGACTION(__sigaction) SIGNAL(bsd_signal) SIGNAL(ssignal) SIGNAL(sysv_signal) SIGNAL(__sysv_signal)
#endif
WRAP(sigaltstack, sets_signal_stack(call, pointer(a[0]))) EXIT(_exit) EXIT(_Exit) EXIT(quick_exit)
#ifdef __BIONIC__ /* it runs no destructor of a library at exit */
EXIT(exit)
#else /* bionic calls this one itself, from malloc */
WRAP(prctl, if ((int)a[0] == SET_SECCOMP) stop_catching_signals(); invoke(call))
#endif

/* Addresses and shared memory */
#ifdef __GLIBC__
#define SEMAPHORE "sem."
#else
#define SEMAPHORE ""
#endif
#ifdef ON_DEVICE
#define CONNECT(name) WRAP(name, with_mapped_address(call, false))
WRAP(bind, with_mapped_address(call, true))
#else
#define CONNECT(name) WRAP(name, connects(call, (int)a[0], a[1], a[2]))
WRAP(bind, binds(call, a))
#endif
#define SEND(name) WRAP(name, sends(call, a, false))
#define SEND_SEVERAL(name) WRAP(name, sends(call, a, true))
#define HOST(name) WRAP(name, looks_up_host(call, pointer(a[0])))
#define KEY(name) WRAP(name, uses_queue(call, NULL, (int)a[0]))
#define QUEUE(name) WRAP(name, uses_queue(call, pointer(a[0]), 0))
CONNECT(connect) CONNECT(__connect) WRAP(sendto, connects(call, (int)a[0], a[4], a[5]))
SEND(sendmsg) TIME64(SEND, __sendmsg64) SEND_SEVERAL(sendmmsg) TIME64(SEND_SEVERAL, __sendmmsg64)
HOST(gethostbyname) HOST(gethostbyname2) HOST(gethostbyname_r) HOST(gethostbyname2_r) HOST(res_query) HOST(res_search)
WRAP(getaddrinfo, const struct addrinfo *hints = pointer(a[2]);
     looks_up_host(call, hints && hints->ai_flags & AI_NUMERICHOST ? NULL : pointer(a[0])))
WRAP(getaddrinfo_a, looks_up_host(call, "several"))
KEY(shmget) KEY(semget) KEY(msgget) QUEUE(mq_open) QUEUE(__mq_open_2) QUEUE(mq_unlink)
WRAP(shm_open, uses_shared_memory(call, "", (int)a[1], false)) WRAP(shm_unlink, uses_shared_memory(call, "", 0, true))
WRAP_POINTER(sem_open, uses_shared_memory(call, SEMAPHORE, (int)a[1] | O_RDWR, false))
WRAP(sem_unlink, uses_shared_memory(call, SEMAPHORE, 0, true))

/* After these, our paths may mean other files, or the log may be out of reach. */
#define LOSE_SIGHT(name) WRAP(name, go_unwatched(#name); invoke(call))
#define SET_USER(name, index) \
    WRAP(name, if ((int)a[index] != -1 && (uid_t)a[index] != geteuid()) go_unwatched(#name); invoke(call))
LOSE_SIGHT(chroot) LOSE_SIGHT(pivot_root) LOSE_SIGHT(mount) LOSE_SIGHT(move_mount) LOSE_SIGHT(setns)
LOSE_SIGHT(open_by_handle_at) SET_USER(setuid, 0) SET_USER(seteuid, 0) SET_USER(setreuid, 1) SET_USER(setresuid, 1)

static void executes(struct call *call, int folder, const word *a) {
    call->result = execute_at(folder, pointer(a[0]), pointer(a[1]), pointer(a[2]));
    call->error = errno;
}

/* The same by number. The flags of openat2 start its structure. Some numbers are too new for some headers. */
static void by_number(struct call *call, word *a) {
    enum { OPENAT2 = 437, FACCESSAT2 = 439, FCHMODAT2 = 452 };
#define CASE(name, body) case SYS_##name: (body); break;
    switch (call->arguments[0]) {
        CASE(openat, opens(call, AT(0), (int)a[2]))
        case OPENAT2: opens(call, AT(0), a[2] ? *(int *)pointer(a[2]) : 0); break;
        case FACCESSAT2: CASE(faccessat, looks(call, AT(0), EVENT_EXISTS))
        case SYS_statfs: case SYS_getxattr: case SYS_lgetxattr: case SYS_listxattr:
        CASE(llistxattr, looks(call, PATH(0), EVENT_EXISTS))
        CASE(inotify_add_watch, looks(call, PATH(1), EVENT_EXISTS))
        CASE(readlinkat, reads_link(call, AT(0), a[2], (size_t)a[3]))
        CASE(chdir, enters(call, PATH(0)))
        CASE(getdents64, lists(call, DESCRIPTOR(0)))
        case SYS_mknodat: CASE(mkdirat, creates(call, AT(0)))
        CASE(symlinkat, creates_symlink(call, PATH(0), AT(1)))
        CASE(linkat, links(call, AT(0), AT(2)))
        CASE(renameat2, moves(call, AT(0), AT(2), (unsigned)a[4]))
        CASE(unlinkat, removes(call, AT(0)))
        CASE(truncate, alters(call, PATH(0), EVENT_UPDATE, 0))
        CASE(fchmodat, alters(call, AT(0), EVENT_ATTRIBUTES, 0))
        case FCHMODAT2: CASE(utimensat, alters(call, AT(0), EVENT_ATTRIBUTES, (int)a[3]))
        CASE(fchownat, alters(call, AT(0), EVENT_ATTRIBUTES, (int)a[4]))
        case SYS_setxattr: CASE(removexattr, alters(call, PATH(0), EVENT_ATTRIBUTES, 0))
        case SYS_lsetxattr: CASE(lremovexattr, alters(call, PATH(0), EVENT_ATTRIBUTES, NO_FOLLOW))
        case SYS_fchmod: case SYS_fchown: case SYS_fsetxattr:
        CASE(fremovexattr, alters(call, DESCRIPTOR(0), EVENT_ATTRIBUTES, 0))
        CASE(execve, executes(call, AT_FDCWD, a))
        CASE(execveat, executes(call, (int)a[0], a + 1))
#ifdef SYS_statx
        CASE(statx, examines(call, AT(0), a[4], STATX_MODE_OFFSET))
#endif
#ifdef SYS_renameat
        CASE(renameat, moves(call, AT(0), AT(2), 0))
#endif
#ifdef SYS_fstatat64 /* 32 bits */
        CASE(fstatat64, examines(call, AT(0), a[2], STAT_MODE))
        case SYS_stat64: CASE(lstat64, examines(call, PATH(0), a[1], STAT_MODE))
        CASE(truncate64, alters(call, PATH(0), EVENT_UPDATE, 0))
#else
        CASE(newfstatat, examines(call, AT(0), a[2], STAT_MODE))
#endif
#ifdef SYS_open /* arm64 never had these */
        CASE(open, opens(call, PATH(0), (int)a[1]))
        CASE(creat, opens(call, PATH(0), REPLACE))
        case SYS_stat: CASE(lstat, looks(call, PATH(0), EVENT_STAT))
        CASE(access, looks(call, PATH(0), EVENT_EXISTS))
        CASE(readlink, reads_link(call, PATH(0), a[1], (size_t)a[2]))
        CASE(getdents, lists(call, DESCRIPTOR(0)))
        case SYS_mknod: CASE(mkdir, creates(call, PATH(0)))
        CASE(symlink, creates_symlink(call, PATH(0), PATH(1)))
        CASE(link, links(call, PATH(0), PATH(1)))
        CASE(rename, moves(call, PATH(0), PATH(1), 0))
        case SYS_rmdir: CASE(unlink, removes(call, PATH(0)))
        case SYS_chmod: case SYS_chown: CASE(utimes, alters(call, PATH(0), EVENT_ATTRIBUTES, 0))
        CASE(lchown, alters(call, PATH(0), EVENT_ATTRIBUTES, NO_FOLLOW))
#endif
        CASE(rt_sigaction, sets_action(call, (int)a[0], a[1]))
        CASE(sigaltstack, sets_signal_stack(call, pointer(a[0])))
#ifdef SYS_seccomp
        CASE(seccomp, (stop_catching_signals(), invoke(call)))
#endif
        CASE(exit_group, (yield_to_crash(), invoke(call)))
        CASE(bind, binds(call, a))
        CASE(connect, connects(call, (int)a[0], a[1], a[2]))
        default: invoke(call);
    }
}
WRAP(syscall, by_number(call, a + 1))

/* The loader searches on behalf of whoever called it, so these keep nothing on their stack, and end in a jump. */
#define LOAD(name, parameters, ...)                                                  \
    EXPORT word wrap_##name parameters __asm__(#name);                               \
    word wrap_##name parameters {                                                    \
        static function *real;                                                       \
        path = before_dlopen(path, __builtin_return_address(0));                     \
        return ((__typeof__(&wrap_##name))(void *)next_function(&real, #name))(__VA_ARGS__); \
    }
#ifdef __BIONIC__
/* Android 7's are in its linker, which comes before this library for dlsym, and after it for a program. */
static function *find_in_linker(function **known, const char *name) {
    return next_function(known, name) ? *known : (*known = (function *)dlsym(RTLD_DEFAULT, name));
}
#define next_function find_in_linker
LOAD(dlopen, (const char *path, int flags), path, flags)
LOAD(android_dlopen_ext, (const char *path, int flags, const void *more), path, flags, more)
WRAP(dlclose, log_libraries(); find_in_linker(&real, "dlclose"); invoke(call))
#elif defined(__GLIBC__)
LOAD(dlopen, (const char *path, int flags), path, flags)
LOAD(dlmopen, (long space, const char *path, int flags), space, path, flags)
#else /* musl's loader does not ask who calls it */
WRAP_POINTER(dlopen, a[0] = (word)before_dlopen(pointer(a[0]), NULL); invoke(call); log_libraries())
#endif
#ifndef __BIONIC__
WRAP(dlclose, log_libraries(); invoke(call))
#endif
