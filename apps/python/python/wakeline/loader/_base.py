"""What the loaders of nodes and of links share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.sampler import NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from .. import _arrays, _checks, _devices, _native
from .._ranks import Ranks
from ._attributes import Attribute, Prefetcher, find
from ._graph import Graph, check_data, integers, store_of
from ._subgraph import Subgraph

# These arrange PyG's worker processes or its own sorting, and change no batch.
_WITHOUT_EFFECT = {
    "filter_per_worker",
    "in_order",
    "is_sorted",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "pin_memory_device",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
}
_UNSUPPORTED = {
    "batch_sampler",
    "collate_fn",
    "custom_cls",
    "input_id",
    "neighbor_sampler",
    "transform_sampler_output",
}


class Seeds(NamedTuple):
    type_number: int
    ids: _native.Tensor
    targets: _native.Tensor | None
    times: _native.Tensor | None
    negatives: int
    keeps_sources: bool


class Options(NamedTuple):
    fanouts: list[list[int]]
    batch_size: int
    seed: int
    shuffles: bool
    drops_last: bool
    replaces: bool
    is_weighted: bool
    is_disjoint: bool
    is_temporal: bool
    takes_latest: bool


@dataclass
class Inputs:
    """This rank's seeds, on the host."""

    #: A node type or an edge type.
    key: Any
    #: One row of nodes, or the two of links.
    ids: Tensor
    times: Tensor | None
    negatives: int = 0
    keeps_sources: bool = False


def _check_others(others: dict[str, Any]) -> None:
    for name, value in others.items():
        if name in _UNSUPPORTED and value is not None:
            raise NotImplementedError(f"Wakeline's loaders do not support {name}")
        if name not in _UNSUPPORTED | _WITHOUT_EFFECT:
            raise TypeError(f"the loader got an unexpected keyword argument {name!r}")


def _refuse_hook(_: Any) -> NoReturn:
    raise NotImplementedError(
        "Wakeline's loaders have no collate_fn or filter_fn: "
        "loader(positions) gives the batch of those seeds"
    )


def _check_no_hooks(kind: type) -> None:
    for name in "filter_fn", "collate_fn":
        if getattr(kind, name) is not _refuse_hook:
            raise NotImplementedError(f"{name} would never be called: use transform")


def _device_name(device: Any, data: Any) -> str:
    """Batches are on the device that is named, or else where the data's tensors are."""
    if device is None:
        values = [value for store in data.stores for value in store.values()]
        return "cuda" if any(map(_arrays.card_of, values)) else "cpu"
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"batches can be on the CPU or on CUDA, not on {device}")
    return str(device)


def _names(data: Any) -> list[list[str]]:
    return [list(store) for store in data.stores]


class Loader(DataLoader[Any], ABC):
    """Samples epochs from the seeds that a subclass gives.

    The subclass is also one of PyG's loader, since PyG checks for that. It takes the
    attributes of a `DataLoader`, and none of the machinery of either.
    """

    data: Any
    """The data. Its attributes are read anew in each epoch, and its edges are not."""
    dataset: Any
    """The positions of this rank's seeds, as in PyG."""
    device: torch.device
    """Where the batches are."""

    collate_fn = staticmethod(_refuse_hook)
    filter_fn = staticmethod(_refuse_hook)

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        *,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
        transform: Callable[[Any], Any] | None,
        batch_size: int = 1,
        shuffle: bool | None = None,
        drop_last: bool = False,
        sampler: Any = None,
        generator: torch.Generator | None = None,
        directed: bool = True,
        device: Any = None,
        feature_memory: int | None = None,
        comm: Any = None,
        **others: Any,
    ) -> None:
        self.data = data
        self.transform = transform
        self._sampler = sampler
        self._ranks = ranks = Ranks(comm)

        def check() -> str:
            check_data(data)
            _check_others(others)
            _check_no_hooks(type(self))
            _checks.whole("batch_size", batch_size, 1)
            _checks.optional_whole("feature_memory", feature_memory, 0)
            _checks.one_of("temporal_strategy", temporal_strategy, "uniform", "last")
            if not directed or SubgraphType(subgraph_type) == SubgraphType.induced:
                raise NotImplementedError(
                    "Wakeline's loaders make no induced subgraphs"
                )
            if sampler is not None and (shuffle or comm is not None):
                raise ValueError("a sampler goes with neither shuffle nor comm")
            return _device_name(device, data)

        name = ranks.together(check)
        if name == "cuda" and device is not None and ranks.is_alone:
            # To PyTorch, the bare name is its current card.
            name = f"cuda:{torch.cuda.current_device()}"
        values = [value for store in data.stores for value in store.values()]
        self._rank = ranks.join(name, values)
        self.device = torch.device(_devices.shown(self._rank.device.name))
        self._is_bidirectional = (
            SubgraphType(subgraph_type) == SubgraphType.bidirectional
        )
        self._prefetcher = Prefetcher(
            ranks, self._rank, feature_memory, not self._is_bidirectional
        )

        self._graph = Graph(data, ranks, time_attr)
        self._inputs = ranks.together(lambda: self._read_inputs(time_attr is not None))
        ranks.check_same("types of seeds", self._inputs.key)
        positions: Any = range(self._inputs.ids.shape[1])
        DataLoader.__init__(
            self,
            positions,
            int(batch_size),
            bool(shuffle and positions),
            sampler,
            collate_fn=_refuse_hook,
            drop_last=bool(drop_last),
            generator=generator,
        )
        self._seed_times = self._of_all_ranks(self._inputs.times)
        is_link = len(self._inputs.ids) == 2
        types = self._graph.edge_types if is_link else self._graph.node_types
        # Links may be of a type that the graph has no edges of.
        empty_types = [] if self._inputs.key in types else [self._inputs.key]
        self._type_number = (types + empty_types).index(self._inputs.key)

        fanouts = ranks.together(lambda: self._fanouts(num_neighbors))
        # PyG's layer-wise inference counts the hops here.
        self.node_sampler: Any = SimpleNamespace(num_neighbors=fanouts[0])
        self._options = Options(
            fanouts=fanouts + [[0] * len(fanouts[0])] * len(empty_types),
            batch_size=int(batch_size),
            seed=0,
            shuffles=bool(shuffle),
            drops_last=bool(drop_last),
            replaces=bool(replace),
            is_weighted=weight_attr is not None,
            is_disjoint=bool(disjoint),
            is_temporal=time_attr is not None,
            takes_latest=temporal_strategy == "last",
        )
        ranks.check_same("options", self._options)
        self._native = self._graph.build(self._rank, weight_attr, empty_types)
        self._steps = _native.Epoch.steps(
            self._native, self._seeds(None), self._options
        )

    @abstractmethod
    def _read_inputs(self, is_temporal: bool) -> Inputs:
        """Checks the subclass's arguments against `_graph`. It is no collective."""

    @abstractmethod
    def _describe_seeds(self, batch: Any, subgraph: Subgraph) -> None:
        """Gives the batch the attributes that tell of its seeds."""

    @abstractmethod
    def _arrange(self, subgraph: Subgraph) -> None:
        """Brings the sampler's nodes into the order that PyG has."""

    def _of_all_ranks(self, own: Tensor | None) -> Tensor | None:
        """A value for each seed of any rank, on the device, for `input_id` to index."""
        self._ranks.check_same("kinds of seeds", own is None)
        if own is not None and not self._ranks.is_alone:
            own = torch.cat(self._ranks.gather(own.cpu()))
        return None if own is None else own.to(self.device)

    def _fanouts(self, num_neighbors: Any) -> list[list[int]]:
        if not isinstance(num_neighbors, NumNeighbors | Iterable):
            raise TypeError("num_neighbors must be a list, with a number for each hop")
        if not isinstance(num_neighbors, NumNeighbors):
            is_by_type = isinstance(num_neighbors, dict)
            num_neighbors = NumNeighbors(
                num_neighbors if is_by_type else list(num_neighbors)
            )
        values = copy.copy(num_neighbors)
        if self._graph.edge_types != [None]:
            by_type = values.get_values(self._graph.edge_types)
            lists = [by_type[key] for key in self._graph.edge_types]
        elif isinstance(values.values, dict):
            raise ValueError("num_neighbors must be a list for a graph without types")
        else:
            lists = [values.values]
        return [[_checks.whole("num_neighbors", n, -1) for n in hops] for hops in lists]

    def _seeds(self, order: Tensor | None) -> Seeds:
        def lend(row: Tensor) -> _native.Tensor:
            row = row if order is None else row[order]
            return _arrays.lend(self._rank.device, row.contiguous())

        inputs = self._inputs
        return Seeds(
            self._type_number,
            lend(inputs.ids[0]),
            lend(inputs.ids[1]) if len(inputs.ids) == 2 else None,
            None if inputs.times is None else lend(inputs.times),
            inputs.negatives,
            inputs.keeps_sources,
        )

    def __len__(self) -> int:
        """The batches that this rank gets in an epoch."""
        if self._sampler is None:
            return self._steps
        whole, rest = divmod(len(self._sampler), self._options.batch_size)
        return whole + (rest > 0 and not self._options.drops_last)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        """Starts an epoch, whose random numbers follow from PyTorch's generator."""
        if self._sampler is None:
            return self._epoch(self._options, None)
        return self._epoch(
            self._options, integers("sampler", list(self._sampler)).cpu()
        )

    def __call__(self, index: Any) -> Any:
        """One batch, of the seeds at these positions."""
        order = integers("index", index).cpu()
        if not self._ranks.is_alone or order.ndim != 1 or len(order) == 0:
            raise ValueError("a loader without comm can be called with some positions")
        whole = self._options._replace(batch_size=len(order), shuffles=False)
        return next(self._epoch(whole, order))

    def enable_cpu_affinity(
        self, loader_cores: Any = None
    ) -> AbstractContextManager[None]:
        """Has no effect, since there are no worker processes to pin."""
        return nullcontext()

    def enable_multithreading(
        self, worker_threads: int | None = None
    ) -> AbstractContextManager[None]:
        """Has no effect, since there are no worker processes to give threads to."""
        return nullcontext()

    def __reduce__(self) -> Any:
        raise TypeError(
            "a loader cannot be pickled or copied: make another of its data"
        )

    def _epoch(self, options: Options, order: Tensor | None) -> Iterator[Any]:
        """`order` lists the positions of the seeds to take, unless it takes all."""
        # Ranks read the data as it is now, since each could change its own at any time.
        data = self.data if self._ranks.is_alone else copy.copy(self.data)
        attributes = self._prefetcher.attributes(data, self._graph)
        drawn = torch.empty((), dtype=torch.long, device="cpu").random_(
            generator=self.generator
        )
        options = options._replace(seed=self._ranks.gather(int(drawn))[0])
        stores = [
            (own.is_of_edges, own.type_number, own.features)
            for own in attributes
            if own.features is not None
        ]
        epoch = _native.Epoch(self._native, self._seeds(order), options, stores)
        self._ranks.watch(epoch)
        order = None if order is None else order.to(self.device)
        return self._batches(epoch, data, attributes, order)

    def _batches(
        self,
        epoch: _native.Epoch,
        data: Any,
        attributes: list[Attribute],
        order: Tensor | None,
    ) -> Iterator[Any]:
        prefetched = [own.key for own in attributes if own.features is not None]
        names = _names(data)
        while (sampled := epoch.next(self._stream())) is not None:
            if _names(data) != names:
                names = _names(data)
                known = {own.key: own for own in attributes}
                attributes = [
                    known.get(own.key, own) for own in find(data, self._graph)
                ]
            subgraph = Subgraph(sampled, prefetched)
            if order is not None:
                subgraph.input_id = order[subgraph.input_id]
            self._arrange(subgraph)
            if self._is_bidirectional:
                subgraph.make_bidirectional(self._graph)
            batch = self._assemble(data, subgraph, attributes)
            self._describe_seeds(batch, subgraph)
            yield batch if self.transform is None else self.transform(batch)

    def _stream(self) -> int:
        if self.device.type == "cpu":
            return 0
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def _assemble(
        self, data: Any, subgraph: Subgraph, attributes: list[Attribute]
    ) -> Any:
        """The data, with its nodes and edges cut down to those of the subgraph."""
        batch = copy.copy(data)
        node_stores = [store_of(batch, key) for key in self._graph.node_types]
        edge_stores = [store_of(batch, key) for key in self._graph.edge_types]
        for attribute in attributes:
            number = attribute.type_number
            if attribute.is_of_edges:
                store, ids = edge_stores[number], subgraph.edges[number].e_id
            else:
                store, ids = node_stores[number], subgraph.nodes[number].n_id
            rows = None
            if attribute.features is not None:
                rows = subgraph.part(attribute.is_of_edges, number).rows[attribute.name]
            if ids is None:
                store[attribute.name] = None
            elif rows is None or (self._ranks.is_alone and not attribute.is_current()):
                store[attribute.name] = attribute.select(ids)
            else:
                store[attribute.name] = (
                    rows.movedim(0, attribute.axis) if attribute.axis else rows
                )

        for store, nodes in zip(node_stores, subgraph.nodes, strict=True):
            if "num_nodes" in store:
                store["num_nodes"] = len(nodes.n_id)
            if "n_id" not in store:
                store["n_id"] = nodes.n_id
            store["batch"] = nodes.batch
            store["num_sampled_nodes"] = nodes.num_sampled
        for store, edges in zip(edge_stores, subgraph.edges, strict=False):
            store["edge_index"] = edges.edge_index
            if "e_id" not in store:
                store["e_id"] = edges.e_id
            store["num_sampled_edges"] = edges.num_sampled
        return batch

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
