"""Times the reference backend's product beside SciPy's on a 7-point stencil, and checks it.

python3 tests/benches/run.py spmv_scipy
"""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np
import scipy
import scipy.sparse as sp

ROUNDS = 7
PRODUCTS = 30


def stencil7(side: int) -> "sp.csr_array[np.float64]":
    """The Laplacian of a cubic grid, with 32-bit indices."""
    line = 2 * sp.eye_array(side) - sp.eye_array(side, k=1) - sp.eye_array(side, k=-1)
    matrix = sp.kronsum(sp.kronsum(line, line), line).tocsr()
    matrix.indices = matrix.indices.astype(np.int32)
    matrix.indptr = matrix.indptr.astype(np.int32)
    return matrix


def main() -> None:
    """Lets the two take turns, so that a noisy machine meets both."""
    side = int(sys.argv[1]) if len(sys.argv) > 1 else 128
    matrix = stencil7(side)
    x = np.random.default_rng(1).uniform(-1, 1, side**3)
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        x_file, y_file = f"{folder}/x.npy", f"{folder}/y.npy"
        np.save(x_file, x)
        command = ["wakeline", "spmv", f"stencil7:{side}", "--backend", "reference"]
        command += ["--x", x_file, "--output", y_file, "--repeat", str(PRODUCTS)]
        for _ in range(ROUNDS):
            report = json.loads(subprocess.check_output([*command, "--json"]))
            ours.append(report["seconds_per_apply"])
            times = timeit.repeat(lambda: matrix @ x, number=1, repeat=PRODUCTS)
            theirs.append(statistics.median(times))
        np.testing.assert_allclose(np.load(y_file), np.asarray(matrix @ x), 0, 1e-13)

    our_ms, their_ms = (1e3 * statistics.median(times) for times in (ours, theirs))
    print(f"| Matrix | Wakeline | SciPy {scipy.__version__} | Speed-up |")
    print("|---|--:|--:|--:|")
    ratio = their_ms / our_ms
    print(f"| `stencil7:{side}` | {our_ms:.1f} | {their_ms:.1f} | {ratio:.2f}× |")


if __name__ == "__main__":
    main()
