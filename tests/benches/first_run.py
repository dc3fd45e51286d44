"""Times each command with an empty kernel cache, and then with a full one.

python3 tests/benches/run.py first_run
python3 tests/benches/first_run.py [ROUNDS [BACKEND]]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

COMMANDS = [
    "spmv stencil27:64",
    "spmv stencil27:64 --ranks 4",
    "solve stencil7:64",
    "solve stencil7:48 --precond multigrid",
    "kmeans blobs:100000x64 -k 50",
    "sample rmat:14 --fanout 15,10,5",
    "eval a*2+sin(a) a=a.npy --output out.npy",
    "lstsq a.npy b.npy",
    "allreduce --ranks 2 --max-bytes 1MiB",
]


def seconds(command: list[str], folder: str, cache: str) -> float:
    """The whole process, which fails unless its job has succeeded."""
    # NVRTC also looks in the driver's own cache.
    caches = {"WAKELINE_CACHE_DIR": cache, "CUDA_CACHE_PATH": f"{cache}/driver"}
    began = time.perf_counter()
    subprocess.run(
        command,
        cwd=folder,
        env=os.environ | caches,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began


def main() -> None:
    """Prints the medians as a table."""
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 3
    backend = sys.argv[2] if len(sys.argv) > 2 else "cuda"
    print("| Command | Kernels | First run | Second run | Longer by |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        random = np.random.default_rng(0)
        np.save(Path(folder, "a.npy"), random.normal(size=(2000, 50)))
        np.save(Path(folder, "b.npy"), random.normal(size=2000))
        for arguments in COMMANDS:
            command = ["wakeline", *arguments.split(), "--backend", backend]
            firsts, laters = [], []
            for _ in range(rounds):
                cache = tempfile.mkdtemp(dir=folder)
                firsts.append(seconds(command, folder, cache))
                laters.append(seconds(command, folder, cache))
            kernels = len(list(Path(cache).glob("*.bin")))
            first = statistics.median(firsts)
            second = statistics.median(laters)
            print(
                f"| `{arguments}` | {kernels} | {first:.2f} | {second:.2f}"
                f" | {first - second:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
