"""Times a Jacobi CG iteration on two processes beside PETSc's, on the 7-point stencil.

python3 tests/benches/run.py solve_petsc

It needs Debian's python3-petsc4py and python3-scipy, with PETSC_DIR set to the real build under /usr/lib/petscdir.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

SIDE = 100
ROUNDS = 5


def stencil7(side: int) -> sp.csr_matrix:
    """The Laplacian of a cubic grid."""
    line = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    return sp.kronsum(sp.kronsum(line, line, "csr"), line, "csr")


def as_petsc_rank() -> None:
    """Solves twice, and reports the second. Both stop on the unpreconditioned residual."""
    from petsc4py import PETSc

    b = PETSc.Vec().createMPI(SIDE**3)
    first, end = b.getOwnershipRange()
    b.setArray(np.load("b.npy")[first:end])
    own, sizes = stencil7(SIDE)[first:end], b.getSizes()
    matrix = PETSc.Mat().createAIJ(
        (sizes, sizes), csr=(own.indptr, own.indices, own.data)
    )
    solver, x = PETSc.KSP().create(), b.duplicate()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=1e-8)
    solver.solve(b, x)
    began = time.perf_counter()
    solver.solve(b, x)
    report = {
        "seconds": time.perf_counter() - began,
        "iterations": solver.getIterationNumber(),
    }
    if first == 0:
        print(
            json.dumps(report | {"version": ".".join(map(str, PETSc.Sys.getVersion()))})
        )


def main() -> None:
    """Lets the two take turns, under the same launcher."""
    launcher = ["mpirun", "--allow-run-as-root", "-n", "2"]
    flags = f"solve stencil7:{SIDE} --mpi --backend reference --json --rhs b.npy --output x.npy"
    flags += " --method cg --precond jacobi"
    commands = [
        ["wakeline", *flags.split()],
        [sys.executable, str(Path(__file__).resolve())],
    ]
    b = np.random.default_rng(1).uniform(-1, 1, SIDE**3)
    times: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/b.npy", b)
        for _ in range(ROUNDS):
            reports = [
                json.loads(subprocess.check_output(launcher + command, cwd=folder))
                for command in commands
            ]
            for own, report in zip(times, reports, strict=True):
                own.append(1e3 * report["seconds"] / report["iterations"])
        residual = b - stencil7(SIDE) @ np.load(f"{folder}/x.npy")
    assert np.linalg.norm(residual) <= 1.0001e-8 * np.linalg.norm(b)
    assert abs(reports[0]["iterations"] - reports[1]["iterations"]) <= 2
    ours, theirs = map(statistics.median, times)
    print(f"| N | Wakeline | PETSc {reports[1]['version']} | Speed-up |")
    print("|--:|--:|--:|--:|")
    print(f"| {SIDE} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}× |")


if __name__ == "__main__":
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        as_petsc_rank()
    else:
        main()
