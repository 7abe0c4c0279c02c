/* Private copies of the string functions that the library uses.
 *
 * A sanitizer intercepts the C library's. ThreadSanitizer would then see our buffers pass between threads, but not the
 * atomic operations that guard them, and report a race. These are also quicker for qemu to translate.
 */
#include <stddef.h>

/* The compiler exports a function that it knows, whatever the options say. */
__asm__(".hidden memcpy, memset, memcmp, bcmp, strlen, strncmp, strcmp, strchr, strcspn, strstr");

/* Keeps the compiler from replacing a loop with a call of the very function. */
#define KEEP_LOOP __asm__ volatile("" ::: "memory")

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t at = 0; at < size; at++) {
        ((char *)to)[at] = ((const char *)from)[at];
        KEEP_LOOP;
    }
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (size_t at = 0; at < size; at++) {
        ((char *)to)[at] = (char)byte;
        KEEP_LOOP;
    }
    return to;
}

int memcmp(const void *one, const void *other, size_t size) {
    for (const unsigned char *left = one, *right = other; size; size--, left++, right++) {
        if (*left != *right) return *left - *right;
    }
    return 0;
}

int bcmp(const void *one, const void *other, size_t size) __attribute__((alias("memcmp")));

size_t strlen(const char *text) {
    size_t size = 0;
    for (; text[size]; size++) KEEP_LOOP;
    return size;
}

int strncmp(const char *one, const char *other, size_t size) {
    for (; size; size--, one++, other++) {
        if (*one != *other || !*one) return (unsigned char)*one - (unsigned char)*other;
    }
    return 0;
}

int strcmp(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return (unsigned char)*one - (unsigned char)*other;
}

char *strchr(const char *text, int byte) {
    for (; *text != (char)byte; text++) {
        if (!*text) return NULL;
    }
    return (char *)text;
}

size_t strcspn(const char *text, const char *stops) {
    size_t size = 0;
    while (!strchr(stops, text[size])) size++;
    return size;
}

char *strstr(const char *text, const char *part) {
    for (size_t size = strlen(part); strncmp(text, part, size) != 0; text++) {
        if (!*text) return NULL;
    }
    return (char *)text;
}
