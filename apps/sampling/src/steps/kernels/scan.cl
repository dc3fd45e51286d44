// Exclusive prefix sums, in place, a tile of GROUP × STEPS to a group. Sums stop at the largest u32.

FUNCTION u32 add(u32 left, u32 right) { return left + right < left ? ~0u : left + right; }

#ifdef sum_tiles_ENTRY
KERNEL void sum_tiles(IN(u32, values), OUT(u32, totals), u32 n) {
    BIND(values);
    BIND(totals);
    SHARED u32 sums[GROUP];
    u32 sum = 0;
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = ((u64)GROUP_ID * STEPS + step) * GROUP + LOCAL_ID;
        sum = add(sum, at < n ? values[at] : 0);
    }
    sums[LOCAL_ID] = sum;
    BARRIER();
    if (LOCAL_ID < 16) {
        for (u32 other = LOCAL_ID + 16; other < GROUP; other += 16) sum = add(sum, sums[other]);
        sums[LOCAL_ID] = sum;
    }
    BARRIER();
    if (LOCAL_ID == 0) {
        for (u32 other = 1; other < 16; other++) sum = add(sum, sums[other]);
        totals[GROUP_ID] = sum;
    }
}
#endif

#ifdef scan_tiles_ENTRY
// A work-item scans STEPS neighbours, 16 work-items each scan 16 of those totals, and everyone adds up the rest.
// STEPS is odd, so that neighbouring work-items meet different banks. `starts` is not read for the first tile.
KERNEL void scan_tiles(OUT(u32, values), IN(u32, starts), u32 n) {
    BIND(values);
    BIND(starts);
    SHARED u32 tile[GROUP * STEPS], sums[GROUP], totals[GROUP / 16];
    const u64 first = (u64)GROUP_ID * STEPS * GROUP;
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u32 at = step * GROUP + LOCAL_ID;
        tile[at] = first + at < n ? values[first + at] : 0;
    }
    BARRIER();
    u32 sum = 0;
    for (u32 step = 0; step < STEPS; step++) sum = add(sum, tile[LOCAL_ID * STEPS + step]);
    sums[LOCAL_ID] = sum;
    BARRIER();
    if (LOCAL_ID < GROUP / 16) {
        u32 total = 0;
        for (u32 at = LOCAL_ID * 16; at < LOCAL_ID * 16 + 16; at++) {
            const u32 next = add(total, sums[at]);
            sums[at] = total;
            total = next;
        }
        totals[LOCAL_ID] = total;
    }
    BARRIER();
    sum = add(GROUP_ID ? starts[GROUP_ID] : 0, sums[LOCAL_ID]);
    for (u32 other = 0; other < LOCAL_ID / 16; other++) sum = add(sum, totals[other]);
    for (u32 step = 0; step < STEPS; step++) {
        const u32 next = add(sum, tile[LOCAL_ID * STEPS + step]);
        tile[LOCAL_ID * STEPS + step] = sum;
        sum = next;
    }
    BARRIER();
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u32 at = step * GROUP + LOCAL_ID;
        if (first + at < n) values[first + at] = tile[at];
    }
}
#endif
