static inline __attribute__((always_inline)) void store(volatile int *place) {
    *place = 1;
}

__attribute__((noinline)) int kernel(volatile int *place) {
    store(place);
    return *place;
}
