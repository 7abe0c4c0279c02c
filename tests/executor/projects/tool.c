/* A program for scripts and other programs to start. Its first argument says what it does. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int copy(FILE *from, FILE *to) {
  if (!from || !to) return perror("cannot open"), 1;
  for (int byte; (byte = fgetc(from)) != EOF;) fputc(byte, to);
  return fflush(to);
}

static int ask(const char *module) {
  void *handle = dlopen(module, RTLD_NOW);
  if (!handle) return puts(dlerror()), 1;
  return printf("%d\n", ((int (*)(void))dlsym(handle, "value"))()) < 0;
}

static int status_of(int status) { return WIFEXITED(status) ? WEXITSTATUS(status) : 100; }

static void say_goodbye(int number) { _exit(number == SIGTERM && write(1, "goodbye\n", 8) == 8 ? 7 : 8); }

int main(int argc, char **argv) {
  char text[PATH_MAX];
  int status = 0;
#define IS(name) !strcmp(argv[1], name)
  if (IS("exit")) return atoi(argv[2]);
  if (IS("raise")) return raise(atoi(argv[2]));
  if (IS("where")) return puts(access("/system/bin", F_OK) ? "host" : "phone") < 0;
  if (IS("name")) return puts(argv[0]) < 0;
  if (IS("env")) return puts(getenv(argv[2]) ? getenv(argv[2]) : "(unset)") < 0;
  if (IS("cwd")) return puts(getcwd(text, sizeof text)) < 0;
  if (IS("one_line")) return printf("[%c]", *fgets(text, sizeof text, stdin)) < 0 || fflush(stdin); /* seeks back */
  if (IS("err")) return fputs(argv[2], stderr) < 0;
  if (IS("cat")) return copy(argc > 2 ? fopen(argv[2], "r") : stdin, stdout);
  if (IS("copy")) return copy(fopen(argv[2], "r"), fopen(argv[3], "w"));
  if (IS("remove")) return remove(argv[2]);
  if (IS("remove_both")) return remove(argv[2]) || remove(argv[3]);
  if (IS("mkdir")) return mkdir(argv[2], 0777);
  if (IS("load")) return ask(argv[2]);
  if (IS("system")) return status_of(system(argv[2]));
  if (IS("exec")) return execv(argv[2], argv + 2), perror("execv"), 1;
  if (IS("self")) return execv("/proc/self/exe", argv + 1), perror("execv"), 1;
  if (IS("spawn")) {
    pid_t child;
    return posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) || wait(&status) < 0 || status_of(status);
  }
  if (IS("args")) {
    for (int at = 2; at < argc; at++) printf("[%s]", argv[at]);
    return 0;
  }
  if (IS("beside_source")) {
    snprintf(text, sizeof text, "%.*s/%s", (int)(strrchr(__FILE__, '/') - __FILE__), __FILE__, argv[2]);
    return copy(fopen(text, "r"), stdout);
  }
  if (IS("temporary")) {
    char name[] = "/tmp/toolXXXXXX";
    return mkstemp(name) < 0 || strstr(name, "XXXXXX") || !fopen(name, "r") || unlink(name) || !tmpfile();
  }
  if (IS("load_matches")) {
    glob_t found = {0};
    glob(argv[2], 0, NULL, &found);
    for (size_t at = 0; at < found.gl_pathc; at++) status |= ask(found.gl_pathv[at]);
    return status;
  }
  if (IS("load_folder")) {
    DIR *folder = opendir(argv[2]);
    for (struct dirent *each; folder && (each = readdir(folder));) {
      snprintf(text, sizeof text, "%s/%s", argv[2], each->d_name);
      status |= strstr(each->d_name, ".so") && ask(text);
    }
    return status;
  }
  if (IS("serve")) {
    signal(SIGTERM, say_goodbye);
    fclose(fopen(argv[2], "w"));
    for (;;) pause();
  }
  return 2;
}
