// y = alpha A x + beta y in the sliced format of sliced_layout.rs.
//
// One work-item sums one row, and LANES neighbours share a slice, so every load of the matrix is coalesced. The
// matrix is read once and streamed past the cache, which leaves that to x. A row is summed in order, so its error
// is at most (length + 2) u sum |a x|.

typedef struct __attribute__((aligned(16))) {
    u32 first_column, width, first_plane, planes;
} Slice;

typedef struct __attribute__((aligned(8))) {
    u32 base, mask;
} Head;

// Sums one lane of a slice. `planes` is a constant wherever this is inlined. Loads go out BATCH at a time, before
// any is used, because the kernel is bound by memory latency otherwise.
FUNCTION real sum_row(GLOBAL const Head* heads, GLOBAL const u16* offsets, GLOBAL const real* values,
                      GLOBAL const real* x, u32 width, u32 lane, const u32 planes) {
    real sum = 0;
    for (u32 first = 0; first < width; first += BATCH) {
        real value[BATCH], factor[BATCH];
        u32 column[BATCH], present[BATCH];
#pragma unroll
        for (u32 k = 0; k < BATCH; k++) {
            value[k] = 0;
            column[k] = present[k] = 0;
            if (first + k < width) {
                const Head head = heads[k];
                u32 offset = planes == 0 ? lane : LOAD_ONCE(offsets + k * planes * LANES);
                if (planes == 2) offset |= (u32)LOAD_ONCE(offsets + (2 * k + 1) * LANES) << 16;
                value[k] = LOAD_ONCE(values + k * LANES);
                column[k] = head.base + offset;
                present[k] = head.mask >> lane & 1;
            }
        }
#pragma unroll
        for (u32 k = 0; k < BATCH; k++) factor[k] = present[k] ? x[column[k]] : 0;
#pragma unroll
        for (u32 k = 0; k < BATCH; k++) sum += value[k] * factor[k];
        heads += BATCH;
        offsets += BATCH * planes * LANES;
        values += BATCH * LANES;
    }
    return sum;
}

KERNEL void sliced(IN(Slice, slices), IN(Head, heads), IN(u16, offsets), IN(real, values), IN(real, x),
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
    GLOBAL const Head* own_heads = heads + slice.first_column;
    GLOBAL const u16* own_offsets = offsets + (u64)slice.first_plane * LANES + lane;
    GLOBAL const real* own_values = values + (u64)slice.first_column * LANES + lane;

    real sum;
    if (slice.planes == 0) {
        sum = sum_row(own_heads, own_offsets, own_values, x, slice.width, lane, 0);
    } else if (slice.planes == 1) {
        sum = sum_row(own_heads, own_offsets, own_values, x, slice.width, lane, 1);
    } else {
        sum = sum_row(own_heads, own_offsets, own_values, x, slice.width, lane, 2);
    }
    store(targets, y, alpha, beta, row, sum);
}
