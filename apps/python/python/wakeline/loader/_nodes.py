"""Batches around nodes."""

from collections.abc import Callable
from typing import Any

import torch
from torch_geometric import loader as pyg

from ._base import Inputs, Loader
from ._graph import integers, store_of, tensor_of, vector
from ._subgraph import Subgraph


class NeighborLoader(Loader, pyg.NeighborLoader):  # type: ignore[misc]
    """PyG's `NeighborLoader`: samples the neighbors of seed nodes, hop by hop.

    Each batch is a `Data` or a `HeteroData` like `data`, whose first `batch_size` nodes
    are its seeds. It has the rows of every attribute, with `n_id`, `e_id`, `input_id`,
    `num_sampled_nodes` and `num_sampled_edges`. Later batches are made meanwhile.

    Args:
        data: A `Data` or a `HeteroData`, with its edges as `edge_index`.
        num_neighbors: For each hop, how many incoming edges a node gets, up to 4,096, or
            -1 for all. A dictionary has such a list for each edge type.
        input_nodes: The seeds, as ids or a mask, by default all. For a `HeteroData`, a
            node type, or a pair of that and the seeds.
        input_time: A time for each seed, by default its node's.
        replace: Whether an edge can be drawn again.
        subgraph_type: `directional` or `bidirectional`.
        disjoint: Whether each seed gets a subgraph of its own, which `batch` names.
        temporal_strategy: `uniform` or `last`.
        time_attr: The attribute with integer times of the nodes or of the edges. A seed
            then gets only what is no later than its own time, in a disjoint subgraph.
        weight_attr: The attribute with the edges' weights, by which they are drawn.
        transform: A function that each batch passes through.

    Keyword Args:
        batch_size, shuffle, drop_last, sampler, generator: As for a `DataLoader`. Those
            for its workers, such as `num_workers`, are taken and have no effect.
        device: Where batches are made and returned: `cpu` or a CUDA device. The default
            is the card that any tensor of the data is on, or else the CPU.
        feature_memory: The most bytes of each attribute to copy to a card. The other
            rows stay in pinned memory.
        comm: An mpi4py communicator, whose ranks all make the loader and step through it
            together. Each gives a run of the nodes, any edges and any seeds. The ranks'
            nodes are laid end to end, and ids count through all of them.

    Example:
        >>> import torch, torch_geometric, wakeline
        >>> path = torch.tensor([[0, 1], [1, 2]])
        >>> data = torch_geometric.data.Data(x=torch.eye(3), edge_index=path)
        >>> batch = next(iter(wakeline.NeighborLoader(data, [5, 5], input_nodes=[2])))
        >>> batch.n_id
        tensor([2, 1, 0])
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.input_nodes = input_nodes
        self.input_time = input_time
        self._is_masked = False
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

    def _read_inputs(self, is_temporal: bool) -> Inputs:
        key, nodes = self._split_type()
        number = self._graph.node_type(key)
        own_count = self._graph.own_nodes[number]
        nodes = None if nodes is None else tensor_of("input_nodes", nodes).cpu()
        if nodes is None:
            ids = (
                torch.arange(own_count, device="cpu") + self._graph.first_nodes[number]
            )
        elif nodes.dtype == torch.bool:
            self._is_masked = True
            mask = vector("a mask of input_nodes", nodes, own_count)
            ids = mask.nonzero()[:, 0] + self._graph.first_nodes[number]
        elif nodes.dtype == torch.uint8:
            # PyTorch indexes by this type as a mask, and NumPy as ids.
            raise TypeError(
                "input_nodes of uint8 could be a mask or ids: make it bool or int64"
            )
        else:
            ids = vector(
                "input_nodes", integers("input_nodes", nodes), nodes.numel()
            ).clone()
            self._graph.check_ids("input_nodes", ids, number)

        times = None
        if self.input_time is not None:
            if not is_temporal:
                raise ValueError("input_time needs a time_attr")
            given = integers("input_time", self.input_time)
            times = vector("input_time", given, len(ids)).cpu().clone()
        elif is_temporal:
            if number not in self._graph.node_times:
                raise ValueError(
                    "the seeds have no times of their own: give input_time"
                )
            times = self._graph.node_times[number].cpu()[ids]
        return Inputs(key, ids[None], times)

    def _split_type(self) -> tuple[Any, Any]:
        given = self.input_nodes
        if self._graph.node_types == [None]:
            return None, given
        if isinstance(given, str):
            return given, None
        if (
            isinstance(given, list | tuple)
            and len(given) == 2
            and isinstance(given[0], str)
        ):
            return given[0], given[1]
        raise ValueError(
            "for a HeteroData, input_nodes must be a node type, "
            "or a pair of that and the seeds"
        )

    def _arrange(self, subgraph: Subgraph) -> None:
        subgraph.repeat_seeds(self._graph, self._type_number)

    def _describe_seeds(self, batch: Any, subgraph: Subgraph) -> None:
        store = store_of(batch, self._inputs.key)
        seeds = subgraph.nodes[self._type_number].n_id[: subgraph.size]
        # PyG counts the positions of a mask, and so gives the nodes' ids.
        store["input_id"] = seeds if self._is_masked else subgraph.input_id
        store["batch_size"] = subgraph.size
        if self.input_time is not None and self._seed_times is not None:
            store["seed_time"] = self._seed_times[subgraph.input_id]
