"""What differs between the arrays of NumPy, PyTorch and CuPy.

Each conversion is the array's own library's, so it runs on the caller's current stream.
A type is given by its name in NumPy.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

from . import _native

#: An array of NumPy, PyTorch or CuPy.
Array: TypeAlias = Any


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that the program has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_cupy(value: Any) -> bool:
    return is_instance(value, "cupy", "ndarray")


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value) or is_cupy(value)


def is_scipy_sparse(value: Any) -> bool:
    classes = ("spmatrix", "sparray")
    return any(is_instance(value, "scipy.sparse", name) for name in classes)


def is_cupy_sparse(value: Any) -> bool:
    classes = ("spmatrix", "sparray")
    return any(is_instance(value, "cupyx.scipy.sparse", name) for name in classes)


def is_sparse(value: Any) -> bool:
    if is_torch(value):
        return bool(value.layout != sys.modules["torch"].strided)
    return is_scipy_sparse(value) or is_cupy_sparse(value)


def card_of(value: Any) -> str | None:
    """The card that a dense or sparse array is on, if any."""
    if is_torch(value):
        return str(value.device) if value.is_cuda else None
    if is_cupy_sparse(value):
        value = value.data
    return f"cuda:{value.device.id}" if is_cupy(value) else None


def check_device(name: str, tensor: Any) -> None:
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} is on {tensor.device}: move it to the CPU or to CUDA")


def dense(name: str, value: Any) -> Array:
    """`value` as an array of numbers, which is the same memory if it is one."""
    if is_sparse(value):
        raise TypeError(f"{name} must be dense, and sparse input is not supported")
    if is_torch(value):
        check_device(name, value)
        # These two flags change the values, and DLPack does not carry them.
        return value.detach().resolve_conj().resolve_neg()
    if is_cupy(value):
        return value
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked elements: fill them, or leave them out")
    array = np.asarray(value)
    if array.dtype == object:
        return array.astype(np.float64)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}")
    return array


def dtype_of(array: Array) -> str:
    return (
        str(array.dtype).removeprefix("torch.")
        if is_torch(array)
        else str(array.dtype.name)
    )


def is_complex(array: Array) -> bool:
    return dtype_of(array).startswith("complex")


def packed(array: Array, dtype: str) -> Array:
    """The array in C order, aligned and of this type. It is a copy only if need be."""
    if is_torch(array):
        return array.to(getattr(sys.modules["torch"], dtype)).contiguous()
    if is_cupy(array):
        with array.device:
            return array.astype(dtype, order="C", copy=False)
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def zeros(like: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """A new array of the same library and on the same device as `like`."""
    if is_torch(like):
        return like.new_zeros(shape, dtype=getattr(sys.modules["torch"], dtype))
    if is_cupy(like):
        with like.device:
            return sys.modules["cupy"].zeros(shape, dtype)
    return np.zeros(shape, dtype)


def to_numpy(array: Array, dtype: str) -> Array:
    """The array on the host, in C order."""
    array = packed(array, dtype)
    if is_torch(array):
        return array.cpu().numpy()
    return array.get() if is_cupy(array) else array


def copy_like(like: Array, array: Array, dtype: str) -> Array:
    """A copy of the array in C order, of the library and on the device of `like`."""
    array = packed(array, dtype)
    if is_torch(like):
        torch = sys.modules["torch"]
        if is_cupy(array):
            array = torch.from_dlpack(array)
        elif not is_torch(array):
            # PyTorch takes no array that is read-only.
            array = torch.from_numpy(np.require(array, requirements=["W"]))
        return array.to(like.device, copy=True)
    if is_cupy(like):
        cupy = sys.modules["cupy"]
        with like.device:
            if is_torch(array):
                array = cupy.from_dlpack(array) if array.is_cuda else array.numpy()
            return cupy.array(array, order="C")
    return np.array(to_numpy(array, dtype), order="C")


def lend(device: _native.Device, array: Array) -> _native.Tensor:
    """Hands an array over, without a copy and without waiting.

    On a card, Wakeline's work follows what is on the library's current stream.
    """
    if is_cupy(array):
        with array.device:
            capsule = array.__dlpack__(stream=device.stream)
    elif is_torch(array) and array.is_cuda:
        with sys.modules["torch"].cuda.device(array.device):
            capsule = array.__dlpack__(stream=device.stream)
    elif is_torch(array):
        capsule = array.__dlpack__()
    else:
        capsule = array.__dlpack__(max_version=(1, 0))
    return _native.Tensor(device, capsule)
