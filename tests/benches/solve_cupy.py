"""Times CG on the 7-point stencil beside CuPy's, and multigrid CG beside Jacobi CG.

python3 tests/benches/run.py solve_cupy
"""

import inspect
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import cupy as cp
import cupyx.scipy.sparse as sp
import numpy as np
from cupyx.scipy.sparse.linalg import cg

ITERATIONS = 200
# CuPy 14 renamed it.
RTOL = "rtol" if "rtol" in inspect.signature(cg).parameters else "tol"


def stencil7(side: int) -> sp.csr_matrix:
    """The Laplacian of a cubic grid."""
    rows = cp.arange(side**3, dtype=cp.int32)
    steps = [-side * side, -side, -1, 0, 1, side, side * side]
    along = [rows // max(abs(step), 1) % side + int(np.sign(step)) for step in steps]
    inside = cp.stack([(at >= 0) & (at < side) for at in along], 1)
    columns = cp.stack([rows + step for step in steps], 1)[inside]
    values = cp.broadcast_to(cp.array([-1.0, -1, -1, 6, -1, -1, -1]), inside.shape)[
        inside
    ]
    offsets = cp.concatenate(
        [cp.zeros(1, cp.int32), inside.sum(1).cumsum().astype(cp.int32)]
    )
    return sp.csr_matrix((values, columns, offsets), shape=(side**3, side**3))


def solve(folder: str, side: int, flags: str) -> tuple[dict[str, Any], cp.ndarray]:
    """Our report and solution, for the right-hand side in the folder."""
    # An unfinished solve replaces no file.
    Path(folder, "x.npy").unlink(missing_ok=True)
    words = f"solve stencil7:{side} --backend cuda --json --rhs b.npy --output x.npy {flags}"
    run = subprocess.run(
        ["wakeline", *words.split()], cwd=folder, capture_output=True, check=False
    )
    assert run.stdout, run.stderr
    return json.loads(run.stdout), cp.load(f"{folder}/x.npy")


def compare(folder: str, side: int, rounds: int) -> None:
    """Both take the same iterations with no preconditioner. Ours are a process's first solve."""
    matrix, b = stencil7(side), cp.random.default_rng(1).uniform(-1, 1, side**3)
    cp.save(f"{folder}/b.npy", b)
    cg(matrix, b, maxiter=3)
    ours, theirs = [], []
    for _ in range(rounds):
        report, x = solve(
            folder, side, f"--precond none --rtol 0 --max-iter {ITERATIONS}"
        )
        ours.append(report["seconds"])
        began = time.perf_counter()
        wanted, taken = cg(matrix, b, atol=0.0, maxiter=ITERATIONS, **{RTOL: 0.0})
        cp.cuda.Device().synchronize()
        theirs.append(time.perf_counter() - began)
        assert report["iterations"] == taken == ITERATIONS
        assert cp.linalg.norm(x - wanted) <= 1e-9 * cp.linalg.norm(wanted)
    our, their = (
        1e6 * statistics.median(times) / ITERATIONS for times in (ours, theirs)
    )
    print(f"| {side} | {our:.1f} | {their:.1f} | {their / our:.2f}× |", flush=True)


def precondition(folder: str, side: int) -> None:
    """Whole solves, for the right-hand side that `compare` left."""
    matrix, b = stencil7(side), cp.load(f"{folder}/b.npy")
    print("\n| Preconditioner | Iterations | Solve | Set-up |\n|---|--:|--:|--:|")
    for name in ("Jacobi", "Multigrid"):
        report, x = solve(folder, side, f"--precond {name.lower()}")
        assert cp.linalg.norm(b - matrix @ x) <= 1.0001e-8 * cp.linalg.norm(b)
        times = f"{report['seconds']:.3f} | {report['setup_seconds']:.2f}"
        print(f"| {name} | {report['iterations']} | {times} |", flush=True)


if __name__ == "__main__":
    print(f"| N | Wakeline | CuPy {cp.__version__} | Speed-up |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        compare(scratch, 64, 5)
        compare(scratch, 256, 3)
        precondition(scratch, 256)
