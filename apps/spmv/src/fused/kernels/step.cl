// The frame of a step, whose parts step.rs defines. One group adds up a sweep's partial results, and its first work-item
// runs the body.
#define let const f64
#define STATE (*state)
#define end_iteration(whole, norm) end_iteration(&whole, norm)

KERNEL void NAME(OUT(State, state), OUT(f64, numbers), IN(f64, partials), u32 len) {
    BIND(state);
    BIND(numbers);
    BIND(partials);
    SHARED f64 shared[SUMS * SLOTS + 1];
    f64 sums[SUMS + 1];
#if SUMS > 0
#pragma unroll
    for (u32 k = 0; k < SUMS; k++) sums[k] = merge_share(partials + (u64)k * len, 0, len);
    merge_group(shared, 0, sums, SUMS);
#endif
    if (LOCAL_ID == 0 && state->status == RUNNING) {
        NAMES
        BODY
    }
}
