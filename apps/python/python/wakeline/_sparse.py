"""The sparse matrices of SciPy, CuPy and PyTorch, as compressed rows."""

import sys
import warnings
from typing import Any, NamedTuple

from . import _arrays, _native


class Csr(NamedTuple):
    offsets: _native.Tensor
    indices: _native.Tensor
    values: _native.Tensor
    columns: int


def check(matrix: Any) -> None:
    if not _arrays.is_sparse(matrix):
        raise TypeError(
            "A must be a sparse matrix of SciPy, CuPy or PyTorch, "
            f"not {type(matrix).__name__}"
        )
    if matrix.ndim != 2:
        raise ValueError(
            f"A must have two axes, but its shape is {tuple(matrix.shape)}"
        )
    if _arrays.is_torch(matrix):
        _arrays.check_device("A", matrix)
        if matrix.dense_dim() > 0:
            raise ValueError("both axes of A must be sparse")


def _torch_parts(matrix: Any, dtype: str) -> tuple[Any, Any, Any]:
    torch = sys.modules["torch"]
    matrix = matrix.detach()
    if matrix.layout != torch.sparse_csr:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            matrix = matrix.to_sparse_coo().to(getattr(torch, dtype))
            matrix = matrix.coalesce().to_sparse_csr()
    values = _arrays.dense("A", matrix.values())
    return matrix.crow_indices(), matrix.col_indices(), values


def lend(device: _native.Device, matrix: Any, dtype: str) -> Csr:
    """Entries that repeat are summed in `dtype`. Rows that suit are not copied."""
    if _arrays.is_torch(matrix):
        offsets, indices, values = _torch_parts(matrix, dtype)
    else:
        if matrix.format != "csr":
            matrix = (
                matrix.astype(dtype).tocsr()
                if matrix.dtype != dtype
                else matrix.tocsr()
            )
        offsets, indices, values = matrix.indptr, matrix.indices, matrix.data
        if _arrays.is_scipy_sparse(matrix):
            # SciPy may keep room for more entries.
            indices, values = indices[: offsets[-1]], values[: offsets[-1]]
    is_narrow = _arrays.dtype_of(offsets) == _arrays.dtype_of(indices) == "int32"
    index_type = "int32" if is_narrow else "int64"
    return Csr(
        _arrays.lend(device, _arrays.packed(offsets, index_type)),
        _arrays.lend(device, _arrays.packed(indices, index_type)),
        _arrays.lend(device, _arrays.packed(values, dtype)),
        matrix.shape[1],
    )
