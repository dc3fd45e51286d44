"""Neighbor sampling for PyG, k-means and sparse solvers, on a GPU or the CPU.

Arrays of NumPy, PyTorch and CuPy are used where they lie, and results come back in the
caller's own kind of array, on its device.
"""

import atexit
import importlib
from typing import TYPE_CHECKING, Any

from . import _native
from ._devices import devices, empty_cache, memory_in_use
from ._solve import Solver, SolveResult, solve

if TYPE_CHECKING:
    from ._kmeans import KMeans
    from .loader import LinkNeighborLoader, NeighborLoader

__all__ = [
    "KMeans",
    "LinkNeighborLoader",
    "NeighborLoader",
    "SolveResult",
    "Solver",
    "devices",
    "empty_cache",
    "memory_in_use",
    "solve",
]
__version__ = _native.VERSION

atexit.register(_native.shut_down)

# These import scikit-learn or PyG, which take seconds.
_LAZY = {
    "KMeans": "._kmeans",
    "LinkNeighborLoader": ".loader",
    "NeighborLoader": ".loader",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'wakeline' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
