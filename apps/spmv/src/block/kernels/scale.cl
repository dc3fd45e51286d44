// y = beta y, for a block whose panels leave rows out. With beta zero, y is not read.
KERNEL void scale(OUT(real, y), real beta, u64 len) {
    BIND(y);
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = ((u64)GROUP_ID * STEPS + step) * GROUP_SIZE + LOCAL_ID;
        if (at < len) y[at] = beta == 0 ? 0 : beta * y[at];
    }
}
