
// Sets `to` to zero, or adds `from` to it.
KERNEL void merge_sums(OUT(f64, to), IN(f64, from), u64 len, u32 adds) {
    BIND(to);
    BIND(from);
    if (GLOBAL_ID < len) to[GLOBAL_ID] = adds ? to[GLOBAL_ID] + from[GLOBAL_ID] : 0;
}

FUNCTION f64 sum_of_group(LOCAL f64* parts, f64 own) {
    BARRIER();
    parts[LOCAL_ID] = own;
    BARRIER();
    f64 sum = 0;
    for (u32 other = 0; other < 64; other++) sum += parts[other];
    return sum;
}

// A group of 64 moves one centroid to the mean of its rows. It reports how far, as a square; what the old centroid adds to the
// inertia, beyond its rows' squared distances to the centre; and the number of those rows.
KERNEL void move_centroids(Shape shape, IN(f64, sums), IN(real, centre), IN(real, old), OUT(real, moved), OUT(f64, reports)) {
    BIND(sums);
    BIND(centre);
    BIND(old);
    BIND(moved);
    BIND(reports);
    SHARED f64 parts[64];
    GLOBAL const f64* const own = sums + (u64)GROUP_ID * (shape.dims + 2);
    const f64 weight = own[shape.dims], count = own[shape.dims + 1];

    f64 squares = 0;
    for (u32 column = LOCAL_ID; column < shape.dims && shape.is_cosine; column += 64) {
        const f64 mean = centre[column] + own[column] / weight;
        squares += mean * mean;
    }
    squares = sum_of_group(parts, squares);
    const f64 length = shape.is_cosine ? sqrt(squares) : 1;
    const bool stays = !(count > 0 && weight > 0 && length > 0);

    f64 shift = 0, inertia = 0;
    for (u32 column = LOCAL_ID; column < shape.dims; column += 64) {
        const u64 at = (u64)GROUP_ID * shape.dims + column;
        const f64 mean = (centre[column] + own[column] / weight) / length;
        const bool is_noise = fabs(mean - old[at]) <= NOISE * (fabs((f64)old[at]) + fabs((f64)centre[column]));
        const real value = stays || is_noise ? old[at] : (real)mean;
        const f64 step = (f64)value - old[at], centred = (f64)old[at] - centre[column];
        moved[at] = value;
        shift += step * step;
        inertia += centred * (weight * centred - 2 * own[column]);
    }
    shift = sum_of_group(parts, shift);
    inertia = sum_of_group(parts, inertia);
    if (LOCAL_ID == 0) {
        reports[3 * GROUP_ID] = shift;
        reports[3 * GROUP_ID + 1] = count > 0 ? inertia : 0;
        reports[3 * GROUP_ID + 2] = count;
    }
}
