/* Uses many functions that take a path, each on a file of its own name, in the way that the argument chooses.
 * The test makes the files and folders that are named by old() and dir(). */
#include <sched.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <utime.h>
#ifdef __GLIBC__
#include <fts.h>
#endif

#define old(name) PREFIX "old-" #name
#define dir(name) PREFIX "dir-" #name
#define new(name) PREFIX "new-" #name

static int visit(const char *path, const struct stat *status, int kind, struct FTW *position) { return 0; }

static void look(void) {
    struct stat status;
    char text[64];
    CHECK(!close(open(old(open), O_RDONLY)) && !close(openat(AT_FDCWD, old(openat), O_RDONLY)));
    CHECK(!stat(old(stat), &status) && !lstat(old(lstat), &status) && !fstatat(AT_FDCWD, old(fstatat), &status, 0));
    CHECK(!access(old(access), R_OK) && !faccessat(AT_FDCWD, old(faccessat), R_OK, 0) && access(new(missing), 0));
    CHECK(!syscall(SYS_faccessat, AT_FDCWD, old(syscall), R_OK));
    CHECK(readlink(old(readlink), text, sizeof text) < 0 && errno == EINVAL);
    CHECK(!statfs(old(statfs), &(struct statfs){0}));
    getxattr(old(getxattr), "user.name", text, sizeof text);
    getenv("SOME_NAME");
}

static void change(void) {
    CHECK(!close(creat(new(creat), 0644)) && !truncate(old(truncate), 0) && !mkdir(new(mkdir), 0755));
    CHECK(!chmod(old(chmod), 0600) && !chown(old(chown), -1, -1) && !utimes(old(utimes), NULL));
    CHECK(!utime(old(utime), NULL) && !utimensat(AT_FDCWD, old(utimensat), NULL, 0));
    CHECK(!symlink("target", new(symlink)) && !link(old(link), new(link)) && !rename(old(rename), new(rename)));
    CHECK(!unlink(old(unlink)) && !remove(old(remove)) && !mkfifo(new(mkfifo), 0644));
    int file = open(old(fchmod), O_RDONLY);
    CHECK(!fchmod(file, 0600) && !futimens(file, NULL) && !close(file));
    static char template[] = new(XXXXXX);
    CHECK(!close(mkstemp(template)) && !access(template, 0));
    file = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(file, &(struct sockaddr_un){AF_UNIX, "new-bind"}, sizeof(struct sockaddr_un)) && !close(file));
}

/* These allocate, and so are not for the child of a vfork. */
static void use_heap(void) {
    CHECK(!fclose(fopen(old(fopen), "r")) && !closedir(opendir(dir(opendir))));
    struct dirent **names;
    int count = scandir(dir(scandir), &names, NULL, NULL);
    CHECK(count == 3);
    while (count--) free(names[count]);
    free(names);
#ifdef __GLIBC__
    FTS *tree = fts_open((char *[]){dir(fts), NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (count = 0; fts_read(tree);) count++;
    /* With or without us, glibc's fts may miss the file in a 32-bit guest, as the host's offsets are too large. */
    CHECK(count >= (sizeof(long) == 8 ? 3 : 2) && !fts_close(tree));
#endif
}

/* The C library's own frames are too large for a small stack in these. */
static void use_stack(void) {
    char *real = realpath(old(realpath), NULL);
    CHECK(real);
    free(real);
    CHECK(!nftw(dir(nftw), visit, 9, 0));
    glob_t found;
    CHECK(!glob(dir(glob) "/*", 0, NULL, &found) && found.gl_pathc == 1);
    globfree(&found);
    CHECK(!system("exit 0"));
}

static int use_and_exec(void *uses_heap) {
    look();
    change();
    if (uses_heap) use_heap();
    CHECK(!chdir(dir(chdir)));
    execlp("true", "true", "argument", NULL);
    _exit(1);
}

static void *use_in_thread(void *unused) {
    for (int turn = 0; turn < 20; turn++) {
        char name[] = "new-XXXXXX";
        look();
        CHECK(!close(mkstemp(name)) && !unlink(name));
    }
    return NULL;
}

int main(int argc, char **argv) {
    enum { PAGE = 4096, THREADS = 40 };
    int status = 0;
    if (!strcmp(argv[1], "plain")) {
        look(), change(), use_heap(), use_stack();
    } else if (!strcmp(argv[1], "threads")) {
        pthread_t threads[THREADS];
        for (int at = 0; at < THREADS; at++) CHECK(!pthread_create(&threads[at], NULL, use_in_thread, NULL));
        change(), use_heap(), use_stack();
        for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    } else if (!strcmp(argv[1], "vfork")) {
        if (!vfork()) use_and_exec(NULL);
        wait(&status);
    } else { /* as gtest starts a threadsafe death test, but with a wide guard */
        char *guard = mmap(NULL, 66 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(!mprotect(guard + 64 * PAGE, 2 * PAGE, PROT_READ | PROT_WRITE));
        CHECK(clone(use_and_exec, guard + 66 * PAGE - 64, SIGCHLD, argv) > 0);
        wait(&status);
    }
    return status != 0;
}
