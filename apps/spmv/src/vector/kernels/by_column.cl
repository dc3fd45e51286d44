// Updates and reductions by column, of vectors that are stored row by row.
//
// A group takes STEPS strides, each a whole number of rows, so a work-item stays in one column and the loads coalesce.
// Each column gets SUMS partial results from each group.

typedef struct {
    f64 a, b;
    u64 len;
    // `given` has a bit for each of the four arrays of factors, then one for z and one for y.
    u32 columns, reduction, given, unused;
} Call;

// For a Euclidean norm, very large and very small terms are scaled and summed apart, so that no square leaves the range.
FUNCTION void include(f64* sums, u32 reduction, f64 x, f64 y) {
    const f64 size = fabs(x);
    if (reduction == DOT) sums[0] += x * y;
    if (reduction == ONE) sums[0] += size;
    if (reduction == MAX) sums[0] = merge(1, sums[0], size);
    if (reduction == TWO) {
        if (size > LARGE) sums[1] += (size * (1 / SHIFT)) * (size * (1 / SHIFT));
        else if (size < 1 / LARGE) sums[2] += (size * SHIFT) * (size * SHIFT);
        else sums[0] += size * size;
    }
}

// With y, y = a x + b y, and the reduction is of the new y. Without, it is of x. A dot product is with z, or else with itself.
KERNEL void by_column(IN(real, x), IN(real, z), IN(f64, a_above), IN(f64, a_below), IN(f64, b_above), IN(f64, b_below),
                      OUT(real, y), OUT(f64, partials), Call call) {
    BIND(x);
    BIND(z);
    BIND(a_above);
    BIND(a_below);
    BIND(b_above);
    BIND(b_below);
    BIND(y);
    BIND(partials);
    SHARED f64 shared[SUMS * GROUP];
    const u32 column = LOCAL_ID % call.columns, stride = GROUP / call.columns * call.columns, given = call.given;
    const real a = call.a * (given & 1 ? a_above[column] : 1) / (given & 2 ? a_below[column] : 1);
    const real b = call.b * (given & 4 ? b_above[column] : 1) / (given & 8 ? b_below[column] : 1);
    const u64 first = (u64)GROUP_ID * STEPS * stride + LOCAL_ID, end = LOCAL_ID < stride ? call.len : 0;

    real own[STEPS], old[STEPS], other[STEPS];
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = first + step * stride;
        own[step] = at < end ? x[at] : 0;
        other[step] = given & 16 && at < end ? z[at] : 0;
        old[step] = given & 32 && b != 0 && at < end ? y[at] : 0;
    }
    f64 sums[SUMS] = {0};
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = first + step * stride;
        if (given & 32 && at < end) y[at] = own[step] = a * own[step] + b * old[step];
        include(sums, call.reduction, own[step], given & 16 ? other[step] : own[step]);
    }

#pragma unroll
    for (u32 k = 0; k < SUMS; k++) shared[k * GROUP + LOCAL_ID] = sums[k];
    const u32 used = call.reduction == TWO ? SUMS : call.reduction != NONE;
    for (u32 width = GROUP / 2; width > 0; width /= 2) {
        BARRIER();
        const u32 reach = width * call.columns;
        for (u32 k = 0; k < used && LOCAL_ID < reach && LOCAL_ID + reach < GROUP; k++) {
            LOCAL f64* total = shared + k * GROUP + LOCAL_ID;
            *total = merge(call.reduction == MAX, *total, total[reach]);
        }
    }
    for (u32 k = 0; k < SUMS && LOCAL_ID < call.columns; k++) {
        partials[(u64)(k * call.columns + column) * GROUP_COUNT + GROUP_ID] = shared[k * GROUP + LOCAL_ID];
    }
}

// The Euclidean norms, from their three sums.
KERNEL void take_roots(IN(f64, sums), OUT(f64, norms), u32 columns) {
    BIND(sums);
    BIND(norms);
    if (LOCAL_ID >= columns) return;
    GLOBAL const f64* own = sums + LOCAL_ID;
    norms[LOCAL_ID] = hypot(hypot(sqrt(own[columns]) * SHIFT, sqrt(own[0])), sqrt(own[2 * columns]) / SHIFT);
}
