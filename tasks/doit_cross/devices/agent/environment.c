/* A program's environment. It is put together before the fork, so that the child has little to do but start. */
#include "agent.h"

/* Return the place of the variable that "NAME" or "NAME=VALUE" names, or else the list's end. */
static char **place_of(char **environment, const char *variable) {
    size_t length = strcspn(variable, "=");
    while (*environment && (strncmp(*environment, variable, length) != 0 || (*environment)[length] != '=')) environment++;
    return environment;
}

/* Return a copy of our own environment, with room for `more` variables. The caller frees it. */
char **copy_environment(size_t more) {
    size_t count = 0;
    while (environ && environ[count]) count++;
    char **copy = allocate(NULL, (count + more + 1) * sizeof *copy);
    for (size_t i = 0; i <= count + more; i++) copy[i] = i < count ? environ[i] : NULL;
    return copy;
}

/* "NAME=VALUE" sets a variable, and "NAME" unsets it. The text is not copied. */
void change_variable(char **environment, const char *change) {
    char **place = place_of(environment, change);
    if (strchr(change, '=')) {
        *place = (char *)change;
    } else {
        for (; *place; place++) place[0] = place[1];
    }
}

/* Return "NAME=VALUE", or NULL. */
const char *find_variable(char **environment, const char *name) { return *place_of(environment, name); }
