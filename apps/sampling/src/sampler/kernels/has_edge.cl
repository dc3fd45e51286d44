// Whether each pair of a source and one of this rank's targets is an edge.
KERNEL void has_edge(IN(u32, pairs), IN(u32, offsets), IN(Edge, edges), OUT(u8, answers), u32 first_row, u32 rows, u32 n) {
    BIND(pairs);
    BIND(offsets);
    BIND(edges);
    BIND(answers);
    EACH(i);
    const u32 source = pairs[2 * i], row = pairs[2 * i + 1] - first_row, end = row < rows ? offsets[row + 1] : 0;
    u32 low = row < rows ? offsets[row] : 0;
    for (u32 high = end; low < high;) {
        const u32 middle = low + (high - low) / 2;
        if (edges[middle].sorted_source < source) low = middle + 1;
        else high = middle;
    }
    answers[i] = low < end && edges[low].sorted_source == source;
}
