
// Adds sorted entries to their clusters' sums, with no atomics. A cluster has its weighted, centred values, then its weight, then
// its number of rows that have any weight.
//
// A work-item takes one column of SPAN_ENTRIES entries. It adds the runs of a label that start there to the sums itself. A run that
// goes on from the span before becomes a carry, which `add_carries` adds in order.

#define REMOVES 0x80000000u
#define LABEL_AT(at) entries[2 * (at) + 1]

// Column 0 also sees to the weight and the count.
FUNCTION void put(GLOBAL f64* to, bool adds, u32 column, u32 dims, f64 sum, f64 weight, f64 count) {
    to[column] = adds ? to[column] + sum : sum;
    if (column > 0) return;
    to[dims] = adds ? to[dims] + weight : weight;
    to[dims + 1] = adds ? to[dims + 1] + count : count;
}

KERNEL void add_entries(POINTS, IN(f64, weights), IN(real, centre), IN(u32, starts), IN(u32, entries), OUT(f64, sums),
                        OUT(f64, carries)) {
    BIND_POINTS;
    BIND(weights);
    BIND(centre);
    BIND(starts);
    BIND(entries);
    BIND(sums);
    BIND(carries);
    const u32 all = starts[shape.k], width = shape.dims + 2;
    const u64 items = (u64)((all + SPAN_ENTRIES - 1) / SPAN_ENTRIES) * shape.dims;
    for (u64 item = GLOBAL_ID; item < items; item += (u64)GROUP_COUNT * GROUP_SIZE) {
        const u32 span = item / shape.dims, column = item % shape.dims;
        const u32 first = span * SPAN_ENTRIES, end = min(first + SPAN_ENTRIES, all);
        const f64 middle = centre[column];
        u32 label = LABEL_AT(first);
        bool starts_here = first == 0 || LABEL_AT(first - 1) != label;
        f64 sum = 0, weight = 0;
        i32 count = 0;
        for (u32 start = first; start < end; start += 8) {
            // All eight loads are in flight before the first is used.
            u32 rows[8], labels[8];
            real loaded[8];
            UNROLL for (u32 i = 0; i < 8; i++) {
                const u32 at = min(start + i, end - 1);
                rows[i] = entries[2 * at];
                labels[i] = LABEL_AT(at);
                loaded[i] = VALUE(rows[i] & ~REMOVES, column);
            }
            UNROLL for (u32 i = 0; i < 8; i++) {
                if (start + i >= end) break;
                if (labels[i] != label) {
                    put(starts_here ? sums + (u64)label * width : carries + (u64)span * width, starts_here, column, shape.dims,
                        sum, weight, count);
                    label = labels[i];
                    starts_here = true;
                    sum = weight = count = 0;
                }
                const f64 own = WEIGHT(rows[i] & ~REMOVES), signed_own = rows[i] & REMOVES ? -own : own;
                sum += signed_own * ((f64)loaded[i] - middle);
                weight += signed_own;
                count += (signed_own > 0) - (signed_own < 0);
            }
        }
        put(starts_here ? sums + (u64)label * width : carries + (u64)span * width, starts_here, column, shape.dims, sum, weight,
            count);
    }
}

// A work-item takes one number of one cluster.
KERNEL void add_carries(u32 k, u32 width, IN(u32, starts), IN(f64, carries), OUT(f64, sums)) {
    BIND(starts);
    BIND(carries);
    BIND(sums);
    const u32 label = GLOBAL_ID / width, column = GLOBAL_ID % width;
    if (label >= k) return;
    const u32 first = starts[label] / SPAN_ENTRIES + 1, end = (starts[label + 1] + SPAN_ENTRIES - 1) / SPAN_ENTRIES;
    if (first >= end || starts[label] == starts[label + 1]) return;
    f64 sum = sums[GLOBAL_ID];
    UNROLL_8 for (u32 span = first; span < end; span++) sum += carries[(u64)span * width + column];
    sums[GLOBAL_ID] = sum;
}
