"""Every command at a usual size and at ten times that, on the CPU: its time and its peak memory.

It takes `wakeline` from PATH. With words as arguments, it runs the rows whose commands have them all.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# The usual rows of each file.
ROWS = 200_000
FIT = "-k 32 --max-iter 5 --tol 0"
# `{a|b}` is a at the usual size, and b at the larger one. A graph of `rmat` can only double, so it grows 8 times.
COMMANDS = [
    "spmv stencil7:{60|129}",
    "spmv powerlaw:{200000|2000000} --ranks 2",
    "spmv a.mtx",
    "spmv a.npz --ranks 2",
    "solve stencil7:{40|86} --method cg --precond jacobi",
    "solve stencil7:{40|86} --method cg --precond multigrid",
    "solve stencil7:{26|56} --method gmres --precond ilu",
    "solve a.mtx --ranks 2",
    "allreduce --min-bytes {4M|40M} --max-bytes {4M|40M} --ranks 2",
    f"kmeans blobs:{{200000|2000000}}x32 {FIT}",
    f"kmeans table.npy {FIT} --labels out.npy --ranks 2",
    f"kmeans table.csv {FIT}",
    "sample rmat:{15|18} --fanout 10,5",
    "sample edges.txt --fanout 10,5 --features table.npy --ranks 2",
    "sample edges.npy --fanout 10,5 --undirected --output batches",
    "eval a*a+sin(a) a=table.npy --output out.npy",
    "eval sort(a,axis=None) a=table.npy --output out.npy --ranks 2",
    "eval abs(fft(a,axis=0)).sum() a=table.npy",
    "lstsq table.npy b.npy",
    "lstsq a.mtx b.npy",
]


@dataclass(frozen=True)
class Cost:
    """What one run took."""

    seconds: float
    mebibytes: float
    iterations: int | None


def write_files(folder: Path, rows: int) -> None:
    """A dominant sparse matrix, a table, a vector and a graph, each with this many rows or nodes."""
    random = np.random.default_rng(0)
    own = np.arange(rows)
    row = np.tile(own, 3)
    column = np.concatenate([own, (own + 1) % rows, (own + 100) % rows])
    value = np.repeat([4, -1, -1], rows)
    shape = np.array([rows, rows])
    np.savez(
        folder / "a.npz", format=b"coo", shape=shape, row=row, col=column, data=value
    )
    write_text(
        folder / "a.mtx",
        f"%%MatrixMarket matrix coordinate real general\n{rows} {rows} {3 * rows}\n",
        "%d %d %d\n",
        np.stack([row + 1, column + 1, value], axis=1),
    )
    table = random.random((rows, 16), np.float32)
    np.save(folder / "table.npy", table)
    write_text(folder / "table.csv", "", "%.4f,%.4f,%.4f,%.4f\n", table[:, :4])
    np.save(folder / "b.npy", random.random(rows))
    edges = np.stack([row, random.integers(rows, size=3 * rows)], axis=1)
    np.save(folder / "edges.npy", edges)
    write_text(folder / "edges.txt", "", "%d %d\n", edges)


def write_text(path: Path, header: str, line: str, table: np.ndarray) -> None:
    """It formats many lines at a time, which is several times faster than `np.savetxt`."""
    with path.open("w") as file:
        file.write(header)
        for part in np.array_split(table, 100):
            file.write(line * len(part) % tuple(part.ravel().tolist()))


def cost(command: str, size: int, folder: Path) -> Cost:
    """Runs it at the usual size (0) or at the larger one (1)."""
    pieces = command.replace("}", "{").split("{")
    pieces[1::2] = [choice.split("|")[size] for choice in pieces[1::2]]
    words = ["wakeline", *"".join(pieces).split(), "--backend", "reference", "--json"]
    child = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE)
    assert child.stdout
    report = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, words
    seconds = usage.ru_utime + usage.ru_stime
    return Cost(seconds, usage.ru_maxrss / 1024, json.loads(report).get("iterations"))


def main() -> None:
    print("| Command | Processor, s | Growth | Iterations | Peak, MiB | Growth |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as top:
        folders = [Path(top, "usual"), Path(top, "larger")]
        for folder, rows in zip(folders, [ROWS, 10 * ROWS]):
            folder.mkdir()
            # A child's peak starts from that of this process, which must therefore stay small.
            writer = multiprocessing.Process(target=write_files, args=(folder, rows))
            writer.start()
            writer.join()
            assert writer.exitcode == 0
        for command in COMMANDS:
            if not all(word in command for word in sys.argv[1:]):
                continue
            usual, larger = (cost(command, size, folders[size]) for size in (0, 1))
            cells = [
                f"`{command.replace('|', ',')}`",
                f"{usual.seconds:.2f}, {larger.seconds:.2f}",
                f"{larger.seconds / usual.seconds:.1f}×",
                f"{usual.iterations}, {larger.iterations}" if usual.iterations else "",
                f"{usual.mebibytes:.0f}, {larger.mebibytes:.0f}",
                f"{larger.mebibytes / usual.mebibytes:.1f}×",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
