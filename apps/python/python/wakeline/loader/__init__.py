"""PyG's neighbor loaders, on Wakeline's sampler.

A training script moves over by importing them from here, in place of
`torch_geometric.loader`.
"""

import importlib.util

if not importlib.util.find_spec("torch_geometric"):
    raise ImportError("Wakeline's loaders need PyG: pip install torch torch-geometric")

from ._links import LinkNeighborLoader
from ._nodes import NeighborLoader

__all__ = ["LinkNeighborLoader", "NeighborLoader"]
