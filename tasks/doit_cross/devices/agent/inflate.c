/* Unpacking a raw deflate stream (RFC 1951). A target's sysroot need not have zlib. */
#include "agent.h"

enum { MAX_BITS = 15, LITERALS = 288, DISTANCES = 32, END_OF_BLOCK = 256, LENGTH_CODES = 19 };

/* The state of one stream. After an error every read gives zero, so callers check only once in each loop. */
typedef struct {
    Bytes input;
    uint32_t bits;
    unsigned bit_count;
    uint8_t *output;
    size_t size, capacity;
    bool failed;
} Inflater;

/* A canonical Huffman code: how many codes have each length, and the symbols in the order of their codes. */
typedef struct {
    uint16_t counts[MAX_BITS + 1], symbols[LITERALS];
} Code;

static unsigned read_bits(Inflater *in, unsigned count) {
    while (in->bit_count < count) {
        if (!in->input.size) in->failed = true;
        if (in->failed) return 0;
        in->bits |= (uint32_t)*in->input.data++ << in->bit_count;
        in->input.size--;
        in->bit_count += 8;
    }
    unsigned value = in->bits & ((1U << count) - 1);
    in->bits >>= count;
    in->bit_count -= count;
    return value;
}

static void make_code(Code *code, const uint8_t *lengths, unsigned count) {
    unsigned next = 0;
    *code = (Code){{0}, {0}};
    for (unsigned length = 1; length <= MAX_BITS; length++) {
        for (unsigned symbol = 0; symbol < count; symbol++) {
            if (lengths[symbol] != length) continue;
            code->symbols[next++] = (uint16_t)symbol;
            code->counts[length]++;
        }
    }
}

static unsigned read_symbol(Inflater *in, const Code *code) {
    unsigned rank = 0, shorter = 0; /* the rank is among the codes of this length */
    for (unsigned length = 1; length <= MAX_BITS; length++) {
        rank = rank << 1 | read_bits(in, 1);
        if (rank < code->counts[length]) return code->symbols[shorter + rank];
        rank -= code->counts[length];
        shorter += code->counts[length];
    }
    in->failed = true;
    return 0;
}

static void emit(Inflater *in, unsigned byte) {
    if (in->size == in->capacity) in->failed = true;
    if (!in->failed) in->output[in->size++] = (uint8_t)byte;
}

/* The difference of two programs is mostly runs of zeros. */
static void repeat(Inflater *in, size_t distance, size_t length) {
    if (distance > in->size || length > in->capacity - in->size) in->failed = true;
    if (in->failed) return;
    uint8_t *to = in->output + in->size;
    in->size += length;
    if (distance == 1) {
        memset(to, to[-1], length);
    } else {
        for (const uint8_t *from = to - distance; length; length--) *to++ = *from++;
    }
}

/* Lengths and distances come in groups of 2^`group_bits` symbols, each with one more extra bit than the last. */
static unsigned read_ranged(Inflater *in, unsigned symbol, unsigned group_bits) {
    unsigned group = 1U << group_bits;
    if (symbol < group) return symbol;
    unsigned extra = symbol / group - 1;
    return ((group + symbol % group) << extra) + read_bits(in, extra);
}

static void read_coded_block(Inflater *in, const uint8_t *lengths, unsigned literal_count, unsigned distance_count) {
    Code literals, distances;
    make_code(&literals, lengths, literal_count);
    make_code(&distances, lengths + literal_count, distance_count);
    for (unsigned symbol; !in->failed && (symbol = read_symbol(in, &literals)) != END_OF_BLOCK;) {
        if (symbol < END_OF_BLOCK) {
            emit(in, symbol);
            continue;
        }
        unsigned length = symbol == 285 ? 258 : 3 + read_ranged(in, symbol - 257, 2);
        size_t distance = 1 + (size_t)read_ranged(in, read_symbol(in, &distances), 1);
        repeat(in, distance, length);
    }
}

static void read_stored_block(Inflater *in) {
    in->bits = in->bit_count = 0;
    unsigned size = read_bits(in, 16);
    if (read_bits(in, 16) != (size ^ 0xffff)) in->failed = true;
    while (!in->failed && size--) emit(in, read_bits(in, 8));
}

static void read_fixed_block(Inflater *in) {
    uint8_t lengths[LITERALS + DISTANCES];
    memset(lengths, 8, LITERALS);
    memset(lengths + 144, 9, 256 - 144);
    memset(lengths + 256, 7, 280 - 256);
    memset(lengths + LITERALS, 5, DISTANCES);
    read_coded_block(in, lengths, LITERALS, DISTANCES);
}

static void read_dynamic_block(Inflater *in) {
    static const uint8_t ORDER[LENGTH_CODES] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[LITERALS + DISTANCES] = {0};
    unsigned literal_count = 257 + read_bits(in, 5);
    unsigned total = literal_count + 1 + read_bits(in, 5);
    unsigned code_count = 4 + read_bits(in, 4);
    for (unsigned i = 0; i < code_count && i < LENGTH_CODES; i++) lengths[ORDER[i]] = (uint8_t)read_bits(in, 3);
    Code code;
    make_code(&code, lengths, LENGTH_CODES);
    for (unsigned done = 0; done < total && !in->failed;) {
        unsigned symbol = read_symbol(in, &code), repeats = 1, length = symbol < 16 ? symbol : 0;
        if (symbol == 16) repeats = 3 + read_bits(in, 2);
        if (symbol == 17) repeats = 3 + read_bits(in, 3);
        if (symbol == 18) repeats = 11 + read_bits(in, 7);
        if (repeats > total - done || (symbol == 16 && !done)) {
            in->failed = true;
            return;
        }
        memset(lengths + done, symbol == 16 ? lengths[done - 1] : (int)length, repeats);
        done += repeats;
    }
    read_coded_block(in, lengths, literal_count, total - literal_count);
}

/* Return false if the stream is damaged, or gives more than `capacity` bytes. */
bool inflate_raw(Bytes input, uint8_t *output, size_t capacity, size_t *size) {
    Inflater in = {.input = input, .capacity = capacity};
    in.output = output;
    for (bool is_last = false; !is_last && !in.failed;) {
        is_last = read_bits(&in, 1);
        switch (read_bits(&in, 2)) {
        case 0: read_stored_block(&in); break;
        case 1: read_fixed_block(&in); break;
        case 2: read_dynamic_block(&in); break;
        default: in.failed = true;
        }
    }
    *size = in.size;
    return !in.failed;
}
