// How a block's kernels store a row's sum. With TARGETED, the block has only some rows of y, which `targets` lists.
#define OUTPUT_PARAMETERS IN(u32, targets), OUT(real, y), real alpha, real beta

// With beta zero, y is not read, so a NaN there does not survive.
FUNCTION void store(GLOBAL const u32* targets, GLOBAL real* y, real alpha, real beta, u32 row, real sum) {
    const u32 at = TARGETED ? targets[row] : row;
    y[at] = beta == 0 ? alpha * sum : alpha * sum + beta * y[at];
}
