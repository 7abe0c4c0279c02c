/* Performs the file operations in its arguments, four words each: VERB PATH ARGUMENT EXPECTED.
 * It prints what each one found, and exits with 1 if any found something else than was expected. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char found[1 << 16];

static const char *outcome(int error) { return error ? "no" : "ok"; }

/* Returns "=" and the file's content, or "no". */
static const char *read_file(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return "no";
    found[0] = '=';
    found[1 + fread(found + 1, 1, sizeof found - 2, file)] = '\0';
    int error = ferror(file);
    fclose(file);
    return error ? "no" : found;
}

static const char *write_file(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    if (!file) return "no";
    fputs(text, file);
    return outcome(fclose(file));
}

static const char *copy_file(const char *from, const char *to) {
    const char *content = read_file(from);
    return content[0] == '=' ? write_file(to, "w", content + 1) : "no";
}

static const char *look_for(const char *path) {
    struct stat status;
    if (stat(path, &status)) return "no";
    return S_ISDIR(status.st_mode) ? "folder" : "file";
}

/* Returns "=" and the sorted names, each followed by a comma, or "no". */
static const char *list_folder(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0) return "no";
    strcpy(found, "=");
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") && strcmp(name, "..")) strcat(strcat(found, name), ",");
    }
    return found;
}

static const char *perform(const char *verb, const char *path, const char *argument) {
    if (!strcmp(verb, "read")) return read_file(path);
    if (!strcmp(verb, "look")) return look_for(path);
    if (!strcmp(verb, "list")) return list_folder(path);
    if (!strcmp(verb, "write")) return write_file(path, "w", argument);
    if (!strcmp(verb, "append")) return write_file(path, "a", argument);
    if (!strcmp(verb, "copy")) return copy_file(path, argument);
    if (!strcmp(verb, "rename")) return outcome(rename(path, argument));
    if (!strcmp(verb, "delete")) return outcome(unlink(path));
    if (!strcmp(verb, "mkdir")) return outcome(mkdir(path, 0777));
    if (!strcmp(verb, "rmdir")) return outcome(rmdir(path));
    if (!strcmp(verb, "symlink")) return outcome(symlink(argument, path));
    if (!strcmp(verb, "sleep")) return outcome(usleep((useconds_t)(atof(argument) * 1e6)));
    abort();
}

int main(int argc, char **argv) {
    int failed = 0;
    if (argc % 4 != 1) abort();
    for (char **words = argv + 1; *words; words += 4) {
        const char *result = perform(words[0], words[1], words[2]);
        printf("%s %s: %s\n", words[0], words[1], result);
        if (strcmp(words[3], "any") && strcmp(words[3], result)) {
            printf("  expected %s\n", words[3]);
            failed = 1;
        }
    }
    return failed;
}
