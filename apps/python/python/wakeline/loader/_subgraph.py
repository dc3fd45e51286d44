"""A sampled batch as tensors, before it becomes a `Data`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from ._graph import Graph

if TYPE_CHECKING:
    from .._native import Batch


@dataclass
class Nodes:
    n_id: Tensor
    batch: Tensor | None
    num_sampled: list[int] | None
    #: The rows of the attributes that were prefetched, by name.
    rows: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Edges:
    edge_index: Tensor
    e_id: Tensor | None
    num_sampled: list[int] | None
    rows: dict[str, Tensor] = field(default_factory=dict)


class Subgraph:
    """Its nodes and edges are by type, in the order of the graph's."""

    def __init__(self, batch: "Batch", features: list[tuple[bool, int, str]]) -> None:
        #: The number of seeds or links, without negatives.
        self.size = batch["size"]
        seeds = from_dlpack(batch["seeds"])
        self.input_id = seeds[: self.size]
        self.seed_index = seeds[self.size :]
        self.nodes = [
            Nodes(
                from_dlpack(n_id), None if trees is None else from_dlpack(trees), counts
            )
            for n_id, trees, counts in batch["nodes"]
        ]
        self.edges = [
            Edges(from_dlpack(edge_index), from_dlpack(e_id), counts)
            for edge_index, e_id, counts in batch["edges"]
        ]
        for (is_of_edges, number, name), rows in zip(
            features, batch["features"], strict=True
        ):
            self.part(is_of_edges, number).rows[name] = from_dlpack(rows)

    def part(self, is_of_edges: bool, number: int) -> Nodes | Edges:
        return self.edges[number] if is_of_edges else self.nodes[number]

    def repeat_seeds(self, graph: Graph, node_type: int) -> None:
        """Lists a seed as often as it was given, each time with the edges into it.

        The sampler lists it once, but a script takes the first `batch_size` nodes for
        its seeds.
        """
        nodes = self.nodes[node_type]
        assert nodes.num_sampled is not None
        distinct = nodes.num_sampled[0]
        if distinct == self.size:
            return
        old = torch.arange(len(nodes.n_id), device=nodes.n_id.device)
        places = torch.arange(self.size, device=old.device)
        # The new position of each node, which for a seed is its first.
        moved = old + (self.size - distinct)
        moved.scatter_reduce_(0, self.seed_index, places, "amin", include_self=False)
        order = torch.cat([self.seed_index, old[distinct:]])
        nodes.n_id = nodes.n_id[order]
        nodes.rows = {name: rows[order] for name, rows in nodes.rows.items()}
        nodes.num_sampled[0] = self.size

        for key, edges in zip(graph.edge_types, self.edges, strict=False):
            source_type, target_type = graph.ends(key)
            sources, targets = edges.edge_index
            if source_type == node_type:
                sources = moved[sources]
            if target_type == node_type and edges.num_sampled:
                picks, new_targets = self._repeat_first_hop(edges, moved, distinct)
                sources, targets = sources[picks], new_targets
            edges.edge_index = torch.stack([sources, targets])

    def _repeat_first_hop(
        self, edges: Edges, moved: Tensor, distinct: int
    ) -> tuple[Tensor, Tensor]:
        """Which edge each new one is, and its target. Edges are in order of target."""
        assert edges.num_sampled is not None and edges.e_id is not None
        targets = edges.edge_index[1]
        first_hop = edges.num_sampled[0]
        degrees = torch.bincount(targets[:first_hop], minlength=distinct)
        counts = degrees[self.seed_index]
        seeds = torch.repeat_interleave(counts)
        shifts = degrees.cumsum(0)[self.seed_index] - counts.cumsum(0)
        repeated = torch.arange(len(seeds), device=seeds.device) + shifts[seeds]
        later = torch.arange(first_hop, len(targets), device=seeds.device)
        picks = torch.cat([repeated, later])
        edges.e_id = edges.e_id[picks]
        edges.rows = {name: rows[picks] for name, rows in edges.rows.items()}
        edges.num_sampled[0] = len(seeds)
        return picks, torch.cat([seeds, moved[targets[first_hop:]]])

    def make_bidirectional(self, graph: Graph) -> None:
        """Adds the reverse of each edge, by PyG's own rules."""
        by_type = dict(zip(graph.edge_types, self.edges, strict=False))
        rows = {key: edges.edge_index[0] for key, edges in by_type.items()}
        columns = {key: edges.edge_index[1] for key, edges in by_type.items()}
        ids: dict[Any, Any] = {key: edges.e_id for key, edges in by_type.items()}
        if None in by_type:
            one = SamplerOutput(
                self.nodes[0].n_id, rows[None], columns[None], ids[None]
            )
            one = one.to_bidirectional()
            rows, columns, ids = {None: one.row}, {None: one.col}, {None: one.edge}
        else:
            each: Any = HeteroSamplerOutput({}, rows, columns, ids).to_bidirectional()
            rows, columns, ids = each.row, each.col, each.edge
        self.edges = [
            Edges(torch.stack([rows[key], columns[key]]), ids[key], None)
            for key in by_type
        ]
        for nodes in self.nodes:
            nodes.num_sampled = None
