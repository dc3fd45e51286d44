"""`wakeline eval` beside a NumPy script, each a whole process from files to a file, on the CPU.

It takes `wakeline` from PATH.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZE = 10**7
ROUNDS = 11
FORMULA = "a*b + np.sin(c)*2"
SCRIPT = f"""
import numpy as np
a, b, c = (np.load(name + ".npy") for name in "abc")
np.save("theirs.npy", {FORMULA})
"""


def seconds(command: list[str], folder: str) -> tuple[float, float]:
    """The processor's time, and the clock's."""
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - began


def main() -> None:
    inputs = [f"{name}={name}.npy" for name in "abc"]
    flags = ["--output", "ours.npy", "--backend", "reference"]
    ours = ["wakeline", "eval", FORMULA, *inputs, *flags]
    theirs = [sys.executable, "-c", SCRIPT]
    random = np.random.default_rng(0)
    print("| Type | Time | Wakeline | NumPy | Speed-up |\n|---|---|--:|--:|--:|")
    for dtype in ["float32", "float64"]:
        with tempfile.TemporaryDirectory() as folder:
            for name in "abc":
                np.save(Path(folder, name), random.uniform(-1, 1, SIZE).astype(dtype))
            rounds = [
                [seconds(own, folder) for own in (ours, theirs)] for _ in range(ROUNDS)
            ]
            results = [
                np.load(Path(folder, f"{name}.npy")) for name in ("ours", "theirs")
            ]
            assert np.abs(results[0] - results[1]).max() < 1e-6
        for kind, name in enumerate(["processor", "clock"]):
            own, peer = (
                statistics.median(both[at][kind] for both in rounds) for at in (0, 1)
            )
            print(f"| {dtype} | {name} | {own:.3f} | {peer:.3f} | {peer / own:.2f}× |")


if __name__ == "__main__":
    main()
