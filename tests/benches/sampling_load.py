"""Times a whole process from a `.npy` of edges to its first batches, beside PyTorch.

python3 tests/benches/run.py sampling_load
python3 tests/benches/sampling_load.py [SCALE [BACKEND]]

The graph has 32 edges for each of 2^SCALE ids, and its file is in the page cache. The
peer only reads, renumbers and sorts it. Both sides must find the same nodes, and as many
edges into the seeds.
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

ROUNDS = 3
EDGES_AN_ID = 32
SEEDS = 8 * 1024
# Each file's name, its type, and the distance between two ids.
FILES = [
    ("`int32`", "int32", 1),
    ("`int64`", "int64", 1),
    ("`int64`, with gaps between the ids", "int64", 1_000_003),
]
Report = dict[str, Any]


def write(scale: int, dtype: str, gap: int) -> None:
    """Writes a 2 x E graph whose degrees follow a power law, and seeds among its nodes."""
    random = np.random.default_rng(0)
    ids = (random.permutation(1 << scale) * gap).astype(dtype)
    ends = np.empty((2, EDGES_AN_ID << scale), dtype)
    for row in ends:
        for part in np.split(row, EDGES_AN_ID):
            part[:] = ids[(random.random(len(part)) ** 2 * len(ids)).astype(np.int64)]
    np.save("graph.npy", ends)
    np.save("seeds.npy", np.unique(ends[1, :SEEDS]))


def peer(backend: str) -> Report:
    """Makes the rows that a sampler would need."""
    import torch

    device = torch.device("cuda" if backend == "cuda" else "cpu")
    seeds = torch.from_numpy(np.load("seeds.npy")).to(device)
    start = time.perf_counter()
    ends = torch.from_numpy(np.load("graph.npy")).to(device)
    ids, ends = ends.unique(return_inverse=True)
    e_id = ends[1].argsort(stable=True)
    sources = ends[0][e_id]
    offsets = ends[1].bincount(minlength=len(ids)).cumsum(0)
    edges = int(offsets[-1])
    seconds = time.perf_counter() - start
    degrees = offsets.diff(prepend=offsets.new_zeros(1))
    assert len(sources) == edges
    return {
        "nodes": len(ids),
        "edges": edges,
        "into_seeds": int(degrees[torch.searchsorted(ids, seeds)].sum()),
        "load_seconds": seconds,
        "version": torch.__version__,
    }


def run(command: list[str], folder: str) -> Report:
    """A process's report, with its seconds from start to end and its peak bytes of memory."""
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"`{' '.join(command)}` failed")
    report: Report = json.loads(output)
    return report | {"whole_seconds": seconds, "peak_bytes": 1024 * usage.ru_maxrss}


def cells(reports: list[Report], file_bytes: int) -> str:
    """The medians of all rounds but the first, which fills the kernel cache."""
    whole, load, peak = (
        statistics.median(report[key] for report in reports[1:])
        for key in ("whole_seconds", "load_seconds", "peak_bytes")
    )
    return f"{whole:.2f} | {load:.2f} | {peak / file_bytes:.2f}×"


def compare(scale: int, backend: str) -> None:
    """Prints the table."""
    script = [sys.executable, str(Path(__file__).resolve())]
    sample = f"wakeline sample graph.npy --seeds seeds.npy --json --backend {backend}"
    print("| File | Program | Whole process, s | Loading, s | Host memory ÷ file |")
    print("|---|---|--:|--:|--:|")
    for name, dtype, gap in FILES:
        with tempfile.TemporaryDirectory() as folder:
            # A process counts its parent's peak memory as its own, so another writes the file.
            writing = [*script, "write", str(scale), dtype, str(gap)]
            subprocess.run(writing, cwd=folder, check=True)
            file_bytes = Path(folder, "graph.npy").stat().st_size
            ours, theirs = [], []
            for _ in range(1 + ROUNDS):
                ours.append(run(f"{sample} --fanout 15,10,5".split(), folder))
                theirs.append(run([*script, "peer", backend], folder))
            found = run(f"{sample} --fanout -1".split(), folder)
        expected = [theirs[0][key] for key in ("nodes", "edges", "into_seeds")]
        if [found[key] for key in ("nodes", "edges", "sampled_edges")] != expected:
            sys.exit(f"Wakeline found {found}, and PyTorch {theirs[0]}")
        print(f"| {name} | Wakeline | {cells(ours, file_bytes)} |")
        print(f"| | PyTorch {theirs[0]['version']} | {cells(theirs, file_bytes)} |")


def main() -> None:
    """The script also starts itself, to write a file and as the peer."""
    match sys.argv[1:]:
        case ["write", scale, dtype, gap]:
            write(int(scale), dtype, int(gap))
        case ["peer", backend]:
            print(json.dumps(peer(backend)))
        case []:
            compare(22, "cuda")
        case [scale]:
            compare(int(scale), "cuda")
        case [scale, backend]:
            compare(int(scale), backend)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
