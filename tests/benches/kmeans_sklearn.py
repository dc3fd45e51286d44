"""Times a fit on the reference backend beside scikit-learn's, from the same centroids.

python3 tests/benches/run.py kmeans_sklearn
"""

import json
import statistics
import subprocess
import tempfile
import time

import numpy as np
import sklearn
from sklearn.cluster import KMeans

ROWS, DIMS, K = 200_000, 128, 256
ITERATIONS = 20
ROUNDS = 5


def measure(folder: str, blobs: int) -> str:
    """One line of the table. The two take turns, and our time includes reading the file."""
    random = np.random.default_rng(1)
    x = random.standard_normal((ROWS, DIMS), np.float32)
    if blobs:
        x += random.uniform(-10, 10, (blobs, DIMS))[random.integers(blobs, size=ROWS)]
    np.save(f"{folder}/x.npy", x)
    np.save(f"{folder}/start.npy", x[:K])
    flags = f"kmeans x.npy -k {K} --init start.npy --max-iter {ITERATIONS} --tol 0"
    command = ["wakeline", *flags.split(), "--backend", "reference", "--json"]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        report = json.loads(subprocess.check_output(command, cwd=folder))
        ours.append(report["fit_seconds"])
        began = time.perf_counter()
        fit = KMeans(K, init=x[:K], n_init=1, max_iter=ITERATIONS, tol=0).fit(x)
        theirs.append(time.perf_counter() - began)
    assert report["iterations"] == fit.n_iter_ == ITERATIONS
    np.testing.assert_allclose(report["inertia"], fit.inertia_, 1e-3)
    our, their = statistics.median(ours), statistics.median(theirs)
    name = "clustered" if blobs else "structureless"
    return f"| {name} | {our:.2f} | {their:.2f} | {their / our:.2f}× |"


def main() -> None:
    """Prints seconds for a fit."""
    print(f"| Data | Wakeline | scikit-learn {sklearn.__version__} | Speed-up |")
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for blobs in (K, 0):
            print(measure(folder, blobs), flush=True)


if __name__ == "__main__":
    main()
