"""Finds NVRTC where the system's loader does not look."""

import contextlib
import ctypes
import functools
import importlib.util
import sys
from pathlib import Path

# Within NVIDIA's wheels for CUDA 13 and 12, on Linux and on Windows.
_WHEEL_FOLDERS = ["cu13/lib", "cuda_nvrtc/lib", "cu13/bin/x86_64", "cuda_nvrtc/bin"]
# NVRTC opens its builtins by their bare name, so those are loaded too.
_PATTERNS = [
    "libnvrtc-builtins.so.1[23].*",
    "libnvrtc.so.1[23]",
    "nvrtc-builtins64_1[23]?.dll",
    "nvrtc64_1[23]0_0.dll",
]


@functools.cache
def load_nvrtc() -> None:
    """Loads those of NVIDIA's wheels and of a conda environment.

    The native module asks for NVRTC by its bare name, which finds one that is loaded.
    """
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    folders = [Path(root, folder) for root in roots for folder in _WHEEL_FOLDERS]
    for folder in [*folders, Path(sys.prefix, "lib")]:
        for pattern in _PATTERNS:
            for file in folder.glob(pattern):
                # If none loads, opening a card says what to install.
                with contextlib.suppress(OSError):
                    ctypes.CDLL(str(file))
