/* Starts programs on a device. Each gets this library if it can load it, and else has the host send what it names.
 *
 * The first text of that question is a letter of `enum reach`, a "c" for the command of system() or an "x", and the
 * working folder. The second is the path and the arguments, each with a NUL. The answer is variables for the program, an
 * empty text, and its new arguments, each with a NUL too.
 */
#include "calls.h"
#include "device_paths.h"
#include "exec.h"

#ifdef ON_DEVICE
#include <stdlib.h>
enum { ANSWER_SIZE = 1 << 17, LONGEST_QUESTION = 60000, MAX_CHANGES = 48 };
enum reach { NEITHER = '0', ONLY_CHILDREN = '1', ITSELF = '2' };

struct child {
    enum reach reach;
    const char *library;
    bool is_script;
};

static struct child examine(const char *path) {
    BUFFER(loader);
    BUFFER(line);
    struct child child = {settings.is_translated ? ONLY_CHILDREN : NEITHER, NULL, false};
    int file = open_to_read(path);
    if (file >= 0 && (path = read_interpreter(file, &line))) {
        KERNEL(close, file);
        child.is_script = true;
        file = open_to_read(path);
    }
    if (file < 0) return child;
    unsigned machine = read_loader(file, &loader);
    KERNEL(close, file);
    for (int at = PATHS_LOADER; at < PATHS_PAIRS; at += 2) {
        if (loader.size && strcmp(loader.text, settings.paths[at]) == 0) {
            return (struct child){ITSELF, settings.paths[at + 1], child.is_script};
        }
    }
    /* A static program ignores the variable, and hands it on. */
    extern const uint16_t __ehdr_start[] __attribute__((visibility("hidden")));
    bool hands_on = !loader.size && machine == __ehdr_start[9];
    return hands_on ? (struct child){ONLY_CHILDREN, settings.library, child.is_script} : child;
}

/* The C library starts its shell with the environment as it stands. A loader of another ABI would refuse our library. */
void prepare_for_shell(void) { preload_in_children(settings.is_translated ? NULL : examine(SHELL).library); }

static const char *ask_about(enum reach reach, char kind, const char *path, char *const *argv, struct buffer *answer) {
    BUFFER(first);
    SIZED_BUFFER(words, ANSWER_SIZE);
    add_bytes(&first, (char[]){(char)reach, kind}, 2);
    add_path(&first, AT_FDCWD, "");
    add_bytes(&words, path, strlen(path) + 1);
    for (; argv && *argv; argv++) add_bytes(&words, *argv, strlen(*argv) + 1);
    if (words.size < LONGEST_QUESTION) return ask_host(USE_COMMAND, first.text, words.text, words.size, answer);
    if (reach != ITSELF) remove_marker(".served");
    return NULL;
}

static const char *next_text(const char *text) { return text + strlen(text) + 1; }

void runs_command(struct call *call, struct place command) {
    const char *text = path_of(command);
    SIZED_BUFFER(answer, ANSWER_SIZE);
    if (sandbox() && text) {
        enum reach reach = find_variable(environ, "DOIT_CROSS_PATHS") ? examine(SHELL).reach : NEITHER;
        if (reach == ITSELF && !find_variable(environ, "LD_PRELOAD")) reach = NEITHER;
        if (ask_about(reach, 'c', SHELL, (char *const[]){(char *)text, NULL}, &answer)) {
            *command.argument = (word)next_text(answer.text);
        }
    }
    forget_all();
    invoke(call);
}

/* The C library expands the words by itself, as a shell would that cannot ask. */
void expands_words(struct call *call) {
    char *const argv[] = {"sh", pointer(call->arguments[0]), NULL};
    SIZED_BUFFER(answer, ANSWER_SIZE);
    if (sandbox() && ask_about(NEITHER, 'w', SHELL, argv, &answer)) {
        const char *text = answer.text;
        for (; *text; text = next_text(text)) {
            BUFFER(name);
            add_bytes(&name, text, strcspn(text, "="));
            setenv(name.text, text + name.size + 1, false);
        }
        call->arguments[0] = (word)next_text(text + 1);
    }
    invoke(call);
}

int check_program(const char *path) {
    BUFFER(buffer);
    path = map_path(USE_LOOK, AT_FDCWD, path, &buffer);
    log_existence(AT_FDCWD, path, 0);
    return why_not_runnable(path);
}

/* Adds the host's variables to `changes`, and returns its arguments. */
static char *const *take_answer(const struct buffer *answer, const char **changes, struct buffer *list) {
    const char *text = answer->text, *end = text + answer->size - 1;
    for (size_t room = MAX_CHANGES - count((char *const *)changes) - 1; *text; text = next_text(text)) {
        if (room) changes[MAX_CHANGES - 1 - room--] = text;
    }
    for (text++; text < end; text = next_text(text)) add_bytes(list, (const void *)&text, sizeof text);
    add_bytes(list, (const void *)&(const char *){NULL}, sizeof text);
    return (char *const *)list->text;
}

int start_program(const struct spawn *spawn, const char *path, char *const *argv, char *const *environment) {
    if (!sandbox() || !path) return call_real(spawn, path, argv, environment, NULL);
    EXEC_BUFFER(texts, 0);
    EXEC_BUFFER(list, (MAX_CHANGES + count(argv) + 1) * sizeof *argv);
    path = map_path(USE_CHANGE, AT_FDCWD, path, &texts);
    if (!log_existence(AT_FDCWD, path, 0)) return call_real(spawn, path, argv, environment, NULL);
    forget_all();
    struct child child = examine(path);
    log_path(child.is_script ? EVENT_READ : EVENT_CODE, AT_FDCWD, path);
    const char **changes = (const char **)list.text, **end = changes;
    memset(list.text, 0, list.size = MAX_CHANGES * sizeof *changes);
    for (const char *const *variable = settings.variables; *variable; variable++) *end++ = *variable;
    size_t begin = texts.size;
    /* Under qemu the library comes through this variable; the agent's questions.c says why. */
    if (settings.is_translated) ADD(&texts, "QEMU_SET_ENV=");
    add_preload(&texts, environment, settings.is_translated ? settings.library : child.library);
    *end = end_text(&texts, begin);
    size_t length = strlen(path);
    bool is_shell = child.is_script || (length > 1 && strcmp(path + length - 2, "sh") == 0);
    if (child.reach == ITSELF && !is_shell) return call_real(spawn, path, argv, environment, changes);
    EXEC_BUFFER(answer, ANSWER_SIZE);
    if (ask_about(child.reach, 'x', path, argv, &answer)) argv = take_answer(&answer, changes, &list) + MAX_CHANGES;
    return call_real(spawn, path, argv, environment, changes);
}
#endif
