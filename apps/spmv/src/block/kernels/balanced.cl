// y = alpha A x + beta y in the balanced format of balanced.rs, but for the carries.
//
// LANES work-items share a tile, and each sums STEPS consecutive entries. A row that begins and ends with one lane
// is stored at once. What a lane has left after its last row end passes, by a segmented scan, to the lane in which
// that row ends, or to the tile's carry. The order of additions is fixed, and a row's error is at most
// (length + 2) u sum |a x|.

KERNEL void balanced(IN(u32, first_rows), IN(u32, columns), IN(real, values), IN(real, x), OUT(real, carries),
                     OUTPUT_PARAMETERS) {
    BIND(first_rows);
    BIND(columns);
    BIND(values);
    BIND(x);
    BIND(carries);
    BIND(targets);
    BIND(y);
    SHARED real shared_rests[COLUMNS * GROUP];
    SHARED u32 shared_ends[COLUMNS * GROUP];
    const u64 tile = GLOBAL_ID / LANES;
    const u32 lane = LOCAL_ID % LANES;
    const u64 start = tile * LANES * STEPS + lane;

    u32 column[STEPS];
    real value[STEPS];
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) column[step] = LOAD_ONCE(columns + start + step * LANES);
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) value[step] = LOAD_ONCE(values + start + step * LANES);
    const u32 tile_row = first_rows[tile];

#pragma unroll
    for (u32 c = 0; c < COLUMNS; c++) {
        u32 ends = 0;
        real rest = 0, term[STEPS];
#pragma unroll
        for (u32 step = 0; step < STEPS; step++) {
            const u32 at = column[step] & ~ROW_END;
            term[step] = value[step] * (at != NO_COLUMN && is_in(band, c) ? x[place(band, at, c)] : 0);
        }
#pragma unroll
        for (u32 step = 0; step < STEPS; step++) {
            // From here on, a term is the sum of its row so far within this lane.
            term[step] += rest;
            rest = column[step] & ROW_END ? 0 : term[step];
            ends += column[step] >> 31;
        }

        u32 row;
        real carried = scan_tile(shared_rests + c * GROUP, shared_ends + c * GROUP, rest, ends, &row);
        row += tile_row;
        if (lane == LANES - 1) carries[tile * COLUMNS + c] = ends ? rest : carried + rest;
#pragma unroll
        for (u32 step = 0; step < STEPS; step++) {
            if (column[step] & ROW_END) {
                store(targets, y, alpha, beta, band, row++, c, carried + term[step]);
                carried = 0;
            }
        }
    }
}
