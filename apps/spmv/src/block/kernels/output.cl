// How a block's kernels index their vectors, and store a row's sum. With TARGETED, the block has only some rows of y,
// which `targets` lists.
#define OUTPUT_PARAMETERS IN(u32, targets), OUT(real, y), real alpha, real beta, Band band

// The columns of x and y that one launch takes, of `stride` in all. If COLUMNS is 1, the vectors have only one.
typedef struct {
    u32 stride, first, count;
} Band;

FUNCTION int is_in(Band band, u32 column) { return COLUMNS == 1 || column < band.count; }

FUNCTION u64 place(Band band, u32 row, u32 column) {
    return COLUMNS == 1 ? row : (u64)row * band.stride + band.first + column;
}

// With beta zero, y is not read, so a NaN there does not survive.
FUNCTION void store(GLOBAL const u32* targets, GLOBAL real* y, real alpha, real beta, Band band, u32 row, u32 column,
                    real sum) {
    if (!is_in(band, column)) return;
    const u64 at = place(band, TARGETED ? targets[row] : row, column);
    y[at] = beta == 0 ? alpha * sum : alpha * sum + beta * y[at];
}
