/* Has a device's loader resolve one shipped file, for `doit test_package`. It is built twice.
 *
 * As a library, it is preloaded into a shipped program, and ends that before its main function.
 * As a program, it opens the library that its last argument names. `--host STUB` first opens a library that stands for
 * the program which loads such modules. With --module, that program is unknown, and any symbol may be missing.
 */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int print_object(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    return object->dlpi_name && printf("loaded %s\n", object->dlpi_name) < 0;
}

static void report(void) {
    dl_iterate_phdr(print_object, NULL);
    puts("the loader resolved it");
    _exit(fflush(stdout) != 0);
}

#ifdef AS_LIBRARY
__attribute__((constructor)) static void start(void) { report(); }
#else
#ifdef __ANDROID__
#define HOST_SCOPE RTLD_LOCAL /* there, a module must name the library that has its host's symbols */
#else
#define HOST_SCOPE RTLD_GLOBAL
#endif

int main(int argc, char **argv) {
    int is_module = !strcmp(argv[1], "--module");
    if (!strcmp(argv[1], "--host")) {
        void *host = dlopen(argv[2], RTLD_NOW | HOST_SCOPE);
        void (**called)(void) = host ? dlsym(host, "doit_cross_called") : NULL;
        if (!called) {
            puts(dlerror());
            return 1;
        }
        *called = report;
    }
    const char *error = dlopen(argv[argc - 1], RTLD_NOW) ? NULL : dlerror();
    /* The words of glibc, bionic and musl. Each looks for the symbols only once it has found all the libraries. */
    if (error && !(is_module && (strstr(error, "undefined symbol") || strstr(error, "cannot locate symbol") ||
                                 strstr(error, "symbol not found")))) {
        puts(error);
        return 1;
    }
    report();
}
#endif
