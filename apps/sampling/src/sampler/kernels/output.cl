#ifdef write_edges_ENTRY
// Moves one hop's edges to their batches. `table` has, for each batch: how far its edges move, where it starts, and its edges.
KERNEL void write_edges(IN(Pick, picks), IN(u32, sources), IN(u64, table), OUT(i64, edge_index), OUT(i64, e_id), u32 n) {
    BIND(picks);
    BIND(sources);
    BIND(table);
    BIND(edge_index);
    BIND(e_id);
    EACH(i);
    const Pick pick = picks[i];
    GLOBAL const u64* own = table + 3 * pick.batch;
    const u64 at = i + own[0];
    e_id[at] = pick.id;
    edge_index[at + own[1]] = sources[i];
    edge_index[at + own[1] + own[2]] = pick.target;
}
#endif

#ifdef write_nodes_ENTRY
KERNEL void write_nodes(IN(Node, nodes), IN(Tree, trees), OUT(u32, indices), OUT(i64, n_id), OUT(i64, subgraphs),
                        u32 is_disjoint, u32 n) {
    BIND(nodes);
    BIND(trees);
    BIND(indices);
    BIND(n_id);
    BIND(subgraphs);
    EACH(i);
    const Node node = nodes[i];
    indices[i] = node.index;
    n_id[i] = node.index;
    if (is_disjoint) subgraphs[i] = trees[node.tree].number;
}
#endif
