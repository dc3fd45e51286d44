// Scans the lanes of a tile through shared memory. Returns the sum that earlier lanes leave for the row that is open
// at this lane's start, and sets `ends_before` to how many rows end in earlier lanes.
FUNCTION real scan_tile(LOCAL real* rests, LOCAL u32* all_ends, real rest, u32 ends, u32* ends_before) {
    rests[LOCAL_ID] = rest;
    all_ends[LOCAL_ID] = ends;
    BARRIER();
    real carried = 0;
    *ends_before = 0;
    for (u32 earlier = LOCAL_ID - LOCAL_ID % LANES; earlier < LOCAL_ID; earlier++) {
        carried = all_ends[earlier] ? rests[earlier] : carried + rests[earlier];
        *ends_before += all_ends[earlier];
    }
    return carried;
}
