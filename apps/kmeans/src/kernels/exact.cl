
// Squared distances as sums of squared differences, which nothing can cancel. A group of 256 takes 64 rows through all the
// centroids, 16 × SPAN at a time and 16 columns at a time. Each work-item has 4 rows and SPAN centroids.
//
// `nearest` keeps only each row's best, with ties to the lowest index. `distances` writes them all. With IS_LISTED, the rows are
// those in a list whose length is on the device. That is usually short, so the centroids are then cut into slices for the idle
// groups, and `choose` takes the best of each row's slices.

#define TILE_ROWS 64
#define DEPTH 16

#if IS_LISTED
struct Winner {
    f64 distance;
    u32 label;
};

// There is room for eight winners for each row of the batch.
FUNCTION u32 slices_for(Shape shape, u32 count, u32 groups) {
    return max(min(min(groups / (count / TILE_ROWS + 1), 8 * shape.rows / max(count, 1u)), shape.k / (16 * SPAN)), 1u);
}

KERNEL void choose(Shape shape, u32 groups, const Winner* winners, const u32* list, const u32* counts, u32* labels) {
    const u32 count = counts[1], slices = slices_for(shape, count, groups);
    for (u32 position = GLOBAL_ID; position < count; position += GROUP_COUNT * GROUP_SIZE) {
        Winner best = winners[position];
        for (u32 slice = 1; slice < slices; slice++) {
            const Winner next = winners[slice * count + position];
            if (next.distance < best.distance || (next.distance == best.distance && next.label < best.label)) best = next;
        }
        labels[list[position]] = best.label;
    }
}
#endif

#if WRITES_ALL
KERNEL void distances(POINTS, IN(real, centroids), OUT(f64, results)) {
#elif IS_LISTED
KERNEL void nearest(POINTS, IN(real, centroids), OUT(Winner, results), IN(u32, list), IN(u32, counts)) {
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
    const u32 count = counts[1], slices = slices_for(shape, count, GROUP_COUNT);
#define ROW(position) list[position]
    for (u32 item = GROUP_ID; item / slices * TILE_ROWS < count; item += GROUP_COUNT)
#else
    const u32 count = shape.rows, slices = 1, item = GROUP_ID;
#define ROW(position) (position)
#endif
    {
        const u32 first = item / slices * TILE_ROWS, slice = item % slices;
        u32 rows[4], labels[4];
        real best[4], factor[4];
        for (u32 i = 0; i < 4; i++) {
            rows[i] = ROW(min(first + down + 16 * i, count - 1));
            factor[i] = FACTOR(rows[i]);
            best[i] = INFINITY;
            labels[i] = 0;
        }
        for (u32 base = slice * 16 * SPAN; base < shape.k; base += slices * 16 * SPAN) {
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
#if IS_LISTED
            results[slice * count + first + own] = {least, label};
#else
            results[first + own] = label;
#endif
        }
#endif
    }
}
