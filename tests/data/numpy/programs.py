"""Saves what NumPy makes of the formulas in `programs.txt`, for tests/arrays/programs.rs.

Each line of `programs.jsonl` is an array: first the inputs, which have a `name`, and then the results, which have their `text`.
"""

import functools
import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent


def inputs() -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {
        "m": random.integers(-40, 40, (5, 4)) / 8,
        "c": (random.integers(-40, 40, (4, 2, 3)) / 8).astype("float32"),
        "v": random.integers(-5, 6, 11).astype("int32"),
        "i": np.array([3, -1, 0, 3, 1, 3]),
        "h": (random.integers(-999, 999, 7) / 64).astype("float16"),
        "z": (random.integers(-9, 9, 6) + 1j * random.integers(-9, 9, 6)) / 4,
        "w": np.array([1, -0.0, np.nan, -np.inf, 0.0, np.inf, -2, np.nan, 1]),
        "u": np.array([5, 2**63 + 2**12, 0, 2**63, 7], dtype="uint64"),
    }


def run(text: str) -> Any:
    """The value of the expression that follows the statements."""
    names = {**vars(np), **vars(np.fft), "np": np, **inputs()}
    names |= {"norm": np.linalg.norm, "erf": np.vectorize(math.erf), "bool": bool}
    names["argsort"] = functools.partial(np.argsort, stable=True)
    *statements, last = text.split("; ")
    for statement in statements:
        exec(statement, names)  # noqa: S102
    return eval(last, names)


def saved(array: Any) -> dict[str, Any]:
    array = np.asarray(array)
    if array.dtype.kind == "c":
        parts = np.stack([array.real, array.imag], -1)
    else:
        parts = array * 1 if array.dtype.kind == "b" else array
    values = " ".join(repr(value) for value in np.ravel(parts).tolist())
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def main() -> None:
    warnings.simplefilter("ignore")
    lines = [{"name": name, **saved(array)} for name, array in inputs().items()]
    for text in (FOLDER / "programs.txt").read_text().splitlines():
        lines.append({"text": text, **saved(run(text))})
    with (FOLDER / "programs.jsonl").open("w") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)


if __name__ == "__main__":
    main()
