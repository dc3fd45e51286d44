"""The peers of main.rs, which runs this: PyTorch on a card, or NumPy on the CPU.

For each line `CASE SIZE CALLS` of its input, it prints the seconds of one call.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]


def heat_step(u: Any, out: Any) -> None:
    i = slice(1, -1)
    neighbours = (
        u[2:, i, i]
        + u[:-2, i, i]
        + u[i, 2:, i]
        + u[i, :-2, i]
        + u[i, i, 2:]
        + u[i, i, :-2]
    )
    out[i, i, i] = 0.4 * u[i, i, i] + 0.1 * neighbours


def shape_of(case: str, size: int) -> tuple[int, ...]:
    shapes = {
        "product": (size, size),
        "fft2": (size, size),
        "stencil": (size, size, size),
        "stack": (size, 64, 64),
    }
    return shapes.get(case, (size,))


@functools.lru_cache(maxsize=1)
def on_cpu(case: str, size: int) -> Work:
    import numpy as np

    random = np.random.default_rng(0)
    a, b, c = 2 * random.random((3, *shape_of(case, size)), np.float32) - 1
    cases: dict[str, Work] = {
        "expression": lambda: a * b + np.sin(c) * 2,
        "stencil": lambda: heat_step(a, b),
        "cumsum": lambda: np.cumsum(a),
        "sort": lambda: np.sort(a),
        "argsort": lambda: np.argsort(a, kind="stable"),
        "argmax": lambda: np.argmax(a),
        "stack": lambda: a @ b,
    }
    return cases[case]


@functools.lru_cache(maxsize=1)
def on_card(case: str, size: int) -> Work:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    shape = shape_of(case, size)
    a, b, c = (2 * torch.rand(shape, device="cuda") - 1 for _ in range(3))
    if case == "stencil":
        step = torch.compile(heat_step, dynamic=False)
        return lambda: step(a, b)
    if case == "expression":
        fused = torch.compile(lambda a, b, c: a * b + torch.sin(c) * 2, dynamic=False)
        return lambda: fused(a, b, c)
    if case == "fft2":
        z = torch.complex(a, b)
        return lambda: torch.fft.fft2(z)
    cases: dict[str, Work] = {
        "copy": lambda: b.copy_(a),
        "sum": a.sum,
        "cumsum": lambda: a.cumsum(0),
        "sort": a.sort,
        "argsort": a.argsort,
        "argmax": a.argmax,
    }
    return cases.get(case, lambda: a @ b)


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
