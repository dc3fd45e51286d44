"""Checks of arguments, whose errors name the argument."""

import numbers
from typing import Any


def whole(name: str, value: Any, least: int) -> int:
    """`value`, which must be an integer from `least` up to 2**63 - 1."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) < 2**63:
        raise ValueError(f"{name} must be from {least} to 2**63 - 1, not {value}")
    return int(value)


def optional_whole(name: str, value: Any, least: int) -> int | None:
    return None if value is None else whole(name, value, least)


def real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name, not a {type(value).__name__}")
    return value


def one_of(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
