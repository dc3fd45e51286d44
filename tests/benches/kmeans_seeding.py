"""Compares the final inertia of default fits with scikit-learn's, from its own k-means++.

python3 tests/benches/run.py kmeans_seeding

Run by itself, it also takes the paths of `.npy` files with their k, as in `points.npy:6`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.cluster import KMeans

Rows = NDArray[np.floating]
SEEDS = range(10)


def blobs(rows: int, dims: int, shares: Rows, deviation: float) -> Rows:
    """Normal noise around centres that are uniform in a cube."""
    random = np.random.default_rng(2)
    centres = random.uniform(-10, 10, (len(shares), dims))
    chosen = random.choice(len(shares), rows, p=shares / shares.sum())
    x: Rows = centres[chosen] + random.normal(0, deviation, (rows, dims))
    return x.astype(np.float32)


def patches(rows: int, side: int) -> Rows:
    """Squares from one of scikit-learn's photographs."""
    random = np.random.default_rng(3)
    image = datasets.load_sample_image("china.jpg")
    corners = random.integers(np.array(image.shape[:2]) - side, size=(rows, 2))
    squares = [image[i : i + side, j : j + side].ravel() for i, j in corners]
    return np.array(squares, np.float32)


def cases() -> dict[str, tuple[Rows, int]]:
    """Each one's rows and k."""
    random = np.random.default_rng(1)
    return {
        "Iris": (datasets.load_iris().data, 3),
        "Wine": (datasets.load_wine().data, 3),
        "Digits": (datasets.load_digits().data, 10),
        "Image patches": (patches(20_000, 4), 256),
        "Separate blobs": (blobs(20_000, 64, np.ones(256), 1), 256),
        "Overlapping blobs": (blobs(20_000, 16, np.ones(256), 3), 256),
        "Blobs of unequal size": (blobs(100_000, 16, 1 / np.arange(1, 257), 1), 256),
        "Uniform": (random.random((20_000, 2)), 256),
        "Normal": (random.standard_normal((20_000, 32), np.float32), 256),
        "Heavy tails": (random.standard_t(2, (100_000, 8)), 64),
    }


def our_inertia(path: Path, k: int, seed: int) -> float:
    """Of a fit with the default settings."""
    flags = f"-k {k} --seed {seed} --backend reference --json".split()
    report = json.loads(subprocess.check_output(["wakeline", "kmeans", path, *flags]))
    return float(report["inertia"])


def main() -> None:
    """Prints the ratio of the means over the seeds."""
    all_cases = cases()
    for argument in sys.argv[1:]:
        name, size = argument.rsplit(":", 1)
        all_cases[Path(name).stem] = (np.load(name), int(size))
    print(f"| Data | Rows | k | Wakeline ÷ scikit-learn {sklearn.__version__} |")
    print("|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "x.npy"
        for name, (x, k) in all_cases.items():
            np.save(path, x)
            ours = statistics.mean(our_inertia(path, k, seed) for seed in SEEDS)
            fits = (KMeans(k, n_init=1, random_state=seed).fit(x) for seed in SEEDS)
            theirs = statistics.mean(fit.inertia_ for fit in fits)
            shape = f"{x.shape[0]:,} × {x.shape[1]}"
            print(f"| {name} | {shape} | {k} | {ours / theirs:.3f} |", flush=True)


if __name__ == "__main__":
    main()
