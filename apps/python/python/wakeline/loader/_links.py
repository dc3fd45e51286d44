"""Batches around links."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.sampler import NegativeSampling

from ._base import Inputs, Loader
from ._graph import integers, pairs, store_of, tensor_of, vector
from ._subgraph import Subgraph


class LinkNeighborLoader(Loader, pyg.LinkNeighborLoader):  # type: ignore[misc]
    """PyG's `LinkNeighborLoader`: samples the neighbors of both ends of links.

    Each batch has `edge_label_index` and any `edge_label`, in which negatives follow the
    links. With triplet negatives it has `src_index`, `dst_pos_index` and `dst_neg_index`
    in their place. Unlike PyG's, a negative is never an edge of the graph or a loop.

    Args:
        edge_label_index: The links, by default all edges. For a `HeteroData`, an edge
            type, or a pair of that and the links.
        edge_label: A label for each link. With binary negatives, those get 0, and labels
            whose least is 0 are raised by 1.
        edge_label_time: A time for each link. It goes with `time_attr`.
        neg_sampling: `binary`, `triplet`, or PyG's `NegativeSampling` with no weights.
        neg_sampling_ratio: The number of binary negatives for each link.

    The other arguments are those of `NeighborLoader`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.edge_label_index = edge_label_index
        self.neg_sampling: Any = (
            ("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling
        )
        self._labels = edge_label
        self._times = edge_label_time
        super().__init__(
            data,
            num_neighbors,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
            transform=transform,
            **kwargs,
        )
        self._labels = labels = self._of_all_ranks(self._labels)
        if self._inputs.negatives and labels is not None and labels.numel() > 0:
            self._labels = labels + 1 if labels.min() == 0 else labels

    def _read_inputs(self, is_temporal: bool) -> Inputs:
        self.neg_sampling = NegativeSampling.cast(self.neg_sampling)
        if self._labels is not None:
            self._labels = tensor_of("edge_label", self._labels)
        key, links = self._split_type()
        if links is None:
            if key not in self._graph.edge_types:
                raise ValueError(f"{key} is not among {self._graph.edge_types}")
            links = store_of(self.data, key).edge_index
        ids = pairs("edge_label_index", links).to("cpu", copy=True)
        for own, node_type in zip(ids, self._graph.ends(key), strict=True):
            self._graph.check_ids("edge_label_index", own, node_type)
        count = ids.shape[1]
        if self._labels is not None and self._labels.shape[:1] != (count,):
            raise ValueError(
                f"edge_label has the shape {tuple(self._labels.shape)} for {count} links"
            )

        if (self._times is not None) != is_temporal:
            raise ValueError("edge_label_time and time_attr need each other")
        times = None
        if is_temporal:
            given = integers("edge_label_time", self._times)
            times = vector("edge_label_time", given, count).cpu().clone()
        if self.neg_sampling is None:
            return Inputs(key, ids, times)
        self._check_negatives()
        each = math.ceil(self.neg_sampling.amount)
        return Inputs(key, ids, times, each, self.neg_sampling.is_triplet())

    def _split_type(self) -> tuple[Any, Any]:
        given = self.edge_label_index
        if self._graph.edge_types == [None]:
            return None, given
        if isinstance(given, list | tuple) and len(given) in (2, 3):
            key, links = (given, None) if isinstance(given[0], str) else given[:2]
            if isinstance(key, list | tuple):
                # PyG lets the relation be left out, if that leaves no doubt.
                key = self.data._to_canonical(*key)
                if len(key) == 3:
                    return key, links
        raise ValueError(
            "for a HeteroData, edge_label_index must be an edge type, "
            "or a pair of that and the links"
        )

    def _check_negatives(self) -> None:
        negatives = self.neg_sampling
        if negatives.src_weight is not None or negatives.dst_weight is not None:
            raise NotImplementedError(
                "Wakeline's negatives are uniform, with no weights"
            )
        if self._graph.node_times:
            raise NotImplementedError(
                "with times on the nodes, a negative could be a node of the future: "
                "put the times on the edges, or give the negatives as labelled links"
            )
        if negatives.is_triplet() and self._labels is not None:
            raise ValueError("triplet negatives go with no edge_label")

    def _arrange(self, subgraph: Subgraph) -> None:
        """A negative's disjoint subgraph gets the number of its link."""
        links, each = subgraph.size, self._inputs.negatives
        for nodes in subgraph.nodes:
            if nodes.batch is not None and each > 0:
                of_negative = (nodes.batch - links) // each
                nodes.batch = torch.where(nodes.batch < links, nodes.batch, of_negative)

    def _describe_seeds(self, batch: Any, subgraph: Subgraph) -> None:
        key = self._inputs.key
        store = store_of(batch, key)
        store["input_id"] = subgraph.input_id
        links, each = subgraph.size, self._inputs.negatives
        ends = subgraph.seed_index.view(2, links * (1 + each))
        negatives = ends[:, links:].view(2, links, each)
        times = (
            None if self._seed_times is None else self._seed_times[subgraph.input_id]
        )

        if self._inputs.keeps_sources:
            sources = store_of(batch, key and key[0])
            targets = store_of(batch, key and key[-1])
            sources["src_index"] = ends[0, :links]
            targets["dst_pos_index"] = ends[1, :links]
            targets["dst_neg_index"] = negatives[1].squeeze(-1)
            sources["seed_time"] = targets["seed_time"] = times
            store["edge_label_index"] = store["edge_label_time"] = None
            return

        labels = None if self._labels is None else self._labels[subgraph.input_id]
        if each > 0:
            # PyG has the first negative of every link, then the second, and so on.
            kept = math.ceil(links * self.neg_sampling.amount)
            ends = torch.cat([ends[:, :links], negatives.mT.flatten(1)[:, :kept]], 1)
            labels = torch.ones(links, device=self.device) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(kept, *labels.shape[1:])])
            times = None if times is None else times.repeat(1 + each)[: links + kept]
        store["edge_label_index"] = ends
        store["edge_label"] = labels
        store["edge_label_time"] = times
