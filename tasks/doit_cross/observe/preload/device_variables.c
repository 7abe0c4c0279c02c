/* Gives a program on a device the host's variables, as it asks for each. */
#include "device_calls.h"
#include "device_paths.h"

#ifdef ON_DEVICE
enum { MAX_FETCHED = 256, ROOM = 1 << 17 };

/* They stay out of `environ`, since changing that allocates. A child asks for itself. */
static char *fetched[MAX_FETCHED + 1];
static char texts[ROOM];
static size_t texts_used, fetched_count;

/* The offers are read from the environment each time, so that clearing it withdraws them. */
static char *find_offer(const char *name) {
    char text[16], *offers = sandbox() && name ? find_variable(environ, "DOIT_CROSS_OFFERS") : NULL;
    if (!offers) return NULL;
    struct buffer offer = {text, 0, sizeof text};
    ADD(&offer, ",");
    add_number(&offer, gnu_hash(name));
    ADD(&offer, ",");
    return strstr(offers, text);
}

static char *inherited(const char *name) {
    if (!find_offer(name)) return NULL;
    char *known = find_variable(fetched, name);
    if (known) return known;
    SIZED_BUFFER(entry, ROOM);
    if (!ask_host(USE_VARIABLE, name, "", 0, &entry)) return NULL;
    size_t at = __atomic_fetch_add(&texts_used, entry.size, __ATOMIC_RELAXED);
    size_t slot = __atomic_fetch_add(&fetched_count, 1, __ATOMIC_RELAXED);
    if (at + entry.size > ROOM) {
        remove_marker(".served");
        return NULL;
    }
    memcpy(texts + at, entry.text, entry.size);
    if (slot < MAX_FETCHED) __atomic_store_n(&fetched[slot], texts + at, __ATOMIC_RELEASE);
    return texts + at + strlen(name) + 1;
}

void gets_variable(struct call *call) {
    const char *name = pointer(call->arguments[0]);
    if (name) log_text(EVENT_VARIABLE, name);
    if (!invoke(call)) call->result = (word)inherited(name);
}

/* Serves unsetenv too. */
void sets_variable(struct call *call, bool overwrites) {
    const char *name = pointer(call->arguments[0]);
    char *offer = find_offer(name);
    if (offer && !overwrites) {
        log_text(EVENT_VARIABLE, name);
        const char *value = inherited(name);
        if (value) call->arguments[1] = (word)value;
    }
    if (invoke(call) && offer) offer[1] = '-';
}
#endif
