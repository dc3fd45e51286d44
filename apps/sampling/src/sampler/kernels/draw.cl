// Draws edges for the queries about this rank's rows. All arithmetic is on integers, so every device draws the same.

// The first of a row's running totals that is above `value`. The last is.
FUNCTION u32 first_above(GLOBAL const u64* totals, u32 len, u64 value) {
    u32 low = 0;
    for (u32 high = len - 1; low < high;) {
        const u32 middle = low + (high - low) / 2;
        if (totals[middle] > value) high = middle;
        else low = middle + 1;
    }
    return low;
}

#ifdef count_edges_ENTRY
// Finds the edges that a query may draw from, and how many it gets. `counts` has one more element, for the total.
KERNEL void count_edges(IN(Query, queries), IN(u32, offsets), IN(i64, times), IN(u32, positives), OUT(Span, spans),
                        OUT(u32, counts), Rule rule, u32 n) {
    BIND(queries);
    BIND(offsets);
    BIND(times);
    BIND(positives);
    BIND(spans);
    BIND(counts);
    EACH(i);
    if (i + 1 == n) {
        counts[i] = 0;
        return;
    }
    const u32 row = queries[i].index - rule.first_row;
    const u32 start = row < rule.rows ? offsets[row] : 0;
    u32 end = row < rule.rows ? offsets[row + 1] : 0;
    for (u32 low = start; rule.has_times && low < end;) {
        const u32 middle = low + (end - low) / 2;
        if (times[middle] > queries[i].time) end = middle;
        else low = middle + 1;
    }
    const u32 choices = rule.method >= WEIGHTED && end > start ? positives[end - 1] : end - start;
    const int replaces = rule.method == UNIFORM_REPLACING || rule.method == WEIGHTED_REPLACING;
    const u32 count = replaces && choices ? rule.fanout : min(rule.fanout, choices);
    const Span all = {start, end - start}, latest = {end - count, count};
    spans[i] = rule.method == LATEST ? latest : all;
    counts[i] = count;
}
#endif

#ifdef choose_by_weight_ENTRY
// Without replacement. A draw is a point in the weight that is left, which then steps over the edges already chosen.
// Those are kept in order.
KERNEL void choose_by_weight(IN(Query, queries), IN(Span, spans), IN(u32, starts), IN(u64, weights), OUT(u32, chosen),
                             u32 n) {
    BIND(queries);
    BIND(spans);
    BIND(starts);
    BIND(weights);
    BIND(chosen);
    EACH(i);
    const u32 count = starts[i + 1] - starts[i], len = spans[i].len;
    if (count == 0) return;
    GLOBAL const u64* totals = weights + spans[i].start;
    GLOBAL u32* own = chosen + starts[i];
    u64 left = totals[len - 1];
    for (u32 draw = 0; draw < count; draw++) {
        u64 point = random_below(queries[i].key, draw, left);
        u32 at = 0;
        for (; at < draw; at++) {
            const u64 before = own[at] ? totals[own[at] - 1] : 0;
            if (before > point) break;
            point += totals[own[at]] - before;
        }
        const u32 edge = first_above(totals, len, point);
        for (u32 later = draw; later > at; later--) own[later] = own[later - 1];
        own[at] = edge;
        left -= totals[edge] - (edge ? totals[edge - 1] : 0);
    }
}
#endif

#ifdef draw_edges_ENTRY
// A work-item for each edge. A uniform draw is one place of a Fisher-Yates shuffle, traced back through the swaps before
// it, so it needs no memory and its cost does not depend on the degree.
KERNEL void draw_edges(IN(Query, queries), IN(Span, spans), IN(u32, starts), IN(Edge, edges), IN(u64, weights),
                       IN(u32, chosen), OUT(Node, sources), OUT(Pick, picks), Rule rule, u32 query_count, u32 n) {
    BIND(queries);
    BIND(spans);
    BIND(starts);
    BIND(edges);
    BIND(weights);
    BIND(chosen);
    BIND(sources);
    BIND(picks);
    EACH(i);
    const u32 asker = run_of(starts, query_count, i), draw = i - starts[asker];
    const Query query = queries[asker];
    const Span span = spans[asker];
    u32 at = draw;
    if (rule.method == UNIFORM && span.len > rule.fanout) {
        at += (u32)random_below(query.key, draw, span.len - draw);
        for (u32 swap = draw; swap-- > 0;) {
            if (at == swap + (u32)random_below(query.key, swap, span.len - swap)) at = swap;
        }
    } else if (rule.method == UNIFORM_REPLACING) {
        at = (u32)random_below(query.key, draw, span.len);
    } else if (rule.method == WEIGHTED) {
        at = chosen[i];
    } else if (rule.method == WEIGHTED_REPLACING) {
        GLOBAL const u64* totals = weights + span.start;
        at = first_above(totals, span.len, random_below(query.key, draw, totals[span.len - 1]));
    }
    const Edge edge = edges[span.start + at];
    const Node source = {edge.source, query.tree};
    const Pick pick = {edge.id, query.target, query.batch};
    sources[i] = source;
    picks[i] = pick;
}
#endif
