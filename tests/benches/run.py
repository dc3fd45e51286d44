"""Runs the benchmarks, each beside its peer, and prints the tables of docs/performance.md.

With no names it runs them all. One that lacks its peer or its hardware is reported, the
others still run, and the exit status is 1.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Benchmark:
    """A program that prints one section's tables."""

    name: str
    heading: str
    # The first word is a script in this folder, or a Cargo target.
    command: str
    # Python packages.
    peers: str = ""
    # Of MPI. The script or the program itself may start them.
    processes: int = 0

    @property
    def program(self) -> str:
        """The script or the target."""
        return self.command.split()[0]


CARD = [
    Benchmark("overhead", "The runtime's overhead", "overhead"),
    Benchmark("first_run", "The first run", "first_run.py", "numpy"),
    Benchmark("kernels_card", "Kernels beside CUDA C", "kernels_peers cuda"),
    Benchmark("algorithms_card", "Algorithms beside CUB", "algorithms_peers cuda"),
    Benchmark("spmv_cusparse", "SpMV beside cuSPARSE", "spmv_cusparse"),
    Benchmark("solve_cupy", "Solvers beside CuPy", "solve_cupy.py", "cupy"),
    Benchmark("solve_set_up", "Set-up on the card", "solve_set_up cuda"),
    Benchmark("ranks", "Several ranks on the card", "ranks.py", "numpy"),
    Benchmark("overlap_card", "Hiding the exchange on the card", "spmv_overlap cuda"),
    Benchmark("allreduce_card", "Allreduce on the card", "allreduce_card"),
    Benchmark("allreduce_8", "Allreduce among 8 processes", "allreduce_mpi", "", 8),
    Benchmark(
        "kmeans_peers",
        "k-means on resident rows",
        "kmeans_peers.py",
        "torch flash_kmeans",
    ),
    Benchmark("kmeans_fits_card", "Whole fits", "kmeans_fits.py cuda", "numpy"),
    Benchmark("kmeans_streaming", "k-means out of core", "kmeans_streaming"),
    Benchmark("sampling", "Neighbor sampling", "sampling_torch", "torch"),
    Benchmark("sampling_load", "Loading a graph", "sampling_load.py", "numpy torch"),
    Benchmark("wgpu_cuda", "wgpu beside CUDA", "wgpu_cuda"),
    Benchmark("arrays_card", "Arrays beside PyTorch", "arrays_peers cuda", "torch"),
    Benchmark("python", "Python beside Rust", "python_package cuda", "wakeline torch"),
    Benchmark(
        "pyg", "Training from the loader", "sampling_pyg.py", "wakeline torch_geometric"
    ),
]
CPU = [
    Benchmark("kernels_cpu", "Kernels beside rayon", "kernels_peers reference"),
    Benchmark(
        "algorithms_cpu", "Algorithms beside rayon", "algorithms_peers reference"
    ),
    Benchmark("spmv_scipy", "SpMV beside SciPy", "spmv_scipy.py", "scipy"),
    Benchmark(
        "solve_petsc", "Solvers beside PETSc", "solve_petsc.py", "scipy petsc4py", 2
    ),
    Benchmark(
        "overlap_cpu", "Hiding the exchange on the CPU", "spmv_overlap reference"
    ),
    Benchmark("allreduce_2", "Allreduce between 2 processes", "allreduce_mpi", "", 2),
    Benchmark(
        "kmeans_sklearn", "k-means beside scikit-learn", "kmeans_sklearn.py", "sklearn"
    ),
    Benchmark(
        "kmeans_fits_cpu", "Whole fits on the CPU", "kmeans_fits.py reference", "faiss"
    ),
    Benchmark(
        "kmeans_seeding", "The quality of seeding", "kmeans_seeding.py", "sklearn PIL"
    ),
    Benchmark("arrays_cpu", "Arrays beside NumPy", "arrays_peers reference", "numpy"),
    Benchmark("arrays_eval", "`eval` beside a NumPy script", "arrays_eval.py", "numpy"),
    Benchmark("formats_scipy", "Reading beside SciPy", "formats_scipy.py", "scipy"),
    Benchmark("scaling", "Ten times the size", "scaling.py", "numpy"),
]
GROUPS = {"card": CARD, "cpu": CPU} | {one.name: [one] for one in CARD + CPU}


def lack(benchmark: Benchmark) -> str | None:
    """What this machine would need, as far as that is known before it runs."""
    for peer in benchmark.peers.split():
        if not importlib.util.find_spec(peer):
            return f"{sys.executable} cannot import {peer}"
    if benchmark.processes and not shutil.which("mpirun"):
        return "there is no mpirun"
    if benchmark.processes > len(os.sched_getaffinity(0)):
        return f"it needs {benchmark.processes} cores"
    if benchmark in CARD and not benchmark.processes and not shutil.which("nvidia-smi"):
        return "there is no NVIDIA driver"
    return None


def build(chosen: list[Benchmark], folder: Path) -> None:
    """Builds what they run, and links it into the folder by name."""
    features = {"cuda" for one in chosen if one in CARD}
    features |= {"mpi" for one in chosen if one.processes}
    features |= {"wgpu" for one in chosen if one.program == "wgpu_cuda"}
    command = ["cargo", "build", "--release", "--features", ",".join(features)]
    command += ["--bin=wakeline", "--example=inspect"]
    command += {f"--bench={one.program}" for one in chosen if ".py" not in one.program}
    command += ["--message-format=json-render-diagnostics"]
    built = subprocess.run(
        command, cwd=HERE.parents[1], stdout=subprocess.PIPE, check=False
    )
    if built.returncode:
        sys.exit("the build failed")
    for message in map(json.loads, built.stdout.splitlines()):
        if message.get("executable"):
            (folder / message["target"]["name"]).symlink_to(message["executable"])


def run(benchmark: Benchmark, path: str) -> str | None:
    """Lets it print its tables, and says how it failed."""
    command = benchmark.command.split()
    if benchmark.program.endswith(".py"):
        command[:1] = [sys.executable, str(HERE / benchmark.program)]
    elif benchmark.processes:
        # A hardware thread counts as a core, as it does in `lack`.
        command[:0] = ["mpirun", "--oversubscribe", "-n", str(benchmark.processes)]
    try:
        status = subprocess.call(command, env=os.environ | {"PATH": path})
    except OSError as error:
        return str(error)
    return f"it failed with status {status}" if status else None


def main() -> None:
    """Writes the tables to standard output, and all else to standard error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument(
        "--no-build", action="store_true", help="take the programs from PATH"
    )
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(GROUPS):
        parser.error(f"`{name}` is none of {', '.join(GROUPS)}")
    chosen = [one for name in arguments.names for one in GROUPS[name]] or CARD + CPU
    failures = {one: lack(one) for one in chosen}
    ready = [one for one, failure in failures.items() if not failure]

    with tempfile.TemporaryDirectory() as folder:
        if ready and not arguments.no_build:
            build(ready, Path(folder))
        # Some programs start `python3` for their peer, which must be this one.
        python = str(Path(sys.executable).parent)
        path = os.pathsep.join([folder, python, os.environ["PATH"]])
        for one in ready:
            print(f"\n### {one.heading}\n", flush=True)
            began = time.monotonic()
            failures[one] = run(one, path)
            print(f"{one.name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    missed = [
        f"{one.name} gave no table: {why}" for one, why in failures.items() if why
    ]
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
