"""Sparse linear systems."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _checks, _devices, _native, _sparse
from ._arrays import Array
from ._ranks import Ranks

_TYPES = ("float32", "float64", "complex64", "complex128")


class SolverOptions(NamedTuple):
    method: str
    preconditioner: str
    rtol: float | None
    atol: float
    maxiter: int | None
    restart: int | None
    block_size: int | None
    near_null_space: _native.Tensor | None


@dataclass(frozen=True, eq=False)
class SolveResult:
    """The outcome of a solve: `x`, whether it `converged`, and its `iterations`.

    It also has the relative `residual`, the `reason` for stopping, and the `method` and
    the `preconditioner`. For several right-hand sides, it tells of the worst. It is true
    if it converged.
    """

    x: Array
    """The solution, or the best that was found, as an array like b and on its device."""
    converged: bool
    """Whether the residual, recomputed from x, is within the tolerance."""
    iterations: int
    """Those of all the methods that were tried."""
    residual: float
    """‖b − Ax‖ / ‖b‖, recomputed from x."""
    reason: str
    """Why it stopped, as a sentence."""
    method: str
    """The Krylov method that ran last."""
    preconditioner: str
    """Its preconditioner."""

    def __bool__(self) -> bool:
        return self.converged


def _type_for(*arrays: Any) -> str:
    """The type that holds the values of all. Integers count as float64."""
    names = [_arrays.dtype_of(array) for array in arrays]
    is_single = all(
        name in ("float32", "complex64", "float16", "bfloat16") for name in names
    )
    is_complex = any(name.startswith("complex") for name in names)
    return _TYPES[2 * is_complex + (not is_single)]


def _named_type(dtype: Any) -> str:
    is_torch = _arrays.is_instance(dtype, "torch", "dtype")
    name = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    return _checks.one_of("dtype", name, *_TYPES)


class Solver:
    """Solves Ax = b for one matrix and any number of right-hand sides.

    The first solve chooses a method and sets up its preconditioner, and later ones use
    that again. The solver has a copy of A, so later changes to A do not reach it.

    Args:
        A: A square sparse matrix of SciPy, CuPy or PyTorch, in any format.
        method: `auto`, `cg`, `pipelined-cg`, `minres`, `bicgstab`, `gmres` or `fgmres`.
        preconditioner: `auto`, `none`, `jacobi`, `block-jacobi`, `chebyshev`,
            `multigrid`, `ilu` or `lu`.
        rtol: It stops at ‖b − Ax‖ ≤ max(rtol·‖b‖, atol). The default is 1e-8 in double
            precision. In single it is 1e-5, or up to 1e-3 if rounding allows no more.
        atol: See `rtol`.
        maxiter: The most iterations, by default 100,000.
        restart: The iterations after which GMRES restarts, by default 30.
        block_size: The unknowns at a node, for multigrid, or the rows in a block of
            block Jacobi.
        near_null_space: For multigrid, real vectors that A takes nearly to zero, as
            columns. Those of elasticity are the rigid-body modes.
        dtype: The type to solve in, to which b is converted too. The default is that of
            A, or float64 for integers.
        device: `cpu`, `cuda`, `cuda:1` or another of `wakeline.devices()`. The default
            is the card that A is on, or else the best device.
        comm: An mpi4py communicator, on all of whose ranks each call is then made. Each
            gives its own rows of A, with all the columns, and the same rows of b.

    Example:
        >>> import scipy.sparse, wakeline
        >>> solver = wakeline.Solver(scipy.sparse.diags_array([2.0, 4.0]))
        >>> solver.solve([2.0, 2.0]).x
        array([1. , 0.5])
    """

    dtype: str
    """The name of the type that it solves in."""
    device: str
    """The name of the device that it solves on."""

    def __init__(
        self,
        A: Any,
        *,
        method: str = "auto",
        preconditioner: str = "auto",
        rtol: float | None = None,
        atol: float = 0.0,
        maxiter: int | None = None,
        restart: int | None = None,
        block_size: int | None = None,
        near_null_space: Array | None = None,
        dtype: Any = None,
        device: Any = None,
        comm: Any = None,
    ) -> None:
        self._ranks = Ranks(comm)
        self._ranks.together(lambda: _sparse.check(A))
        rank = self._ranks.join(device, [A, near_null_space])
        self._device = rank.device
        self._rows: int = A.shape[0]
        self.device = _devices.shown(rank.device.name)

        def convert() -> tuple[_sparse.Csr, SolverOptions]:
            self.dtype = _type_for(A) if dtype is None else _named_type(dtype)
            self._check_fits("A", A)
            options = SolverOptions(
                _checks.text("method", method),
                _checks.text(
                    "preconditioner",
                    "none" if preconditioner is None else preconditioner,
                ),
                None if rtol is None else _checks.real("rtol", rtol),
                _checks.real("atol", atol),
                _checks.optional_whole("maxiter", maxiter, 0),
                _checks.optional_whole("restart", restart, 1),
                _checks.optional_whole("block_size", block_size, 1),
                None if near_null_space is None else self._lend_real(near_null_space),
            )
            return _sparse.lend(self._device, A, self.dtype), options

        rows, options = self._ranks.together(convert)
        self._ranks.check_same("options", options[:-1])
        self._native = _native.Solver(rank, rows, options)

    def solve(self, b: Array, x0: Array | None = None) -> SolveResult:
        """Solves for a vector `b`, or for each column of a matrix, from a guess or zero.

        Neither is changed. If it does not converge, it gives a `RuntimeWarning` too.
        """
        return self._solve(b, x0)

    def _solve(self, b: Array, x0: Array | None) -> SolveResult:
        x, tensors = self._ranks.together(lambda: self._convert(b, x0))
        columns, method, preconditioner = self._native.solve(*tensors)
        converged, reason, _, _ = min(columns, key=lambda column: column[0])
        iterations = max(column[2] for column in columns)
        residual = max(column[3] for column in columns)
        if not converged:
            warnings.warn(
                f"the solver did not converge, and left a relative residual of "
                f"{residual:.3e} after {iterations} iterations: {reason}",
                RuntimeWarning,
                stacklevel=3,
            )
        return SolveResult(
            x, converged, iterations, residual, reason, method, preconditioner
        )

    def _convert(
        self, b: Array, x0: Array | None
    ) -> tuple[Array, tuple[_native.Tensor, _native.Tensor]]:
        """A new x with the guess in it, and b and that as tensors."""
        b = _arrays.packed(self._vectors("b", b), self.dtype)
        if x0 is None:
            x = _arrays.zeros(b, tuple(b.shape), self.dtype)
        else:
            x0 = self._vectors("x0", x0)
            if tuple(x0.shape) != tuple(b.shape):
                raise ValueError(
                    f"x0 has the shape {tuple(x0.shape)}, but b has {tuple(b.shape)}"
                )
            x = _arrays.copy_like(b, x0, self.dtype)
        return x, (_arrays.lend(self._device, b), _arrays.lend(self._device, x))

    def _vectors(self, name: str, value: Any) -> Array:
        array = _arrays.dense(name, value)
        if array.ndim not in (1, 2) or array.shape[0] != self._rows:
            raise ValueError(
                f"{name} must have the shape ({self._rows},) or ({self._rows}, columns), "
                f"not {tuple(array.shape)}"
            )
        card = _arrays.card_of(array)
        if card not in (None, self.device):
            raise ValueError(f"{name} is on {card}, but the solver is on {self.device}")
        self._check_fits(name, array)
        return array

    def _check_fits(self, name: str, array: Any) -> None:
        if _arrays.is_complex(array) and not self.dtype.startswith("complex"):
            raise TypeError(
                f"{name} is complex, but the solver is real: give it a complex dtype="
            )

    def _lend_real(self, vectors: Any) -> _native.Tensor:
        array = self._vectors("near_null_space", vectors)
        if _arrays.is_complex(array):
            raise TypeError("near_null_space must be real")
        real_type = np.finfo(self.dtype).dtype.name
        # The first solve reads it, and the caller may have changed its own by then.
        return _arrays.lend(self._device, _arrays.copy_like(array, array, real_type))


def solve(
    A: Any,
    b: Array,
    x0: Array | None = None,
    *,
    method: str = "auto",
    preconditioner: str = "auto",
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    restart: int | None = None,
    block_size: int | None = None,
    near_null_space: Array | None = None,
    dtype: Any = None,
    device: Any = None,
    comm: Any = None,
) -> SolveResult:
    """Solves Ax = b once. The arguments are those of `Solver` and of `Solver.solve`.

    By default it solves in the type that holds both A and b, on the card that either is
    on, or else on the best device.

    Example:
        >>> import scipy.sparse, wakeline
        >>> result = wakeline.solve(scipy.sparse.diags_array([2.0, 4.0]), [2.0, 2.0])
        >>> result.converged, result.x
        (True, array([1. , 0.5]))
    """
    ranks = Ranks(comm)
    ranks.together(lambda: _sparse.check(A))
    b = ranks.together(lambda: _arrays.dense("b", b))
    solver = Solver(
        A,
        method=method,
        preconditioner=preconditioner,
        rtol=rtol,
        atol=atol,
        maxiter=maxiter,
        restart=restart,
        block_size=block_size,
        near_null_space=near_null_space,
        dtype=_type_for(A, b) if dtype is None else dtype,
        device=ranks.join(device, [A, b, x0, near_null_space]).device.name,
        comm=comm,
    )
    return solver._solve(b, x0)
