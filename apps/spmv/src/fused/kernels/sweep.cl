// The frame of a sweep, whose parts sweep.rs defines. A group takes STEPS × GROUP consecutive elements, loads them all
// before it uses any, and leaves one partial result for each sum.
#define let const real

KERNEL void NAME(IN(State, state), f64 value_0, f64 value_1, OUT(f64, partials), VECTORS u64 len, u32 given) {
    BIND(state);
    BIND(partials);
    SHARED f64 shared[SUMS * SLOTS + 1];
    DECLARE
    CONSTANTS
    const u64 first = (u64)GROUP_ID * STEPS * GROUP + LOCAL_ID, end = state->status == RUNNING ? len : 0;
    f64 sums[SUMS + 1] = {0};
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = first + step * GROUP;
        if (at < end) {
            LOAD
        }
    }
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = first + step * GROUP;
        if (at < end) {
            NAMES
            BODY
            STORE
        }
    }
#if SUMS > 0
    merge_group(shared, 0, sums, SUMS);
    if (LOCAL_ID == 0) {
#pragma unroll
        for (u32 k = 0; k < SUMS; k++) partials[(u64)k * GROUP_COUNT + GROUP_ID] = sums[k];
    }
#endif
}
