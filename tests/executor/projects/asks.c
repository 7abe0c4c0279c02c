/* Asks for files and variables in the ways that its arguments say, and fails at the first that does not hold. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <libgen.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

/* A word is written backwards if it starts with `~`, so that nothing can see a path in the arguments. */
static char *word(char ***at) {
  char *text = *(*at)++, *copy = strdup(text + 1);
  if (*text != '~') return text;
  for (size_t size = strlen(copy), index = 0; index < size; index++) copy[index] = text[size - index];
  return copy;
}

static int holds(const char *path, const char *text) {
  char content[99] = {0};
  return read(open(path, O_RDONLY), content, sizeof content - 1) >= 0 && !strncmp(content, text, strlen(text));
}

static int walked(char *folder) {
  int files = 0;
  FTS *walk = fts_open((char *[]){folder, NULL}, FTS_PHYSICAL, NULL);
  for (FTSENT *each; (each = fts_read(walk));) files += each->fts_info == FTS_F && each->fts_statp->st_size;
  return files;
}

static int good_matches(const char *pattern) {
  glob_t found = {0};
  int good = 0;
  glob(pattern, GLOB_BRACE, NULL, &found);
  for (size_t at = 0; at < found.gl_pathc; at++)
    good += holds(found.gl_pathv[at], "good") && !strncmp(found.gl_pathv[at], pattern, strcspn(pattern, "*{"));
  return good;
}

static const char *top;
static int good_visits;
static int visit(const char *path, const struct stat *status, int kind, struct FTW *at) {
  good_visits += kind == FTW_F && holds(path, "good") && strstr(path, top) == path && path[at->base - 1] == '/';
  return 0;
}

static int talks_to_itself(const char *path) {
  struct sockaddr_un address = {AF_UNIX};
  int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
  strcpy(address.sun_path, path);
  return !(bind(server, (void *)&address, sizeof address) || listen(server, 1) ||
           connect(client, (void *)&address, sizeof address) || unlink(path));
}

static int start_again(void *program) { return chdir(".") || execl(program, program, "exit", "3", NULL); }

/* As gtest's threadsafe death tests do, on a stack of two pages above one that may not be touched. */
static int status_on_small_stack(char *program) {
  char *stack = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int status = 0;
  mprotect(stack, 4096, PROT_NONE);
  waitpid(clone(start_again, stack + 3 * 4096 - 64, 17, program), &status, 0);
  return status;
}

static int daemonises(const char *log) {
  int ready[2];
  if (pipe(ready)) return 0;
  if (fork()) return read(ready[0], ready, 1) == 1;
  setsid();
  clearenv();
  for (int fd = 0; fd < 3; fd++) close(fd);
  for (int turn = 0; turn < 3000; turn++, usleep(20000)) {
    if (!turn && write(ready[1], "", 1) < 0) break;
    if (holds(log, "ask")) close(creat("answered", 0644));
  }
  _exit(0);
}

int main(int argc, char **argv) {
  for (char **at = argv + 1; at < argv + argc;) {
    const char *verb = *at++;
    char *first = word(&at), text[999] = {0};
    struct stat status;
    wordexp_t words;
    int ok = 0;
#define IS(name) !strcmp(verb, name)
#define NUMBER strtol(*at++, NULL, 0)
    if (IS("exit")) return atoi(first);
    else if (IS("read")) ok = holds(first, word(&at));
    else if (IS("absent")) ok = access(first, F_OK);
    else if (IS("await")) for (ok = 1; access(first, F_OK);) usleep(20000);
    else if (IS("write")) ok = dprintf(creat(first, 0600), "%s", word(&at)) > 0;
    else if (IS("walk")) ok = walked(first) == NUMBER;
    else if (IS("glob")) ok = good_matches(first) == NUMBER;
    else if (IS("nftw")) ok = !nftw(top = first, visit, 9, 0) && good_visits == NUMBER;
    else if (IS("words")) ok = !wordexp(first, &words, 0) && holds(words.we_wordv[0], "good");
    else if (IS("socket")) ok = talks_to_itself(first);
    else if (IS("load")) ok = !!dlopen(first, RTLD_NOW);
    else if (IS("append")) ok = fputs("more", fopen(first, "a")) >= 0;
    else if (IS("move")) ok = !rename(first, word(&at));
    else if (IS("via")) ok = holds(getenv(first), "good");
    else if (IS("lenient")) ok = !getenv("STRICT");
    else if (IS("exec")) execv(first, at - 1);
    else if (IS("mode")) ok = !lstat(first, &status) && status.st_mode == NUMBER;
    else if (IS("mtime")) ok = !stat(first, &status) && status.st_mtime == NUMBER;
    else if (IS("chmod")) ok = !chmod(first, NUMBER);
    else if (IS("date")) ok = !utimensat(AT_FDCWD, first, (struct timespec[]){{1}, {NUMBER}}, 0);
    else if (IS("link")) ok = !symlink(word(&at), first);
    else if (IS("leads")) ok = readlink(first, text, sizeof text) > 0 && !strcmp(text, word(&at));
    else if (IS("full")) ok = rmdir(first);
    else if (IS("env")) ok = !strcmp(getenv(first) ? getenv(first) : "unset", word(&at));
    else if (IS("unset")) ok = !unsetenv(first);
    else if (IS("unseen")) for (char **each = (ok = 1, environ); *each; each++) ok &= !strstr(*each, first);
    else if (IS("system")) ok = !system(first);
    else if (IS("beside")) ok = sprintf(text, "'%s/%s' exit 5", dirname(strdup(*argv)), first) && system(text) == 5 << 8;
    else if (IS("small_stack")) ok = status_on_small_stack(*argv) == atoi(first) << 8;
    else if (IS("driver")) ok = ((int (*)(void))dlsym(dlopen(first, RTLD_NOW), "version"))() == NUMBER;
    else if (IS("say_to")) ok = dprintf(atoi(first), "said") > 0;
    else if (IS("hear_from")) ok = read(atoi(first), text, 4) > 0 && !strcmp(text, "said");
    else if (IS("daemon")) ok = daemonises(first);
    if (!ok) return printf("%s %s does not hold\n", verb, first), 1;
  }
  return 0;
}
