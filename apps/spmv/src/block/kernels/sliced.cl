// y = alpha A x + beta y in the sliced format of sliced_layout.rs.
//
// One work-item sums one row, and LANES neighbours share a slice, so every load of the matrix is coalesced. The
// matrix is read once and streamed past the cache, which leaves that to x. Loads go out BATCH at a time, before any is
// used, because the kernel is bound by memory latency otherwise. A row is summed in order, so its error is at most
// (length + 2) u sum |a x|.

typedef struct __attribute__((aligned(16))) {
    u32 first_head, first_value, first_offset;
    u16 width, offset_bytes;
} Slice;

typedef struct __attribute__((aligned(8))) {
    u32 base, mask;
} Head;

FUNCTION void add_batch(real* sums, const real* value, const u32* column, const u32* present, GLOBAL const real* x,
                        Band band) {
    real factor[BATCH][COLUMNS];
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) {
#pragma unroll
        for (u32 c = 0; c < COLUMNS; c++) factor[k][c] = present[k] && is_in(band, c) ? x[place(band, column[k], c)] : 0;
    }
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) {
#pragma unroll
        for (u32 c = 0; c < COLUMNS; c++) sums[c] += value[k] * factor[k][c];
    }
}

FUNCTION Head head_at(GLOBAL const Head* heads, u32 index, u32 width) {
    const Head none = {0, 0};
    return index < width ? heads[index] : none;
}

FUNCTION void sum_diagonals(real* sums, GLOBAL const Head* heads, GLOBAL const real* values, GLOBAL const real* x,
                            Band band, u32 width, u32 lane) {
    for (u32 first = 0; first < width; first += BATCH) {
        real value[BATCH];
        u32 column[BATCH], present[BATCH];
#pragma unroll
        for (u32 k = 0; k < BATCH; k++) {
            const Head head = head_at(heads, first + k, width);
            value[k] = first + k < width ? LOAD_ONCE(values + (first + k) * LANES + lane) : 0;
            column[k] = head.base + lane;
            present[k] = head.mask >> lane & 1;
        }
        add_batch(sums, value, column, present, x, band);
    }
}

// `is_wide` is a constant wherever this is inlined. The masks say where the values are, so they are loaded a batch ahead.
FUNCTION void sum_packed(real* sums, GLOBAL const Head* heads, GLOBAL const u16* offsets, GLOBAL const real* values,
                         GLOBAL const real* x, Band band, u32 width, u32 lane, const int is_wide) {
    Head head[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) head[k] = head_at(heads, k, width);
    for (u32 first = 0, start = 0; first < width; first += BATCH) {
        real value[BATCH];
        u32 column[BATCH], present[BATCH];
#pragma unroll
        for (u32 k = 0; k < BATCH; k++) {
            const u32 at = start + POPCOUNT(head[k].mask & ((1u << lane) - 1));
            start += POPCOUNT(head[k].mask);
            present[k] = head[k].mask >> lane & 1;
            value[k] = present[k] ? LOAD_ONCE(values + at) : 0;
            if (is_wide) {
                column[k] = present[k] ? LOAD_ONCE((GLOBAL const u32*)offsets + at) : 0;
            } else {
                column[k] = head[k].base + (present[k] ? LOAD_ONCE(offsets + at) : 0);
            }
        }
#pragma unroll
        for (u32 k = 0; k < BATCH; k++) head[k] = head_at(heads, first + BATCH + k, width);
        add_batch(sums, value, column, present, x, band);
    }
}

#ifdef WAKELINE_CUDA
#define BOUNDED __launch_bounds__(BOUNDS)
#else
#define BOUNDED
#endif

KERNEL void BOUNDED sliced(IN(Slice, slices), IN(Head, heads), IN(u16, offsets), IN(real, values), IN(real, x),
                           OUTPUT_PARAMETERS, u32 rows) {
    BIND(slices);
    BIND(heads);
    BIND(offsets);
    BIND(values);
    BIND(x);
    BIND(targets);
    BIND(y);
    if (GLOBAL_ID >= rows) return;
    const u32 row = (u32)GLOBAL_ID, lane = row % LANES;
    const Slice slice = slices[row / LANES];
    GLOBAL const Head* own_heads = heads + slice.first_head;
    GLOBAL const u16* own_offsets = offsets + (u64)slice.first_offset * LANES;
    GLOBAL const real* own_values = values + (u64)slice.first_value * LANES;

    real sums[COLUMNS] = {0};
    if (ONLY_DIAGONALS || slice.offset_bytes == 0) {
        sum_diagonals(sums, own_heads, own_values, x, band, slice.width, lane);
    } else if (slice.offset_bytes == 2) {
        sum_packed(sums, own_heads, own_offsets, own_values, x, band, slice.width, lane, 0);
    } else {
        sum_packed(sums, own_heads, own_offsets, own_values, x, band, slice.width, lane, 1);
    }
#pragma unroll
    for (u32 c = 0; c < COLUMNS; c++) store(targets, y, alpha, beta, band, row, c, sums[c]);
}
