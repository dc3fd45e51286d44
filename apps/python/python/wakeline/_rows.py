"""The rows that k-means takes: an array, a memory map or a file."""

import os
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Array

# The types that are read as they are.
_STORED = ("float16", "float32", "float64", "int8", "uint8")
# The elements of a memory map that may be copied whole. joblib makes maps of arrays.
_MAX_CONVERTED = 1 << 28


def is_path(rows: Any) -> bool:
    return isinstance(rows, str | os.PathLike)


def _matrix(rows: Any) -> Array:
    """The messages have the phrases that scikit-learn's users and checks know."""
    array = _arrays.dense("X", rows)
    if _arrays.is_complex(array):
        raise ValueError("Complex data not supported: X must be real")
    if array.ndim != 2:
        raise ValueError(
            f"X must have two axes, but its shape is {tuple(array.shape)}. "
            "Reshape your data, with a row for each sample."
        )
    if array.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={tuple(array.shape)}) "
            "while a minimum of 1 is required."
        )
    return array


def _readable(array: Array, is_large_map: bool) -> Array:
    """The array itself if it can be read as it lies, and else a copy that can."""
    dtype = _arrays.dtype_of(array)
    is_readable = dtype in _STORED and _arrays.card_of(array) is None
    if is_readable and isinstance(array, np.ndarray):
        has_whole_strides = all(step % array.itemsize == 0 for step in array.strides)
        is_readable = array.dtype.isnative and array.flags.aligned and has_whole_strides
    if is_readable:
        return array
    if is_large_map:
        raise TypeError(
            f"a large memory map must hold one of {', '.join(_STORED)}, aligned and in the "
            f"machine's byte order, not {array.dtype}: convert it, or load it whole"
        )
    if dtype not in _STORED:
        dtype = "float32" if dtype == "bfloat16" else "float64"
    return _arrays.packed(array, dtype)


def open_rows(
    device: _native.Device, rows: Any, weights: Any = None
) -> tuple[_native.Points, Array | None]:
    """The points, and the array that results are to be like. A file has none."""
    if is_path(rows):
        # This raises the OSError that Python's own functions would.
        os.stat(rows)
        array = None
        points = _native.Points.open(device, rows)
    else:
        is_map = isinstance(rows, np.memmap) and rows.filename is not None
        array = _readable(_matrix(rows), is_map and rows.size > _MAX_CONVERTED)
        points = _native.Points(_arrays.lend(device, array))
    if weights is not None:
        count = points.shape[0]
        given = _arrays.dense("sample_weight", weights)
        if tuple(given.shape) not in ((count,), ()) or _arrays.is_complex(given):
            raise ValueError(
                f"sample_weight must be {count} real numbers, "
                f"not {given.dtype} of the shape {tuple(given.shape)}"
            )
        each = np.broadcast_to(_arrays.to_numpy(given, "float64"), count)
        points = points.with_weights(_arrays.lend(device, np.ascontiguousarray(each)))
    return points, array
