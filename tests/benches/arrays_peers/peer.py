"""The peers of main.rs, which runs this: PyTorch on a card, or NumPy on the CPU.

For each line `CASE SIZE CALLS` of its input, it prints the seconds of one call.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]


@functools.lru_cache(maxsize=1)
def on_cpu(_case: str, size: int) -> Work:
    import numpy as np

    a, b, c = np.random.default_rng(0).uniform(-1, 1, (3, size)).astype(np.float32)
    return lambda: a * b + np.sin(c) * 2


@functools.lru_cache(maxsize=1)
def on_card(case: str, size: int) -> Work:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    shape = (size, size) if case in ("product", "fft2") else (size,)
    a, b, c = (2 * torch.rand(shape, device="cuda") - 1 for _ in range(3))
    if case == "expression":
        fused = torch.compile(lambda a, b, c: a * b + torch.sin(c) * 2, dynamic=False)
        return lambda: fused(a, b, c)
    if case == "fft2":
        z = torch.complex(a, b)
        return lambda: torch.fft.fft2(z)
    if case == "copy":
        return lambda: b.copy_(a)
    return lambda: a.sum() if case == "sum" else a @ b


def main() -> None:
    if sys.argv[1] == "cuda":
        import torch

        prepare, finish = on_card, torch.cuda.synchronize
    else:
        prepare, finish = on_cpu, lambda: None
    for line in sys.stdin:
        case, size, calls = line.split()
        work = prepare(case, int(size))
        finish()
        began = time.perf_counter()
        for _ in range(int(calls)):
            work()
        finish()
        print((time.perf_counter() - began) / int(calls), flush=True)


if __name__ == "__main__":
    main()
