// Reductions over a group of GROUP work-items, in one order on CUDA and OpenCL: a tree within each 32, and then along those.

// A maximum keeps a NaN.
FUNCTION f64 merge(int is_max, f64 total, f64 part) {
    return !is_max ? total + part : part > total || part != part ? part : total;
}

#ifdef WAKELINE_CUDA
#define SLOTS (GROUP / 32)
#else
#define SLOTS GROUP
#endif

// Leaves `count` results in the first work-item's `values`. All must call it. `shared` has SLOTS elements for each.
FUNCTION void merge_group(LOCAL f64* shared, int is_max, f64* values, const u32 count) {
#ifdef WAKELINE_CUDA
#pragma unroll
    for (u32 k = 0; k < count; k++) {
        for (u32 width = 16; width > 0; width /= 2) values[k] = merge(is_max, values[k], __shfl_down_sync(~0u, values[k], width));
        if (LOCAL_ID % 32 == 0) shared[k * SLOTS + LOCAL_ID / 32] = values[k];
    }
#else
    for (u32 k = 0; k < count; k++) shared[k * SLOTS + LOCAL_ID] = values[k];
    BARRIER();
    for (u32 k = 0; k < count && LOCAL_ID < GROUP / 32; k++) {
        LOCAL f64* own = shared + k * SLOTS + LOCAL_ID * 32;
        for (u32 width = 16; width > 0; width /= 2) {
            for (u32 at = 0; at < width; at++) own[at] = merge(is_max, own[at], own[at + width]);
        }
        values[k] = own[0];
    }
#endif
    BARRIER();
    if (LOCAL_ID == 0) {
#pragma unroll
        for (u32 k = 0; k < count; k++) {
            for (u32 at = 1; at < GROUP / 32; at++) values[k] = merge(is_max, values[k], shared[k * SLOTS + at * (32 * SLOTS / GROUP)]);
        }
    }
}

// One work-item's share of `len` partial results.
FUNCTION f64 merge_share(GLOBAL const f64* partials, int is_max, u32 len) {
    f64 total = 0;
#pragma unroll 8
    for (u32 at = LOCAL_ID; at < len; at += GROUP) total = merge(is_max, total, partials[at]);
    return total;
}
