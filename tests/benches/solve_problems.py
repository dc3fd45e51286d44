"""Times the whole way to an answer on two processes, beside PETSc's best preconditioner.

python3 tests/benches/solve_problems.py FOLDER [NAME ...]

FOLDER has NAME.mtx and NAME.b.npy for each problem. If NAME.B.npy has six near-null vectors, both
sides get them, with a block size of 3. `wakeline` is on the PATH, and PETSc is as for solve_petsc.py.

A time is that of the set-up and the solve in new processes, without reading the files. Wakeline gets
no other flag. PETSc tries each of its configurations, and counts with the fastest that reaches the
tolerance. It takes several right-hand sides one after another, with one set-up.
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
ROUNDS = 5
LAUNCHER = ["mpirun", "--allow-run-as-root", "--timeout", "300", "-n", "2"]
# A configuration is given up after about this many seconds.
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


def as_petsc_rank(stem: Path, chosen: list[str]) -> None:
    """Reports one solve with the `chosen` method and preconditioner, or else finds the best."""
    from petsc4py import PETSc

    a = sp.csr_matrix(sp.load_npz("a.npz"))
    whole_b = np.load(f"{stem}.b.npy").reshape(a.shape[0], -1)
    modes = modes_of(stem)
    layout = PETSc.Vec().createMPI(len(whole_b), bsize=3 if modes else 1)
    first, end = layout.getOwnershipRange()
    own, sizes = a[first:end], layout.getSizes()
    matrix = PETSc.Mat().createAIJ(
        (sizes, sizes),
        bsize=layout.getBlockSize(),
        csr=(own.indptr, own.indices, own.data),
    )

    def vectors_of(columns: Any) -> list[Any]:
        vectors = [layout.duplicate() for _ in columns.T]
        for vector, column in zip(vectors, columns.T):
            vector.setArray(column[first:end])
        return vectors

    bs = vectors_of(whole_b)
    if modes:
        basis = vectors_of(np.linalg.qr(np.load(modes))[0])
        matrix.setNearNullSpace(PETSc.NullSpace().create(vectors=basis))

    def slowest(seconds: float) -> float:
        layout.set(seconds)
        return float(layout.max()[1])

    def solve(method: str, name: str, max_it: int) -> tuple[float, int, bool]:
        """The seconds, the most iterations of a column, and whether all are solved."""
        options, flags = PETSc.Options(), PRECONDITIONERS[name]
        options.insertString(flags)
        solver, xs = PETSc.KSP().create(), [b.duplicate() for b in bs]
        iterations = 0
        matrix.getComm().barrier()
        began = time.perf_counter()
        solver.setOperators(matrix)
        solver.setType(method)
        solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        solver.setTolerances(rtol=RTOL, max_it=max_it)
        solver.setFromOptions()
        try:
            for b, x in zip(bs, xs):
                solver.solve(b, x)
                iterations = max(iterations, solver.getIterationNumber())
        except PETSc.Error:
            return PATIENCE, 0, False
        finally:
            seconds = time.perf_counter() - began
            for flag in flags.split()[::2]:
                options.delValue(flag)
        is_solved = True
        for b, x in zip(bs, xs):
            matrix.mult(x, layout)
            layout.axpy(-1.0, b)
            is_solved &= layout.norm() <= 2 * RTOL * b.norm()
        return slowest(seconds), iterations, is_solved

    def search() -> dict[str, Any]:
        suits_cg = abs(a - a.T).max() <= 1e-12 * abs(a).max() and a.diagonal().min() > 0
        found = []
        for method in ["cg"] if suits_cg else ["gmres", "bcgs"]:
            for name in PRECONDITIONERS:
                max_it, seconds, iterations, is_solved = 25, 0.0, 25, False
                while not is_solved and iterations == max_it and seconds < PATIENCE / 4:
                    max_it *= 4
                    seconds, iterations, is_solved = solve(method, name, max_it)
                if is_solved:
                    again = [solve(method, name, max_it)[0] for _ in range(2)]
                    median = statistics.median([seconds, *again])
                    found.append((median, iterations, method, name))
        return dict(
            zip(["seconds", "iterations", "method", "name"], min(found, default=()))
        )

    if chosen:
        seconds, _, is_solved = solve(chosen[0], chosen[1], 100_000)
        assert is_solved
        report = {"seconds": seconds}
    else:
        report = search()
    if first == 0:
        Path("petsc.json").write_text(json.dumps(report))


def petsc(stem: Path, scratch: str, chosen: list[str]) -> Any:
    """What `as_petsc_rank` reports, or `None` if it does not end."""
    found = Path(scratch, "petsc.json")
    found.unlink(missing_ok=True)
    script = [sys.executable, str(Path(__file__).resolve()), str(stem), *chosen]
    subprocess.run(LAUNCHER + script, cwd=scratch, check=False)
    return json.loads(found.read_text()) if found.exists() else None


def ours(stem: Path, a: sp.csr_matrix, scratch: str) -> tuple[float, str]:
    """The seconds of one solve, and the choice with its iterations."""
    flags = f"solve {stem}.mtx --rhs {stem}.b.npy --mpi --backend reference --json --output x.npy"
    if modes := modes_of(stem):
        flags += f" --near-null-space {modes} --block-size 3"
    command = [*LAUNCHER, "wakeline", *flags.split()]
    report = json.loads(subprocess.check_output(command, cwd=scratch))
    b = np.load(f"{stem}.b.npy")
    residual = b - a @ np.load(f"{scratch}/x.npy")
    assert np.all(
        np.linalg.norm(residual, axis=0) <= 2 * RTOL * np.linalg.norm(b, axis=0)
    )
    choice = "{method}, {precond}: {iterations}".format(**report)
    return report["setup_seconds"] + report["seconds"], choice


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
            best = petsc(stem, scratch, [])
            our_runs, their_runs = [], []
            for _ in range(ROUNDS):
                our_runs.append(ours(stem, a, scratch))
                if best:
                    their_runs.append(
                        petsc(stem, scratch, [best["method"], best["name"]])["seconds"]
                    )
        seconds, choice = statistics.median_low(our_runs)
        peer = f"{'it did not end' if best is None else 'none converges'} | | "
        if best:
            theirs = statistics.median(their_runs)
            ratios.append(theirs / seconds)
            peer = "{method}, {name}: {iterations}".format(**best)
            peer += f" | {theirs:.3f} | {theirs / seconds:.2f}×"
        print(
            f"| {name} | {a.shape[0]:,} | {choice} | {seconds:.3f} | {peer} |",
            flush=True,
        )
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}×.")


if __name__ == "__main__":
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        as_petsc_rank(Path(sys.argv[1]), sys.argv[2:])
    else:
        main(Path(sys.argv[1]), sys.argv[2:])
