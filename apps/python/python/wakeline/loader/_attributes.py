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


def _version(value: Any) -> int:
    """A number that changes when a tensor is written in place."""
    is_counted = isinstance(value, Tensor) and not value.is_inference()
    return value._version if is_counted else 0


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
    version: int
    #: Its rows for the sampler to prefetch, if it can.
    features: _native.Features | None = None

    @property
    def key(self) -> tuple[bool, int, str]:
        return self.is_of_edges, self.type_number, self.name

    def is_current(self) -> bool:
        """Whether the data still has the value that the features were made of."""
        value = self.store.get(self.name)
        return value is self.value and _version(value) == self.version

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


def _find(data: Any, graph: Graph) -> list[Attribute]:
    """PyG decides by their lengths which values belong to nodes or edges."""
    found = []
    for is_of_edges, keys in enumerate([graph.node_types, graph.edge_types]):
        for number, key in enumerate(keys):
            store = store_of(data, key)
            belongs = store.is_edge_attr if is_of_edges else store.is_node_attr
            for name, value in store.items():
                if name != "edge_index" and belongs(name):
                    axis = data.__cat_dim__(name, value, store)
                    found.append(
                        Attribute(
                            bool(is_of_edges),
                            number,
                            name,
                            store,
                            value,
                            axis,
                            _version(value),
                        )
                    )
    return found


class Attributes:
    """Keeps the data's attributes on the device, from epoch to epoch."""

    def __init__(
        self,
        ranks: Ranks,
        rank: _native.Rank,
        device_bytes: int | None,
        prefetches_edges: bool,
    ) -> None:
        self._ranks = ranks
        self._rank = rank
        self._device_bytes = device_bytes
        self._prefetches_edges = prefetches_edges
        self._known: dict[tuple[bool, int, str], Attribute] = {}

    def refresh(self, data: Any, graph: Graph) -> list[Attribute]:
        """The attributes that the data has now. Only those that have changed move."""
        found = self._ranks.together(lambda: _find(data, graph))
        found.sort(key=lambda attribute: attribute.key)
        self._ranks.check_same(
            "attributes of nodes and edges, which PyG tells by their lengths",
            [attribute.key for attribute in found],
        )
        known = self._known
        self._known = {}
        for attribute in found:
            earlier = known.pop(attribute.key, None)
            # A write through NumPy leaves no trace.
            is_tracked = isinstance(attribute.value, Tensor)
            is_kept = earlier is not None and is_tracked and earlier.is_current()
            if all(self._ranks.gather(is_kept)) and earlier is not None:
                attribute.features = earlier.features
            else:
                del earlier
                attribute.features = self._store(attribute)
            self._known[attribute.key] = attribute
        return found

    def _store(self, attribute: Attribute) -> _native.Features | None:
        def convert() -> tuple[_native.Tensor | None, Any]:
            is_wanted = self._prefetches_edges or not attribute.is_of_edges
            rows = attribute.tensor() if is_wanted else None
            if rows is not None:
                tensor = _arrays.lend(self._rank.device, rows.contiguous())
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
