// Transforms along the middle axis of [outer][len][inner]. A table has exp(−2πi·j/len) or other factors for the forward
// transform, and `sign` is −1 to conjugate them.

typedef struct {
    REAL re, im;
} Item;

FUNCTION Item times(Item a, Item b, REAL sign) {
    const Item z = {a.re * b.re - sign * a.im * b.im, a.im * b.re + sign * a.re * b.im};
    return z;
}

#ifdef RADIX
// One pass of Stockham's algorithm, which joins RADIX transforms of length `done` and needs no reordering.
// A work-item for each RADIX elements.
KERNEL void fft_pass(IN(Item, from), IN(Item, table), OUT(Item, to), u64 items, u64 len, u64 inner, u64 done, i32 sign) {
    BIND(from);
    BIND(table);
    BIND(to);
    if (GLOBAL_ID >= items) return;
    const u64 part = len / RADIX, line = GLOBAL_ID / inner, at = line % part, within = at % done;
    const u64 start = line / part * len * inner + GLOBAL_ID % inner;
    Item terms[RADIX];
#pragma unroll
    for (u32 q = 0; q < RADIX; q++) {
        terms[q] = times(from[start + (at + q * part) * inner], table[q * within * (part / done)], sign);
    }
#pragma unroll
    for (u32 p = 0; p < RADIX; p++) {
        Item sum = terms[0];
#pragma unroll
        for (u32 q = 1; q < RADIX; q++) {
            const Item term = times(terms[q], table[p * q % RADIX * part], sign);
            sum.re += term.re;
            sum.im += term.im;
        }
        to[start + ((at - within) * RADIX + within + p * done) * inner] = sum;
    }
}
#else
// Multiplies by the table along the middle axis, and cuts that or pads it with zeros. A work-item for each element of `to`.
KERNEL void fft_weigh(IN(Item, from), IN(Item, table), OUT(Item, to), u64 items, u64 len, u64 inner, u64 new_len, i32 sign) {
    BIND(from);
    BIND(table);
    BIND(to);
    if (GLOBAL_ID >= items) return;
    const u64 line = GLOBAL_ID / inner, at = line % new_len;
    const Item zero = {0, 0};
    to[GLOBAL_ID] = at < len ? times(from[(line / new_len * len + at) * inner + GLOBAL_ID % inner], table[at], sign) : zero;
}
#endif
