"""The Python side of main.rs, which runs this in the folder that has the arrays.

For each line of its input, which names a case, it prints the seconds and the result.
"""

import functools
import json
import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
import wakeline

DEVICE = sys.argv[1]
warnings.filterwarnings("ignore", "Sparse ")


def load(name: str) -> torch.Tensor:
    return torch.from_numpy(np.load(f"{name}.npy")).to(DEVICE)


@functools.lru_cache(maxsize=1)
def prepare(case: str) -> Callable[[], float]:
    if case.startswith("fit"):
        rows = np.load("rows.npy") if "host" in case else load("rows")
        k = int(case.split()[-1])
        kmeans = wakeline.KMeans(k, max_iter=20, random_state=0, device=DEVICE)
        return lambda: kmeans.fit(rows).inertia_
    matrix = torch.sparse_csr_tensor(load("offsets"), load("indices"), load("values"))
    b = load("b")
    if "again" in case:
        solver = wakeline.Solver(matrix, device=DEVICE)
        return lambda: solver.solve(b).residual
    return lambda: wakeline.solve(matrix, b, device=DEVICE).residual


for line in sys.stdin:
    work = prepare(line.strip())
    began = time.perf_counter()
    result = work()
    print(json.dumps([time.perf_counter() - began, result]), flush=True)
