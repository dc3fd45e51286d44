// Copies the listed rows of x, each `columns` wide, one after another into `packed`. One work-item an element.
KERNEL void pack(IN(u32, rows), IN(real, x), OUT(real, packed), u64 columns, u64 len) {
    BIND(rows);
    BIND(x);
    BIND(packed);
    const u64 at = GLOBAL_ID;
    if (at >= len) return;
    packed[at] = columns == 1 ? x[rows[at]] : x[rows[at / columns] * columns + at % columns];
}
