"""Times whole fits from a file: the default, from random rows, in two levels, and by faiss.

python3 tests/benches/run.py kmeans_fits_card kmeans_fits_cpu
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]
FLAGS = ("", "--init random", "--two-level", "--balanced")
KINDS = ("normal", "heavy tails")
CHECKED_ROWS = 500


@dataclass(frozen=True)
class Case:
    """The sizes of a fit."""

    rows: int
    dims: int
    k: int
    iterations: int
    rounds: int
    flags: tuple[str, ...] = FLAGS
    kinds: tuple[str, ...] = KINDS


CASES = {
    "cuda": [
        Case(1_000_000, 128, 1024, 20, 3, ("", "--init random", "--ranks 4")),
        Case(1_000_000, 128, 16_384, 20, 3, (*FLAGS, "--ranks 4")),
        Case(1_000_000, 128, 16_384, 20, 3, FLAGS[:2], ("tight",)),
        Case(2_250_000, 768, 100_000, 25, 1, ("", "--two-level", "--balanced")),
    ],
    "reference": [Case(100_000, 64, 2048, 20, 3)],
}


@dataclass(frozen=True)
class Outcome:
    """One fit."""

    process_seconds: float
    seconds: float
    seeding_seconds: float
    iterations: int
    inertia: float
    imbalance: float


def generate(case: Case, kind: str) -> Rows:
    """Normal rows, rows of Student's t with 3 degrees of freedom, or half in a tight cluster."""
    x = np.empty((case.rows, case.dims), np.float32)

    def fill(part: Rows, random: np.random.Generator) -> None:
        random.standard_normal(dtype=np.float32, out=part)
        if kind == "heavy tails":
            part /= np.sqrt(random.chisquare(3, (len(part), 1))).astype(np.float32)
        if kind == "tight":
            is_tight = random.random(len(part)) < 0.5
            part[is_tight] = 5 + part[is_tight] / 1000

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, np.array_split(x, 64), np.random.default_rng(1).spawn(64)))
    return x


def check_labels(x: Rows, folder: Path) -> None:
    """Fails unless a sample of the rows have their nearest centroid in f64."""
    step = len(x) // CHECKED_ROWS
    rows = x[::step].astype(np.float64)
    centroids = np.load(folder / "centroids.npy").astype(np.float64)
    labels = np.load(folder / "labels.npy")[::step]
    nearest = ((centroids**2).sum(1) - 2 * rows @ centroids.T).argmin(1)
    found = ((rows - centroids[labels]) ** 2).sum(1)
    least = ((rows - centroids[nearest]) ** 2).sum(1)
    assert (found <= least * (1 + 1e-5)).all()


def ours(case: Case, backend: str, flags: str, folder: Path) -> Outcome:
    """The time includes reading the file, and writing the centroids and every row's label."""
    command = f"wakeline kmeans x.npy -k {case.k} --max-iter {case.iterations} --tol 0"
    command += f" {flags} --backend {backend} --json"
    command += " --centroids centroids.npy --labels labels.npy"
    for name in ("centroids.npy", "labels.npy"):
        (folder / name).unlink(missing_ok=True)
    began = time.perf_counter()
    report = json.loads(subprocess.check_output(command.split(), cwd=folder))
    keys = ["fit_seconds", "seeding_seconds", "iterations", "inertia", "imbalance"]
    return Outcome(time.perf_counter() - began, *(report[key] for key in keys))


def by_faiss(case: Case, folder: Path) -> Outcome:
    """The same job by faiss with its defaults, which start from random rows."""
    import faiss

    began = time.perf_counter()
    x = np.load(folder / "x.npy")
    kmeans = faiss.Kmeans(case.dims, case.k, niter=case.iterations)
    kmeans.train(x)
    distances, labels = kmeans.assign(x)
    seconds = time.perf_counter() - began
    sizes = np.bincount(labels, minlength=case.k)
    imbalance = (sizes**2).mean() / sizes.mean() ** 2
    inertia = distances.sum(dtype=np.float64)
    return Outcome(seconds, seconds, 0, len(kmeans.obj), inertia, imbalance)


def measure(case: Case, kind: str, backend: str, folder: Path) -> None:
    """Prints a line for each way to fit. They take turns, and each run is checked."""
    x = generate(case, kind)
    # Small fits fill the kernel cache.
    np.save(folder / "x.npy", x[:20_000])
    for flags in case.flags:
        ours(replace(case, k=256, iterations=2), backend, flags, folder)
    np.save(folder / "x.npy", x)

    runs: dict[str, list[Outcome]] = {}
    for _ in range(case.rounds):
        for flags in case.flags:
            name = f"`{flags}`" if flags else "The default"
            runs.setdefault(name, []).append(ours(case, backend, flags, folder))
            check_labels(x, folder)
        if backend == "reference":
            runs.setdefault("faiss", []).append(by_faiss(case, folder))

    title = f"{case.rows:,} × {case.dims}, k {case.k:,}, {kind}"
    for name, outcomes in runs.items():
        process = statistics.median(one.process_seconds for one in outcomes)
        seconds = statistics.median(one.seconds for one in outcomes)
        seeding = statistics.median(one.seeding_seconds for one in outcomes)
        first = outcomes[0]
        inertia = first.inertia / runs["The default"][0].inertia
        print(
            f"| {title} | {name} | {process:.2f} | {seconds:.2f} | {seeding:.2f} "
            f"| {first.iterations} | {inertia:.3f} | {first.imbalance:.2f} |",
            flush=True,
        )
        title = ""


def main() -> None:
    """Takes the backend's name."""
    backend = sys.argv[1]
    print("| Rows | Fit | Process | Fit | Seeding | Iterations | Inertia | Imbalance |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES[backend]:
            for kind in case.kinds:
                measure(case, kind, backend, Path(folder))


if __name__ == "__main__":
    main()
