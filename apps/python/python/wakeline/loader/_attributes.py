"""The attributes of nodes and edges, and how a batch gets its rows of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.loader.utils import index_select

from .. import _arrays, _native
from .._ranks import Ranks
from ._graph import Graph, store_of


def _state(value: Any) -> Any:
    """What changes when a tensor is written in place, gets other memory or a gradient."""
    if type(value) is not Tensor or value.is_inference() or _arrays.is_sparse(value):
        return None
    return value._version, value.data_ptr(), value.requires_grad


@dataclass(eq=False)
class Attribute:
    """A value with a row for each node or edge of one type."""

    is_of_edges: bool
    type_number: int
    name: str
    store: Any
    value: Any
    #: The axis that has the rows.
    axis: int
    state: Any
    #: Its rows for the sampler to prefetch, if it can.
    features: _native.Features | None = None

    @property
    def key(self) -> tuple[bool, int, str]:
        return self.is_of_edges, self.type_number, self.name

    def label(self, graph: Graph) -> str:
        key = (graph.edge_types if self.is_of_edges else graph.node_types)[
            self.type_number
        ]
        return f"{self.name} of {key or ('edges' if self.is_of_edges else 'nodes')}"

    def is_current(self) -> bool:
        """Whether the data still has the value that the features were made of."""
        value = self.store.get(self.name)
        return value is self.value and _state(value) == self.state

    def tensor(self) -> Tensor | None:
        """Its rows along the first axis, unless only PyTorch can select them."""
        value = self.value
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        is_plain = type(value) is Tensor and not (
            value.requires_grad or value.is_quantized
        )
        if not is_plain or _arrays.is_sparse(value):
            return None
        rows: Tensor = _arrays.dense(self.name, value).movedim(self.axis, 0)
        return None if 0 in rows.shape[1:] else rows

    def select(self, ids: Tensor) -> Any:
        """Some rows of what the data has now, by PyTorch, which tracks gradients."""
        value = self.store[self.name]
        if isinstance(value, list | tuple):
            return [value[at] for at in ids.tolist()]
        if isinstance(value, np.ndarray):
            rows = np.take(value, ids.cpu().numpy(), self.axis)
            is_numeric = rows.dtype.kind in "biufc"
            return torch.from_numpy(rows).to(ids.device) if is_numeric else rows
        return index_select(value, ids.to(value.device), self.axis).to(ids.device)


def find(data: Any, graph: Graph, of_edges: set[str] | None = None) -> list[Attribute]:
    """PyG decides by their lengths which values belong to nodes or edges.

    `of_edges` decides instead for a `Data` that has as many of both.
    """
    found = []
    for is_of_edges, keys in (False, graph.node_types), (True, graph.edge_types):
        for number, key in enumerate(keys):
            store = store_of(data, key)
            for name, value in store.items():
                belongs = (store.is_edge_attr if is_of_edges else store.is_node_attr)(
                    name
                )
                if of_edges is not None:
                    has_rows = store.is_node_attr(name) or store.is_edge_attr(name)
                    belongs = has_rows and (name in of_edges) == is_of_edges
                if belongs and name != "edge_index":
                    axis = data.__cat_dim__(name, value, store)
                    place = is_of_edges, number, name
                    found.append(Attribute(*place, store, value, axis, _state(value)))
    return sorted(found, key=lambda attribute: attribute.key)


class Prefetcher:
    """Hands the sampler the attributes that it is to gather."""

    def __init__(
        self,
        ranks: Ranks,
        rank: _native.Rank,
        device_bytes: int | None,
        prefetches_edges: bool,
    ) -> None:
        self._ranks = ranks
        self._rank = rank
        self._is_on_card = rank.device.name.startswith("cuda")
        self._device_bytes = device_bytes
        self._prefetches_edges = prefetches_edges

    def attributes(self, data: Any, graph: Graph) -> list[Attribute]:
        """Those that the data has now, for one epoch. It is a collective.

        Nothing is kept from epoch to epoch, since a write can leave no trace.
        """
        found = self._ranks.together(lambda: find(data, graph))
        if not self._ranks.is_alone and graph.node_types == [None]:
            is_tied = data.num_nodes == data.num_edges
            own = {attribute.name for attribute in found if attribute.is_of_edges}
            all_ranks = self._ranks.gather(None if is_tied else own)
            if is_tied:
                sure = [names for names in all_ranks if names is not None]
                found = find(data, graph, sure[0]) if sure else found
        self._ranks.check_same(
            "attributes of nodes and edges, which PyG tells by their lengths",
            [attribute.label(graph) for attribute in found],
        )
        for attribute in found:
            attribute.features = self._store(attribute)
        return found

    def _rows(self, attribute: Attribute) -> Tensor | None:
        """What the sampler is to read. Without that, PyTorch selects from the data."""
        is_wanted = self._prefetches_edges or not attribute.is_of_edges
        rows = attribute.tensor() if is_wanted else None
        if rows is None:
            return None
        if not self._is_on_card:
            # `share_memory_` frees a tensor's memory, whoever else is reading it.
            is_alone = self._ranks.is_alone
            return (
                None if is_alone else rows.clone(memory_format=torch.contiguous_format)
            )
        hides_writes = rows.is_inference() or not rows.is_contiguous()
        if rows.is_cuda and hides_writes and self._ranks.is_alone:
            return None
        return rows.contiguous()

    def _store(self, attribute: Attribute) -> _native.Features | None:
        def convert() -> tuple[_native.Tensor | None, Any]:
            rows = self._rows(attribute)
            if rows is not None:
                tensor = _arrays.lend(self._rank.device, rows)
                return tensor, (rows.dtype, rows.shape[1:])
            if not self._ranks.is_alone:
                raise TypeError(
                    f"{attribute.name} cannot be divided among ranks: it must be a dense "
                    "tensor with no gradient, and of nodes if subgraphs are bidirectional"
                )
            return None, None

        tensor, row_type = self._ranks.together(convert)
        self._ranks.check_same(f"rows of {attribute.name}", row_type)
        if tensor is None:
            return None
        return _native.Features(self._rank, tensor, self._device_bytes)
