"""The kinds of array and the devices that this machine can test."""

import numpy as np
import pytest
import torch
from support import need, need_cuda


class Library:
    """Makes and reads the arrays of one library, on one device."""

    def __init__(self, name):
        self.name = name
        self.device = "cuda" if name.endswith("cuda") or name == "cupy" else "cpu"

    def of(self, array):
        if self.name == "cupy":
            import cupy

            return cupy.array(array)
        if self.name == "numpy":
            return np.array(array)
        return torch.tensor(array, device=self.device)

    def read(self, array):
        """The values, of an array that must be this library's and on its device."""
        if self.name == "numpy":
            assert type(array) is np.ndarray
            return array
        if self.name == "cupy":
            assert type(array).__module__.startswith("cupy")
            return array.get()
        assert type(array) is torch.Tensor and array.device.type == self.device
        return array.cpu().numpy()

    def sparse(self, matrix):
        matrix = matrix.tocsr()
        if self.name == "numpy":
            return matrix
        if self.name == "cupy":
            import cupyx.scipy.sparse

            return cupyx.scipy.sparse.csr_matrix(matrix)
        parts = map(self.of, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)


@pytest.fixture(params=["numpy", "torch", "torch-cuda", "cupy"])
def library(request):
    library = Library(request.param)
    if library.device == "cuda":
        need_cuda()
    if library.name == "cupy":
        import importlib.util

        need("cupy", importlib.util.find_spec("cupy"), "CuPy is not installed")
    return library


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        need_cuda()
    return request.param


@pytest.fixture
def cuda():
    need_cuda()
    return "cuda"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
