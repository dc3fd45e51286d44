"""Times the Matrix Market reader beside SciPy's. Each uses all the cores, from the page cache.

python3 tests/benches/run.py formats_scipy
"""

import gzip
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
import scipy
import scipy.io
import scipy.sparse as sp

SIDE = 10**6
ROUNDS = 9


def ours(path: Path, parts: int) -> tuple[float, int, float]:
    """The seconds for one share, its entries, and the sum of row × column × value over them."""
    words = subprocess.check_output(["inspect", "time", path, str(parts)]).split()
    return float(words[3]), int(words[0]), float(words[-1])


def measure(name: str, path: Path) -> str:
    """One line of the table. The readers take turns."""
    times: list[list[float]] = []
    for _ in range(ROUNDS):
        seconds, entries, total = ours(path, 1)
        began = time.perf_counter()
        matrix = sp.coo_array(scipy.io.mmread(path))
        times.append([seconds, time.perf_counter() - began, ours(path, 8)[0]])
    terms = matrix.data * matrix.row * matrix.col
    assert entries == matrix.nnz
    np.testing.assert_allclose(total, terms.sum(), 1e-9)
    our, their, share = map(statistics.median, zip(*times, strict=True))
    size = f"{name}, {path.stat().st_size / 1e6:.0f} MB"
    return f"| {size} | {our:.2f} | {their:.2f} | {their / our:.2f}× | {share:.2f} |"


def write(path: Path, entries: int, field: Literal["real", "pattern"] = "real") -> Path:
    """Random entries in no order, with all their digits."""
    random = np.random.default_rng(1)
    rows, columns = random.integers(SIDE, size=(2, entries))
    matrix = sp.coo_array((random.random(entries), (rows, columns)), (SIDE, SIDE))
    scipy.io.mmwrite(path, matrix, field=field, symmetry="general")
    return path


def main() -> None:
    """Prints seconds for a file."""
    print(f"| File | Wakeline | SciPy {scipy.__version__} | Speed-up | A share of 8 |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "a.mtx"), Path(folder, "a.mtx.gz")
        print(measure("16M real entries", write(plain, 16 * 10**6)), flush=True)
        print(
            measure("10M pattern entries", write(plain, 10**7, "pattern")), flush=True
        )
        with write(plain, 1_500_000).open("rb") as text, gzip.open(packed, "wb") as out:
            shutil.copyfileobj(text, out)
        print(measure("1.5M real entries, gzipped", packed))


if __name__ == "__main__":
    main()
