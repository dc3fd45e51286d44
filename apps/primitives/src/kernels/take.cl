// Copies the listed rows of x one after another, in words of `word_bytes`. A row beyond x comes out as zeros.
// A work-item loads STEPS words before it stores any, to keep enough loads in flight.

#define UNROLLED _Pragma("unroll") for (u32 step = 0; step < STEPS; step++)
#define TAKE(word, nothing)                                                                                \
    {                                                                                                      \
        const word zero = nothing;                                                                         \
        word taken[STEPS];                                                                                 \
        UNROLLED taken[step] = from[step] == NOWHERE ? zero : ((GLOBAL const word*)x)[from[step]];         \
        UNROLLED if (first + step * GROUP < len) ((GLOBAL word*)out)[first + step * GROUP] = taken[step]; \
    }
#define NOWHERE (~(u64)0)

KERNEL void take(IN(u32, rows), IN(u8, x), OUT(u8, out), u64 x_rows, u64 len, u32 row_words, u32 word_bytes) {
    BIND(rows);
    BIND(x);
    BIND(out);
    const u64 first = (u64)GROUP_ID * (GROUP * STEPS) + LOCAL_ID;
    u64 from[STEPS];
    UNROLLED {
        const u64 at = first + step * GROUP, place = len >> 32 ? at / row_words : (u32)at / row_words;
        const u64 row = at < len ? rows[place] : NOWHERE;
        from[step] = row < x_rows ? row * row_words + (at - place * row_words) : NOWHERE;
    }
    const uint4 zeros = {0, 0, 0, 0};
    if (word_bytes == 16) TAKE(uint4, zeros)
    else if (word_bytes == 8) TAKE(u64, 0)
    else if (word_bytes == 4) TAKE(u32, 0)
    else TAKE(u8, 0)
}
