#ifdef make_queries_ENTRY
// `table` has, for each batch: its first query, where its nodes start, and the first of those in the frontier.
KERNEL void make_queries(IN(u32, table), IN(Node, nodes), IN(Tree, trees), OUT(Query, queries), u64 stage, u32 batches,
                         u32 n) {
    BIND(table);
    BIND(nodes);
    BIND(trees);
    BIND(queries);
    EACH(i);
    const u32 batch = run_of(table, batches, i), target = table[2 * batches + batch] + i - table[batch];
    const Node node = nodes[table[batches + batch] + target];
    const Tree tree = trees[node.tree];
    const Query query = {node.index, node.tree, target, batch, random_bits(random_bits(tree.key, stage), node.index), tree.time};
    queries[i] = query;
}
#endif

#ifdef unroute_ENTRY
// For each edge in the order of the queries, where it is among the edges in the order in which their queries were sent.
KERNEL void unroute(IN(u32, starts), IN(u32, places), IN(u32, sent_starts), OUT(u32, order), u32 queries, u32 n) {
    BIND(starts);
    BIND(places);
    BIND(sent_starts);
    BIND(order);
    EACH(i);
    const u32 query = run_of(starts, queries, i);
    order[i] = sent_starts[places[query]] + i - starts[query];
}
#endif
