"""Compares the times that commands report on 1, 2 and 8 ranks of one card, and their results.

python3 tests/benches/run.py ranks
python3 tests/benches/ranks.py [ROUNDS [BACKEND]]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

RANKS = [1, 2, 8]
Report = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A command, and what to take from it."""

    name: str
    command: str
    # The time to show, in the unit that the name gives.
    time: Callable[[Report], float]
    # The keys of the report that are the same on any number of ranks.
    same: str = ""
    # The same for the file `out.npy`, to this relative error.
    tolerance: float | None = None


def cg(side: int, iterations: int) -> Case:
    """A process's first solve, over its iterations."""
    flags = f"--precond none --rtol 0 --max-iter {iterations} --rhs b{side}.npy"
    return Case(
        f"A CG iteration at {side}³, µs",
        f"solve stencil7:{side} {flags} --output out.npy",
        lambda report: 1e6 * report["seconds"] / iterations,
        "iterations",
        1e-9,
    )


def milliseconds(key: str) -> Callable[[Report], float]:
    """The time under this key."""
    return lambda report: 1e3 * report[key]


CASES = [
    cg(64, 400),
    cg(192, 400),
    Case(
        "A multigrid solve at 128³, ms",
        "solve stencil7:128 --precond multigrid --rhs b128.npy --output out.npy",
        milliseconds("seconds"),
        "iterations",
        1e-7,
    ),
    Case(
        "`sample rmat:19 --fanout 15,10,5 --shuffle`, ms",
        "sample rmat:19 --fanout 15,10,5 --shuffle",
        milliseconds("seconds"),
        "sampled_nodes sampled_edges",
    ),
    Case(
        "The same with 64 features, ms",
        "sample rmat:19 --fanout 15,10,5 --shuffle --features features.npy",
        milliseconds("seconds"),
        "sampled_nodes sampled_edges",
    ),
    Case(
        "A k-means iteration on 1M × 128, k 1,024, ms",
        "kmeans blobs:1000000x128 -k 1024 --init random --tol 0 --max-iter 10",
        lambda report: 1e3 * statistics.median(report["iteration_seconds"]),
        "iterations",
    ),
    Case(
        "`a + a.T` on 8192², ms",
        "eval a+a.T a=a.npy --output out.npy",
        milliseconds("seconds"),
        "shape",
        0.0,
    ),
]


def write_inputs(folder: Path) -> None:
    """Random right-hand sides, features and a matrix."""
    random = np.random.default_rng(1)
    for side in (64, 128, 192):
        np.save(folder / f"b{side}.npy", random.uniform(-1, 1, side**3))
    np.save(folder / "features.npy", random.random((1 << 19, 64), np.float32))
    np.save(folder / "a.npy", random.random((8192, 8192), np.float32))


def run(case: Case, flags: str, folder: Path) -> tuple[Report, np.ndarray | None]:
    """Its report, with the time from the start of the process to its end, and its output if it has one."""
    output = folder / "out.npy"
    output.unlink(missing_ok=True)
    words = ["wakeline", *case.command.split(), *flags.split(), "--json"]
    start = time.perf_counter()
    done = subprocess.run(words, cwd=folder, capture_output=True, check=False)
    # A solve with a limit on its iterations exits with 1.
    assert done.stdout, done.stderr
    report = json.loads(done.stdout) | {"whole_seconds": time.perf_counter() - start}
    return report, None if case.tolerance is None else np.load(output)


def measure(
    case: Case, rounds: int, backend: str, folder: Path
) -> list[tuple[float, float]]:
    """The median of the case's time and of the whole job's, on each number of ranks.

    They take turns, after a run that fills the kernel cache.
    """
    first, expected = run(case, f"--backend {backend} --ranks 2", folder)
    times: list[list[tuple[float, float]]] = [[] for _ in RANKS]
    for _ in range(rounds):
        for ranks, own in zip(RANKS, times, strict=True):
            report, output = run(case, f"--backend {backend} --ranks {ranks}", folder)
            assert all(report[key] == first[key] for key in case.same.split()), report
            if output is not None and expected is not None:
                error = np.linalg.norm(output - expected) / np.linalg.norm(expected)
                assert error <= (case.tolerance or 0.0), f"{case.name}: {error}"
            own.append((case.time(report), report["whole_seconds"]))
    return [
        (
            statistics.median(part for part, _ in own),
            statistics.median(whole for _, whole in own),
        )
        for own in times
    ]


def main() -> None:
    """Prints the table."""
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 3
    backend = sys.argv[2] if len(sys.argv) > 2 else "cuda:0"
    print(
        "| | 1 rank | 2 ranks | 8 ranks | The whole command, s |\n|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for case in CASES:
            (alone, *others), wholes = zip(
                *measure(case, rounds, backend, Path(scratch)), strict=True
            )
            cells = [f"{part:.1f} ({part / alone:.2f}×)" for part in others]
            cells.append(", ".join(f"{whole:.2f}" for whole in wholes))
            print(f"| {case.name} | {alone:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
