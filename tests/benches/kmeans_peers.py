"""Times a resident Lloyd step beside PyTorch with TF32 and flash-kmeans, and counts wrong labels.

python3 tests/benches/run.py kmeans_peers

It needs PyTorch with CUDA, flash-kmeans, and 9 GB in the temporary folder.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import torch
from flash_kmeans import batch_kmeans_Euclid

CASES = [(2_000_000, 1024, 2048), (10_000_000, 128, 1024)]
# The first step is left out of every time, since ours uploads the rows in it.
STEPS = 11
SAMPLE = 200_000
# Takes the rows, the first centroids and a number of steps. Gives the last step's labels.
Peer = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


def generate(rows: int, dims: int, blobs: int) -> torch.Tensor:
    """Unit normal noise around centres that are uniform in [-10, 10), or around zero."""
    x = torch.randn(rows, dims, device="cuda")
    if blobs:
        centres = 20 * torch.rand(blobs, dims, device="cuda") - 10
        x += centres[torch.randint(blobs, (rows,), device="cuda")]
    return x


def with_pytorch(x: torch.Tensor, centroids: torch.Tensor, steps: int) -> torch.Tensor:
    """Scores by cuBLAS a gibibyte at a time, and sums by atomics."""
    k = len(centroids)
    for _ in range(steps):
        halves = (centroids * centroids).sum(1) / 2
        parts = x.split((1 << 28) // k)
        scores = (torch.addmm(halves, part, centroids.T, alpha=-1) for part in parts)
        labels = torch.cat([score.argmin(1) for score in scores])
        sums = torch.zeros_like(centroids).index_add_(0, labels, x)
        counts = torch.bincount(labels, minlength=k)[:, None]
        centroids = torch.where(counts > 0, sums / counts, centroids)
    return labels


def with_flash(x: torch.Tensor, centroids: torch.Tensor, steps: int) -> torch.Tensor:
    """flash-kmeans as it comes."""
    start = centroids[None].clone()
    return batch_kmeans_Euclid(x[None], len(centroids), steps, 0.0, start)[0][0]


def time_peer(peer: Peer, x: torch.Tensor, start: torch.Tensor) -> float:
    """The mean of the steps after the first, in the best of three runs."""

    def seconds(steps: int) -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        peer(x, start, steps)
        torch.cuda.synchronize()
        return time.perf_counter() - began

    one, many = (min(seconds(steps) for _ in range(3)) for steps in (1, STEPS))
    return (many - one) / (STEPS - 1)


def count_wrong(x: torch.Tensor, centroids: torch.Tensor, labels: torch.Tensor) -> int:
    """The sampled rows whose centroid is farther than the nearest, by more than f32 can blur."""
    rows = torch.arange(0, len(x), len(x) // SAMPLE, device="cuda")
    squares = torch.cdist(x[rows].double(), centroids.double()) ** 2
    own = squares.gather(1, labels[rows].long()[:, None])[:, 0]
    return int((own > squares.min(1).values * (1 + 1e-6)).sum())


def measure(folder: str, rows: int, dims: int, k: int, blobs: int) -> str:
    """One line of the table. All three label the rows by the centroids that our fit ends with."""
    x = generate(rows, dims, blobs)
    start = x[:k].clone()
    np.save(f"{folder}/x.npy", x.cpu().numpy())
    np.save(f"{folder}/start.npy", start.cpu().numpy())
    torch.cuda.empty_cache()
    flags = (
        f"kmeans x.npy -k {k} --init start.npy --max-iter {STEPS} --tol 0 --empty keep"
    )
    flags += (
        " --backend cuda --device-memory 40GiB --centroids c.npy --labels l.npy --json"
    )
    output = subprocess.check_output(["wakeline", *flags.split()], cwd=folder)
    report = json.loads(output)
    assert report["resident_rows"] == rows and report["iterations"] == STEPS
    ours = sum(report["iteration_seconds"][1:]) / (STEPS - 1)

    end, labels = (
        torch.tensor(np.load(f"{folder}/{name}.npy")).cuda() for name in "cl"
    )
    peers = [with_pytorch, with_flash]
    theirs = [time_peer(peer, x, start) for peer in peers]
    found = [labels, *(peer(x, end, 1) for peer in peers)]
    wrong = [count_wrong(x, end, labels) for labels in found]
    assert wrong[0] == 0, wrong
    cells = [
        f"{rows // 10**6}M × {dims}, k {k}",
        "clustered" if blobs else "structureless",
        *(f"{1e3 * seconds:.1f}" for seconds in [ours, *theirs]),
        f"{min(theirs) / ours:.2f}×",
        f"{100 * report['rechecked']:.0f}%",
        ", ".join(map(str, wrong)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Prints milliseconds for a step, and the wrong labels of each in the same order."""
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True
    print(
        f"| Rows | Data | Wakeline | PyTorch, TF32 | flash-kmeans {version('flash-kmeans')} | Speed-up | Rechecked | Wrong |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for rows, dims, k in CASES:
            for blobs in (k, 0):
                print(measure(folder, rows, dims, k, blobs), flush=True)


if __name__ == "__main__":
    main()
