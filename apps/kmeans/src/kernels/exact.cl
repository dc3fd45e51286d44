
// Squared distances as sums of squared differences, which nothing can cancel. A group of 256 takes 64 rows through all the
// centroids, 16 × SPAN at a time and 16 columns at a time. Each work-item has 4 rows and SPAN centroids.
//
// `nearest` keeps only each row's best, with ties to the lowest index. `distances` writes them all. With IS_LISTED, the rows are
// those in a list whose length is on the device.

#define TILE_ROWS 64
#define DEPTH 16

#if WRITES_ALL
KERNEL void distances(POINTS, IN(real, centroids), OUT(f64, results)) {
#elif IS_LISTED
KERNEL void nearest(POINTS, IN(real, centroids), OUT(u32, results), IN(u32, list), IN(u32, counts)) {
#else
KERNEL void nearest(POINTS, IN(real, centroids), OUT(u32, results)) {
#endif
    BIND_POINTS;
    BIND(centroids);
    BIND(results);
    SHARED real of_rows[DEPTH][TILE_ROWS + 1], of_centroids[DEPTH][16 * SPAN + 1];
    SHARED u32 winners[16][TILE_ROWS + 1];
    const u32 across = LOCAL_ID % 16, down = LOCAL_ID / 16;
#if IS_LISTED
    BIND(list);
    BIND(counts);
    const u32 count = counts[1];
#define ROW(position) list[position]
    for (u32 first = GROUP_ID * TILE_ROWS; first < count; first += GROUP_COUNT * TILE_ROWS)
#else
    const u32 count = shape.rows, first = GROUP_ID * TILE_ROWS;
#define ROW(position) (position)
#endif
    {
        u32 rows[4], labels[4];
        real best[4], factor[4];
        for (u32 i = 0; i < 4; i++) {
            rows[i] = ROW(min(first + down + 16 * i, count - 1));
            factor[i] = FACTOR(rows[i]);
            best[i] = INFINITY;
            labels[i] = 0;
        }
        for (u32 base = 0; base < shape.k; base += 16 * SPAN) {
            real sums[4][SPAN];
            for (u32 i = 0; i < 4; i++) {
                for (u32 j = 0; j < SPAN; j++) sums[i][j] = 0;
            }
            for (u32 start = 0; start < shape.dims; start += DEPTH) {
                const u32 column = min(start + across, shape.dims - 1), depth = min(shape.dims - start, (u32)DEPTH);
                BARRIER();
                for (u32 i = 0; i < 4; i++) of_rows[across][down + 16 * i] = STORED(rows[i], column) * factor[i];
                for (u32 j = 0; j < SPAN; j++) {
                    const u64 centroid = min(base + down + 16 * j, shape.k - 1);
                    of_centroids[across][down + 16 * j] = centroids[centroid * shape.dims + column];
                }
                BARRIER();
                for (u32 step = 0; step < depth; step++) {
                    for (u32 i = 0; i < 4; i++) {
                        for (u32 j = 0; j < SPAN; j++) {
                            const real difference = of_rows[step][down + 16 * i] - of_centroids[step][across + 16 * j];
                            sums[i][j] += difference * difference;
                        }
                    }
                }
            }
            for (u32 i = 0; i < 4; i++) {
                for (u32 j = 0; j < SPAN; j++) {
                    const u32 centroid = base + across + 16 * j;
#if WRITES_ALL
                    if (centroid < shape.k && first + down + 16 * i < count) {
                        results[(u64)rows[i] * shape.k + centroid] = sums[i][j];
                    }
#else
                    if (centroid < shape.k && sums[i][j] < best[i]) {
                        best[i] = sums[i][j];
                        labels[i] = centroid;
                    }
#endif
                }
            }
        }
#if !WRITES_ALL
        BARRIER();
        for (u32 i = 0; i < 4; i++) {
            of_rows[across][down + 16 * i] = best[i];
            winners[across][down + 16 * i] = labels[i];
        }
        BARRIER();
        const u32 own = LOCAL_ID;
        if (own < TILE_ROWS && first + own < count) {
            real least = of_rows[0][own];
            u32 label = winners[0][own];
            for (u32 other = 1; other < 16; other++) {
                const real distance = of_rows[other][own];
                if (distance < least || (distance == least && winners[other][own] < label)) {
                    least = distance;
                    label = winners[other][own];
                }
            }
            results[ROW(first + own)] = label;
        }
#endif
    }
}
