// scan_shared.cl for a tile that is one warp: five rounds of shuffles, with no shared memory and no barrier.
FUNCTION real scan_tile(real*, u32*, real rest, u32 ends, u32* ends_before) {
    const u32 ALL = 0xffffffff, lane = LOCAL_ID % LANES;
    // The open row's sum reaches back to the last lane, this one included, in which a row ends.
    const u32 ending_lanes = __ballot_sync(ALL, ends) & (ALL >> (LANES - 1 - lane));
    const u32 reach = lane - (31 - __clz(ending_lanes | 1));
    u32 ends_so_far = ends;
#pragma unroll
    for (u32 distance = 1; distance < LANES; distance *= 2) {
        const real earlier_rest = __shfl_up_sync(ALL, rest, distance);
        const u32 earlier_ends = __shfl_up_sync(ALL, ends_so_far, distance);
        if (distance <= reach) rest += earlier_rest;
        if (distance <= lane) ends_so_far += earlier_ends;
    }
    *ends_before = ends_so_far - ends;
    const real carried = __shfl_up_sync(ALL, rest, 1);
    return lane == 0 ? 0 : carried;
}
