/* MD5, as RFC 1321 defines it. It is short, and fast on a CPU with no instructions for hashing. */
#include "agent.h"

/* floor(abs(sin(i + 1)) * 2^32) */
static const uint32_t SINES[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391,
};

void md5_begin(Md5 *md5) { *md5 = (Md5){.state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476}}; }

static inline uint32_t step(uint32_t sum, unsigned shift, uint32_t next) {
    return next + (sum << shift | sum >> (32 - shift));
}

static void add_block(uint32_t state[4], const uint8_t *block) {
    uint32_t x[16], a = state[0], b = state[1], c = state[2], d = state[3];
    for (unsigned i = 0; i < 16; i++, block += 4) {
        x[i] = block[0] | (uint32_t)block[1] << 8 | (uint32_t)block[2] << 16 | (uint32_t)block[3] << 24;
    }
    for (unsigned i = 0; i < 16; i += 4) {
        a = step(a + (d ^ (b & (c ^ d))) + x[i] + SINES[i], 7, b);
        d = step(d + (c ^ (a & (b ^ c))) + x[i + 1] + SINES[i + 1], 12, a);
        c = step(c + (b ^ (d & (a ^ b))) + x[i + 2] + SINES[i + 2], 17, d);
        b = step(b + (a ^ (c & (d ^ a))) + x[i + 3] + SINES[i + 3], 22, c);
    }
    for (unsigned i = 16; i < 32; i += 4) {
        a = step(a + (c ^ (d & (b ^ c))) + x[(5 * i + 1) % 16] + SINES[i], 5, b);
        d = step(d + (b ^ (c & (a ^ b))) + x[(5 * i + 6) % 16] + SINES[i + 1], 9, a);
        c = step(c + (a ^ (b & (d ^ a))) + x[(5 * i + 11) % 16] + SINES[i + 2], 14, d);
        b = step(b + (d ^ (a & (c ^ d))) + x[(5 * i) % 16] + SINES[i + 3], 20, c);
    }
    for (unsigned i = 32; i < 48; i += 4) {
        a = step(a + (b ^ c ^ d) + x[(3 * i + 5) % 16] + SINES[i], 4, b);
        d = step(d + (a ^ b ^ c) + x[(3 * i + 8) % 16] + SINES[i + 1], 11, a);
        c = step(c + (d ^ a ^ b) + x[(3 * i + 11) % 16] + SINES[i + 2], 16, d);
        b = step(b + (c ^ d ^ a) + x[(3 * i + 14) % 16] + SINES[i + 3], 23, c);
    }
    for (unsigned i = 48; i < 64; i += 4) {
        a = step(a + (c ^ (b | ~d)) + x[(7 * i) % 16] + SINES[i], 6, b);
        d = step(d + (b ^ (a | ~c)) + x[(7 * i + 7) % 16] + SINES[i + 1], 10, a);
        c = step(c + (a ^ (d | ~b)) + x[(7 * i + 14) % 16] + SINES[i + 2], 15, d);
        b = step(b + (d ^ (c | ~a)) + x[(7 * i + 5) % 16] + SINES[i + 3], 21, c);
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
}

void md5_add(Md5 *md5, const uint8_t *data, size_t size) {
    while (size) {
        size_t used = (size_t)(md5->size % 64), count = size < 64 - used ? size : 64 - used;
        if (count == 64) {
            add_block(md5->state, data);
        } else {
            memcpy(md5->block + used, data, count);
            if (used + count == 64) add_block(md5->state, md5->block);
        }
        md5->size += count;
        data += count;
        size -= count;
    }
}

void md5_end(Md5 *md5, uint8_t digest[MD5_SIZE]) {
    uint8_t padding[72] = {0x80};
    size_t size = 64 - (size_t)((md5->size + 8) % 64);
    for (size_t i = 0; i < 8; i++) padding[size + i] = (uint8_t)(md5->size * 8 >> 8 * i);
    md5_add(md5, padding, size + 8);
    for (size_t i = 0; i < MD5_SIZE; i++) digest[i] = (uint8_t)(md5->state[i / 4] >> 8 * (i % 4));
}
