// Transposes each of a stack of matrices, through squares of SIDE × SIDE, so that both reads and writes are of neighbours.
// An element is PARTS of the type WORD.

typedef struct {
    WORD parts[PARTS];
} Item;

KERNEL void swap_axes(IN(Item, from), OUT(Item, to), u64 rows, u64 columns) {
    BIND(from);
    BIND(to);
    SHARED Item square[SIDE][SIDE + 1];
    const u64 across = (columns + SIDE - 1) / SIDE, down = (rows + SIDE - 1) / SIDE;
    const u64 left = GROUP_ID % across * SIDE, top = GROUP_ID / across % down * SIDE;
    const u64 start = GROUP_ID / across / down * rows * columns;
    const u32 x = LOCAL_ID % SIDE, y = LOCAL_ID / SIDE;
    if (top + y < rows && left + x < columns) square[y][x] = from[start + (top + y) * columns + left + x];
    BARRIER();
    if (left + y < columns && top + x < rows) to[start + (left + y) * rows + top + x] = square[x][y];
}
