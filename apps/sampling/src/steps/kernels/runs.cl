// The last of `count` sorted starts that is at most `at`. The first is.
FUNCTION u32 run_of(GLOBAL const u32* starts, u32 count, u32 at) {
    u32 low = 0;
    while (count > 1) {
        const u32 half_count = count / 2;
        if (starts[low + half_count] <= at) low += half_count;
        count -= half_count;
    }
    return low;
}

// Opens a kernel whose last parameter is `n`, and which has a work-item for each `i` below that.
#define EACH(i)                 \
    if (GLOBAL_ID >= n) return; \
    const u32 i = (u32)GLOBAL_ID
