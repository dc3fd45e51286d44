
// Sums of squares along rows, in f64. A group of 256 takes 16 rows, with 16 work-items on each.

FUNCTION f64 sum_of_row(LOCAL f64* parts, f64 own) {
    parts[LOCAL_ID] = own;
    BARRIER();
    f64 sum = 0;
    for (u32 lane = 0; lane < 16 && LOCAL_ID % 16 == 0; lane++) sum += parts[LOCAL_ID + lane];
    return sum;
}

// Each row's squared distance to the centroid of its label.
KERNEL void measure(POINTS, IN(real, centroids), IN(u32, labels), OUT(f64, distances)) {
    BIND_POINTS;
    BIND(centroids);
    BIND(labels);
    BIND(distances);
    SHARED f64 parts[256];
    const u32 row = min((u32)(GLOBAL_ID / 16), shape.rows - 1);
    f64 sum = 0;
    for (u32 column = LOCAL_ID % 16; column < shape.dims; column += 16) {
        const real value = VALUE(row, column);
        const f64 difference = (f64)value - centroids[(u64)labels[row] * shape.dims + column];
        sum += difference * difference;
    }
    sum = sum_of_row(parts, sum);
    if (GLOBAL_ID == 16 * (u64)row) distances[row] = sum;
}

// One over each row's length. A row that has no such number gets a NaN, for `inspect` to find.
KERNEL void find_factors(Shape shape, IN(element, values), OUT(real, factors)) {
    BIND_POINTS;
    SHARED f64 parts[256];
    const u32 row = min((u32)(GLOBAL_ID / 16), shape.rows - 1);
    f64 sum = 0;
    for (u32 column = LOCAL_ID % 16; column < shape.dims; column += 16) {
        const f64 value = STORED(row, column);
        sum += value * value;
    }
    const real factor = 1 / sqrt(sum_of_row(parts, sum));
    if (GLOBAL_ID == 16 * (u64)row) factors[row] = factor > 0 && factor < INFINITY ? factor : NAN;
}
