"""Times the whole way to an answer on two processes, beside PETSc's best preconditioner.

python3 tests/benches/solve_problems.py FOLDER [NAME ...]

FOLDER has NAME.mtx and NAME.b.npy for each problem. If NAME.B.npy has six near-null vectors, both
sides get them, with a block size of 3. `wakeline` is on the PATH, and PETSc is as for solve_petsc.py.

A time is that of the set-up and the solve, without reading the files. Wakeline gets no other flag.
PETSc tries each of its configurations, and counts with the fastest that reaches the tolerance.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

RTOL = 1e-8
ROUNDS = 3
LAUNCHER = ["mpirun", "--allow-run-as-root", "--timeout", "300", "-n", "2"]
# A configuration is given up after this many seconds.
PATIENCE = 6.0
PRECONDITIONERS = {
    "GAMG": "-pc_type gamg",
    "GAMG, threshold": "-pc_type gamg -pc_gamg_threshold 0.08",
    "hypre": "-pc_type hypre",
    "hypre, HMIS": "-pc_type hypre -pc_hypre_boomeramg_coarsen_type HMIS"
    " -pc_hypre_boomeramg_interp_type ext+i -pc_hypre_boomeramg_P_max 4",
    "ILU(0)": "-pc_type bjacobi",
    "ILU(2)": "-pc_type asm -sub_pc_factor_levels 2",
}


def modes_of(stem: Path) -> Path | None:
    """The file with a problem's rigid-body modes."""
    path = Path(f"{stem}.B.npy")
    return path if path.exists() and np.load(path).shape[1] == 6 else None


def as_petsc_rank(stem: Path) -> None:
    """Reports the median time and the iterations of the best configuration."""
    from petsc4py import PETSc

    a, whole_b = sp.csr_matrix(sp.load_npz("a.npz")), np.load(f"{stem}.b.npy")
    modes = modes_of(stem)
    b = PETSc.Vec().createMPI(len(whole_b), bsize=3 if modes else 1)
    first, end = b.getOwnershipRange()
    b.setArray(whole_b[first:end])
    own, sizes = a[first:end], b.getSizes()
    matrix = PETSc.Mat().createAIJ(
        (sizes, sizes), bsize=b.getBlockSize(), csr=(own.indptr, own.indices, own.data)
    )
    if modes:
        vectors = [b.duplicate() for _ in range(6)]
        for vector, column in zip(vectors, np.linalg.qr(np.load(modes))[0].T):
            vector.setArray(column[first:end])
        matrix.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    suits_cg = abs(a - a.T).max() <= 1e-12 * abs(a).max() and a.diagonal().min() > 0

    def solve(method: str, flags: str) -> tuple[float, int] | None:
        options = PETSc.Options()
        options.insertString(flags)
        solver, x, r = PETSc.KSP().create(), b.duplicate(), b.duplicate()
        began = time.perf_counter()

        def elapsed() -> float:
            r.set(time.perf_counter() - began)
            return float(r.max()[1])

        solver.setOperators(matrix)
        solver.setType(method)
        solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        solver.setTolerances(rtol=RTOL, max_it=20)
        solver.setFromOptions()
        try:
            # The first iterations tell how many fit in the time that it has.
            solver.setUp()
            set_up = elapsed()
            solver.solve(b, x)
            if solver.getConvergedReason() == PETSc.KSP.ConvergedReason.DIVERGED_MAX_IT:
                each = (elapsed() - set_up) / 20
                solver.setTolerances(max_it=max(20, int(PATIENCE / each)))
                began = time.perf_counter() - set_up
                solver.solve(b, x)
        except PETSc.Error:
            return None
        finally:
            for name in flags.split()[::2]:
                options.delValue(name)
        seconds = elapsed()
        matrix.mult(x, r)
        r.axpy(-1.0, b)
        is_solved = r.norm() <= 2 * RTOL * b.norm()
        return (seconds, solver.getIterationNumber()) if is_solved else None

    found = []
    for method in ["cg"] if suits_cg else ["gmres", "bcgs"]:
        for name, flags in PRECONDITIONERS.items():
            if outcome := solve(method, flags):
                found.append((outcome, method, name))
    report: dict[str, Any] = {}
    if found:
        (_, iterations), method, name = min(found)
        again = [solve(method, PRECONDITIONERS[name]) for _ in range(ROUNDS)]
        seconds = statistics.median(outcome[0] for outcome in again if outcome)
        report = {"seconds": seconds, "choice": f"{method}, {name}: {iterations}"}
    if first == 0:
        Path("petsc.json").write_text(json.dumps(report))


def ours(stem: Path, a: sp.csr_matrix, scratch: str) -> tuple[float, str]:
    """The median time, and the choice with its iterations."""
    flags = f"solve {stem}.mtx --rhs {stem}.b.npy --mpi --backend reference --json --output x.npy"
    if modes := modes_of(stem):
        flags += f" --near-null-space {modes} --block-size 3"
    command = [*LAUNCHER, "wakeline", *flags.split()]
    reports = [
        json.loads(subprocess.check_output(command, cwd=scratch)) for _ in range(ROUNDS)
    ]
    b = np.load(f"{stem}.b.npy")
    residual = b - a @ np.load(f"{scratch}/x.npy")
    assert np.linalg.norm(residual) <= 2 * RTOL * np.linalg.norm(b)
    seconds = statistics.median(
        one["setup_seconds"] + one["seconds"] for one in reports
    )
    return seconds, "{method}, {precond}: {iterations}".format(**reports[0])


def main(folder: Path, names: list[str]) -> None:
    """Prints a row for each problem, and the mean over those that PETSc solves."""
    print("| Problem | Rows | Wakeline | s | PETSc | s | Speed-up |")
    print("|---|--:|---|--:|---|--:|--:|")
    ratios = []
    for name in names or sorted(path.stem for path in folder.glob("*.mtx")):
        stem = folder.resolve() / name
        a = sp.csr_matrix(scipy.io.mmread(f"{stem}.mtx"))
        with tempfile.TemporaryDirectory() as scratch:
            sp.save_npz(f"{scratch}/a.npz", a, compressed=False)
            seconds, choice = ours(stem, a, scratch)
            script = [sys.executable, str(Path(__file__).resolve()), str(stem)]
            subprocess.run(LAUNCHER + script, cwd=scratch, check=False)
            found = Path(scratch, "petsc.json")
            theirs = json.loads(found.read_text()) if found.exists() else None
        peer = f"{'it did not end' if theirs is None else 'none converges'} | | "
        if theirs:
            ratios.append(theirs["seconds"] / seconds)
            peer = f"{theirs['choice']} | {theirs['seconds']:.2f} | {ratios[-1]:.2f}×"
        print(
            f"| {name} | {a.shape[0]:,} | {choice} | {seconds:.2f} | {peer} |",
            flush=True,
        )
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}×.")


if __name__ == "__main__":
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        as_petsc_rank(Path(sys.argv[1]))
    else:
        main(Path(sys.argv[1]), sys.argv[2:])
