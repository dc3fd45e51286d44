"""Solves, beside SciPy's direct solver."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
import wakeline
from scipy.sparse.linalg import spsolve
from support import poisson

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")


def system(dtype="float64", side=12, seed=0):
    """A matrix that is not symmetric, so that its transpose would give another x."""
    random = np.random.default_rng(seed)
    size = side * side
    A = poisson(side) + scipy.sparse.diags_array(
        random.uniform(0, 0.3, size - 1), offsets=1
    )
    b = random.normal(size=size)
    if "complex" in dtype:
        A = A + 1j * scipy.sparse.diags_array(random.uniform(0, 1, size))
        b = b + 1j * random.normal(size=size)
    return A.astype(dtype).tocsr(), b.astype(dtype)


def check(x, A, b, tolerance=1e-6):
    expected = spsolve(A.astype(complex).tocsc(), b.astype(complex))
    assert np.linalg.norm(x - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_x_comes_back_in_the_callers_kind_of_array(library, dtype):
    A, b = system(dtype)
    own = library.of(b)

    result = wakeline.solve(library.sparse(A), own)

    x = library.read(result.x)
    assert result.converged and result.iterations > 0 and x.dtype == dtype
    check(x, A, b, 1e-3 if dtype in ("float32", "complex64") else 1e-6)
    assert np.array_equal(library.read(own), b)


def test_the_matrix_the_guess_and_b_may_be_of_different_libraries(library):
    A, b = system()
    guess = spsolve(A.tocsc(), b)
    own = library.of(guess)

    assert wakeline.solve(A, library.of(b), guess).iterations == 0
    result = wakeline.solve(library.sparse(A), b, own)

    assert result.iterations == 0 and type(result.x) is np.ndarray
    result.x[:] = 0
    assert np.array_equal(library.read(own), guess)


@pytest.mark.parametrize("form", ["coo", "csc", "bsr", "dia", "lil", "dok"])
def test_every_format_of_scipy_is_taken(form):
    A, b = system()
    for kind in scipy.sparse.csr_array, scipy.sparse.csr_matrix:
        check(wakeline.solve(kind(A).asformat(form), b).x, A, b)


@pytest.mark.parametrize("layout", ["coo", "csc", "bsr"])
def test_every_layout_of_pytorch_is_taken(device, layout):
    A, b = system()
    dense = torch.tensor(A.toarray(), device=device)
    blocks = (2, 2) if layout == "bsr" else None
    matrix = dense.to_sparse(
        layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks
    )
    check(wakeline.solve(matrix.requires_grad_(layout == "coo"), b).x, A, b)


def test_entries_that_repeat_are_summed_without_overflow():
    values, places = np.array([100, 100, 4], np.int8), [[0, 0, 1], [0, 0, 1]]
    for A in (
        scipy.sparse.coo_array((values, places)),
        scipy.sparse.csr_array((values, [0, 0, 1], [0, 2, 3])),
        torch.sparse_coo_tensor(places, values, check_invariants=True),
    ):
        assert wakeline.solve(A, [400, 2]).x.tolist() == pytest.approx([2, 0.5])


def test_columns_in_any_layout_are_each_solved(library):
    A, _ = system()
    wide = np.random.default_rng(1).normal(size=(6, A.shape[0]))

    result = wakeline.solve(A, library.of(wide)[::2].T)

    check(library.read(result.x), A, wide[::2].T)


def test_a_view_that_starts_anywhere_or_is_conjugated_is_read_as_it_is(device):
    A, b = system("complex64")
    padded = torch.tensor(np.r_[b[:1], b], device=device)
    check(wakeline.solve(A, padded[1:].conj()).x.cpu().numpy(), A, b.conj(), 1e-3)

    A, b = system("float32")
    padded = torch.tensor(np.r_[b[:1], b], device=device, requires_grad=True)
    check(wakeline.solve(A, padded[1:]).x.cpu().numpy(), A, b, 1e-3)


def test_odd_arrays_of_numpy_are_read_as_they_are():
    A, b = system()
    unaligned = np.frombuffer(b"\0" + b.tobytes(), offset=1)
    for odd in (
        b[::-1].copy()[::-1],
        b.astype(">f8"),
        unaligned,
        np.frombuffer(b.tobytes()),
    ):
        check(wakeline.solve(A, odd).x, A, b)


def test_the_type_holds_both_the_matrix_and_b():
    A, b = system("float32")
    assert wakeline.solve(A, b.astype(float)).x.dtype == np.float64
    check(wakeline.solve(A, 1j * b.astype(float)).x, A, 1j * b)
    assert wakeline.Solver(A, dtype=torch.float64).solve(b).x.dtype == np.float64


def test_a_solver_serves_many_threads_and_has_its_own_copy(device):
    A = poisson(80)
    original = A.copy()
    solver = wakeline.Solver(A, preconditioner="multigrid", device=device)
    A.data[:] = np.nan
    sides = np.random.default_rng(2).normal(size=(6, A.shape[0]))

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(solver.solve, sides))

    for b, result in zip(sides, results, strict=True):
        assert (result.method, result.preconditioner) == ("cg", "multigrid")
        residual = np.linalg.norm(b - original @ result.x) / np.linalg.norm(b)
        assert residual == pytest.approx(result.residual, rel=1e-3) and residual <= 1e-8


def test_near_null_vectors_reach_multigrid():
    signs = np.random.default_rng(3).choice([-1.0, 1.0], 6400)
    flip = scipy.sparse.diags_array(signs)
    A = (
        flip
        @ (poisson(80) - scipy.sparse.diags_array(np.arange(6400) % 7 / 100))
        @ flip
    ).tocsr()
    options = {"method": "cg", "preconditioner": "multigrid"}

    plain = wakeline.solve(A, signs, **options)
    told = wakeline.solve(A, signs, near_null_space=signs[:, None], **options)

    check(told.x, A, signs)
    assert told.iterations < plain.iterations / 2


def test_a_solve_that_does_not_converge_says_so():
    A = poisson(30)
    with pytest.warns(RuntimeWarning, match="after 3 iterations: it reached the limit"):
        result = wakeline.solve(
            A, np.ones(900), method="cg", preconditioner=None, maxiter=3
        )
    assert (result.converged, result.iterations) == (False, 3) and not result


EYE = scipy.sparse.eye_array(3).tocsr()


def tampered(part, value):
    A = EYE.copy()
    getattr(A, part)[1] = value
    return A


@pytest.mark.parametrize(
    ("A", "b", "options", "error", "message"),
    [
        (np.eye(3), [1, 2, 3], {}, TypeError, "A must be a sparse matrix.*not ndarray"),
        (EYE[:2], [1, 2], {}, ValueError, "square, but it has 2 rows and 3 columns"),
        (EYE, [1, 2], {}, ValueError, r"b must have the shape \(3,\).*not \(2,\)"),
        (EYE, EYE, {}, TypeError, "b must be dense"),
        (EYE, ["a", "b", "c"], {}, TypeError, "b must hold numbers"),
        (EYE, [1, np.nan, 3], {}, ValueError, "NaN"),
        (
            EYE,
            np.ma.masked_equal([1, 2, 3], 2),
            {},
            ValueError,
            "b has masked elements",
        ),
        (EYE, torch.ones(3, device="meta"), {}, ValueError, "b is on meta"),
        (EYE, [1, 2, 3], {"x0": np.ones((3, 2))}, ValueError, "x0 has the shape"),
        (EYE, [1j, 2, 3], {"dtype": "float64"}, TypeError, "b is complex"),
        (EYE, [1, 2, 3], {"method": "lsqr"}, ValueError, 'method must.*cg.*not "lsqr"'),
        (EYE, [1, 2, 3], {"rtol": -1}, ValueError, "rtol must be a number from 0 up"),
        (EYE, [1, 2, 3], {"maxiter": 1.5}, TypeError, "maxiter must be an integer"),
        (EYE, [1, 2, 3], {"device": "tpu"}, ValueError, "`tpu` is not a backend"),
        (tampered("indices", 7), [1, 2, 3], {}, ValueError, "7"),
        (tampered("indices", -1), [1, 2, 3], {}, ValueError, "-1"),
        (tampered("indptr", 9), [1, 2, 3], {}, ValueError, "ends before it starts"),
    ],
)
def test_bad_input_is_refused_with_its_cause(A, b, options, error, message):
    with pytest.raises(error, match=message):
        wakeline.solve(A, b, **options)
