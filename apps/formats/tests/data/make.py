"""Writes the .npz files beside this script with SciPy. `sparse_npz.rs` has the same matrix."""

import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy import sparse

FOLDER = Path(__file__).parent


def matrix(dtype: str) -> Any:
    """A 6 x 9 matrix whose values tell their positions, with nothing in row 2."""
    row, column = np.indices((6, 9))
    values = 1 + 10 * row + column
    if np.dtype(dtype).kind == "c":
        values = values + 1j * (row - 2 * column + 0.5)
    is_stored = ((2 * row + column) % 5 < 2) & (row != 2)
    return np.where(is_stored, values, 0).astype(dtype)


def save(name: str, array: Any, compressed: bool = True) -> None:
    sparse.save_npz(FOLDER / f"{name}.npz", array, compressed=compressed)


def main() -> None:
    save("csr_float64", sparse.csr_array(matrix("float64")))
    save("csr_bool", sparse.csr_matrix(matrix("bool")))
    save("csc_complex64", sparse.csc_matrix(matrix("complex64")), compressed=False)
    save("coo_uint8", sparse.coo_array(matrix("uint8")), compressed=False)
    save("dia_float32", sparse.dia_matrix(matrix("float32")))
    save("bsr_complex128", sparse.bsr_array(matrix("complex128"), blocksize=(2, 3)))

    blocks = sparse.bsr_array(matrix("int16"), blocksize=(2, 3))
    blocks.data = np.asfortranarray(blocks.data)
    save("bsr_fortran_int16", blocks)

    diagonals = sparse.dia_array(matrix("complex128"))
    diagonals.data = np.asfortranarray(diagonals.data)
    save("dia_fortran_complex128", diagonals)

    wide = sparse.csr_array(matrix("int64"))
    wide.indices = wide.indices.astype("int64")
    wide.indptr = wide.indptr.astype("int64")
    # A lower limit makes Python write the records of an archive beyond 4 GiB.
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 1):
        save("csr_zip64_int64", wide)

    save("empty", sparse.csr_array((6, 9)))
    save("one_axis", sparse.csr_array(matrix("float64")[0]))
    save("three_axes", sparse.coo_array(matrix("float64").reshape(2, 3, 9)))


if __name__ == "__main__":
    main()
