"""The structure of a `Data` or a `HeteroData`, as a graph on a device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .. import _arrays, _native
from .._ranks import Ranks


class Edges(NamedTuple):
    node_types: tuple[int, int]
    sources: _native.Tensor
    targets: _native.Tensor
    weights: _native.Tensor | None
    times: _native.Tensor | None


def tensor_of(name: str, value: Any) -> Tensor:
    """`torch.as_tensor`, with an error that names the argument."""
    try:
        return torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{name} must be a tensor, an array or a list of numbers, "
            f"but this {type(value).__name__} gave: {error}"
        ) from None


def integers(name: str, value: Any) -> Tensor:
    """A tensor of int64, from anything that holds integers."""
    tensor = tensor_of(name, value)
    if hasattr(tensor, "as_tensor"):
        # PyG's `EdgeIndex` and `Index` wrap their memory.
        tensor = tensor.as_tensor()
    tensor = _arrays.dense(name, tensor)
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    if (is_inexact or tensor.dtype == torch.bool) and tensor.numel() > 0:
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor.long()  # type: ignore[no-any-return]


def pairs(name: str, value: Any) -> Tensor:
    tensor = integers(name, value)
    if tensor.ndim != 2 or len(tensor) != 2:
        raise ValueError(
            f"{name} must have the shape (2, n), not {tuple(tensor.shape)}"
        )
    return tensor


def vector(name: str, tensor: Tensor, length: int) -> Tensor:
    if tuple(tensor.shape) != (length,):
        raise ValueError(
            f"{name} must have the shape ({length},), not {tuple(tensor.shape)}"
        )
    return tensor


def store_of(data: Any, key: Any) -> Any:
    """The store of a node type or an edge type. A `Data` has only the type `None`."""
    return data.stores[0] if key is None else data[key]


def check_data(data: Any) -> None:
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            f"data must be a Data or a HeteroData, not {type(data).__name__}"
        )
    for store in data.edge_stores:
        if "adj_t" in store or "adj" in store:
            raise ValueError(
                "data must have its edges as edge_index alone, not as adj_t"
            )
    if not any("edge_index" in store for store in data.edge_stores):
        raise ValueError("data has no edge_index")


class Graph:
    """The types and their sizes, and the edges. Types are known by their positions.

    The ranks' nodes are laid end to end, so this rank's of a type start at `first_nodes`.
    """

    def __init__(self, data: Any, ranks: Ranks, time_attr: str | None) -> None:
        self._data = data
        self._ranks = ranks
        is_typed = isinstance(data, HeteroData)
        self.node_types: list[Any] = list(data.node_types) if is_typed else [None]
        self.edge_types: list[Any] = list(data.edge_types) if is_typed else [None]
        ranks.check_same("node or edge types", (self.node_types, self.edge_types))
        self.own_nodes = ranks.together(self._count_nodes)
        counts = ranks.gather(self.own_nodes)
        self.node_counts = [sum(of_type) for of_type in zip(*counts, strict=True)]
        self.first_nodes = [
            sum(of_type[: ranks.rank]) for of_type in zip(*counts, strict=True)
        ]
        if ranks.size > 1:
            self._check_shares()
        own_times = ranks.together(lambda: self._own_node_times(time_attr))
        ranks.check_same("node types with times", list(own_times))
        #: Those of all ranks' nodes, for each node type that has them.
        self.node_times = {
            number: times if ranks.is_alone else torch.cat(ranks.gather(times.cpu()))
            for number, times in own_times.items()
        }
        self._time_attr = time_attr

    def _check_shares(self) -> None:
        """Under PyG each rank has all the data, which here would count that many times."""

        def summary() -> list[tuple[int, int]]:
            stores = [
                store for store in self._data.edge_stores if "edge_index" in store
            ]
            lists = [pairs("edge_index", store.edge_index) for store in stores]
            return [(edges.shape[1], int(edges.sum())) for edges in lists]

        own = self._ranks.together(summary)
        is_same = [theirs == own for theirs in self._ranks.gather(own)]
        if all(is_same) and any(count > 0 for count, _ in own):
            raise ValueError(
                "all ranks gave the same edges, but with comm each gives only its share. "
                "If each has all the data, leave comm out and divide input_nodes."
            )

    def _count_nodes(self) -> list[int]:
        counts = [store_of(self._data, key).num_nodes for key in self.node_types]
        if None in counts:
            unknown = self.node_types[counts.index(None)]
            raise ValueError(f"the node type {unknown!r} needs num_nodes or features")
        return [int(count) for count in counts]

    def _own_node_times(self, name: str | None) -> dict[int, Tensor]:
        if name is None:
            return {}
        times = {}
        for number, key in enumerate(self.node_types):
            store = store_of(self._data, key)
            if name in store and (key is not None or store.is_node_attr(name)):
                values = integers(name, store[name])
                times[number] = vector(name, values, self.own_nodes[number])
        is_on_edges = any(name in store for store in self._data.edge_stores)
        if times and is_on_edges and self.node_types != [None]:
            raise ValueError(f"both nodes and edges have the time_attr {name!r}")
        if not times and not is_on_edges:
            raise ValueError(f"neither nodes nor edges have the time_attr {name!r}")
        return times

    def node_type(self, key: Any) -> int:
        if key not in self.node_types:
            raise ValueError(f"{key!r} is not among the node types {self.node_types}")
        return self.node_types.index(key)

    def check_ids(self, name: str, ids: Tensor, node_type: int) -> None:
        count = self.node_counts[node_type]
        strays = ids[(ids < 0) | (ids >= count)]
        if len(strays) > 0:
            raise ValueError(
                f"{name} has the id {strays[0]}, but there are {count} nodes"
            )

    def ends(self, edge_type: Any) -> tuple[int, int]:
        """The node types of an edge type's sources and targets."""
        if edge_type is None:
            return 0, 0
        return self.node_type(edge_type[0]), self.node_type(edge_type[-1])

    def build(
        self, rank: _native.Rank, weight_attr: str | None, empty_types: list[Any]
    ) -> _native.Graph:
        """Puts the edges on the device. `empty_types` follow those of the data."""

        def convert() -> list[Edges]:
            stores = [store_of(self._data, key) for key in self.edge_types]
            if weight_attr and not any(weight_attr in store for store in stores):
                raise ValueError(f"no edges have the weight_attr {weight_attr!r}")
            keys = self.edge_types + empty_types
            return [
                self._edges(rank.device, key, store, weight_attr)
                for key, store in zip(
                    keys, stores + [{}] * len(empty_types), strict=True
                )
            ]

        edges = self._ranks.together(convert)
        try:
            return _native.Graph(rank, self.node_counts, edges)
        except ValueError:
            # The sampler knows types only by number. Naming one takes another pass
            # over the edges, which a good graph is spared.
            self._check_edge_ids()
            raise

    def _check_edge_ids(self) -> None:
        for key in self.edge_types:
            store = store_of(self._data, key)
            if "edge_index" not in store:
                continue
            rows = pairs("edge_index", store.edge_index)
            of_type = "" if key is None else f" of {key}"
            for row, node_type in enumerate(self.ends(key)):
                self.check_ids(f"edge_index[{row}]{of_type}", rows[row], node_type)

    def _edges(
        self, device: _native.Device, key: Any, store: Any, weight_attr: str | None
    ) -> Edges:
        def lend(tensor: Tensor | None) -> Any:
            return None if tensor is None else _arrays.lend(device, tensor.contiguous())

        no_edges = torch.empty(2, 0, dtype=torch.long)
        sources, targets = pairs("edge_index", store.get("edge_index", no_edges))
        ends = self.ends(key)
        weights = None
        if weight_attr is not None and weight_attr in store:
            given = tensor_of(weight_attr, store[weight_attr])
            given = _arrays.dense(weight_attr, given)
            weights = vector(weight_attr, given, len(sources)).double()
        times = None
        if self.node_times.get(ends[0]) is not None and self.node_counts[ends[0]] > 0:
            # An id that is out of range is refused when the graph is built.
            known = sources.clamp(0, self.node_counts[ends[0]] - 1)
            times = self.node_times[ends[0]].to(known.device)[known]
        elif self._time_attr is not None and self._time_attr in store:
            given = integers(self._time_attr, store[self._time_attr])
            times = vector(self._time_attr, given, len(sources))
        return Edges(ends, lend(sources), lend(targets), lend(weights), lend(times))
