// Folds neighbouring elements. A team of a power of two work-items gives one result, and a row's teams take turns along it.
// Unless there is one row, its length is a multiple of WIDTH.
KERNEL void fold_rows(Sizes sizes, OUT(Value, out) PARAMETERS) {
    BIND(out);
    OPEN(in);
    SHARED Value totals[GROUP];
    const u32 cell = (u32)(GLOBAL_ID / sizes.team), member = LOCAL_ID % sizes.team;
    const u32 row = cell / sizes.splits, turn = cell % sizes.splits * sizes.team + member;
    const u32 start = row * sizes.len, step = sizes.splits * sizes.team * WIDTH;
    const u32 len = row < sizes.outer ? sizes.len : 0, whole = len - len % WIDTH;

    Values own;
    LANES own.lanes[lane] = NEUTRAL;
#pragma unroll 4
    for (u32 at = turn * WIDTH; at < whole; at += step) {
        const Values next = several(in, start + at);
        LANES own.lanes[lane] = combine(own.lanes[lane], next.lanes[lane]);
    }
    Value total = NEUTRAL;
    LANES total = combine(total, own.lanes[lane]);
#pragma unroll 1
    for (u32 at = whole; WIDTH > 1 && turn == 0 && at < len; at++) total = combine(total, one(in, start + at));

    totals[LOCAL_ID] = total;
    BARRIER();
    if (member < 16) {
        for (u32 other = 16; other < sizes.team; other += 16) total = combine(total, totals[LOCAL_ID + other]);
        totals[LOCAL_ID] = total;
    }
    BARRIER();
    if (member == 0 && row < sizes.outer) {
        for (u32 other = 1; other < min(sizes.team, 16u); other++) total = combine(total, totals[LOCAL_ID + other]);
        out[cell] = sizes.continues ? combine(out[cell], total) : total;
    }
}
