"""Chooses devices, and keeps them open."""

import functools
import threading
import warnings
from collections.abc import Iterable
from typing import Any

from . import _native
from ._arrays import card_of
from ._nvidia import load_nvrtc

_CPU = "reference"
_opened: dict[str, _native.Device] = {}
_opening = threading.Lock()


def shown(name: str) -> str:
    """Python's name for one of the native module's devices."""
    return "cpu" if name.startswith(_CPU) else name


@functools.cache
def _select(name: str) -> list[str]:
    if name.partition(":")[0] == "cpu":
        return _native.select(_CPU)[0]
    load_nvrtc()
    try:
        names, passed_over = _native.select(name)
    except ValueError as error:
        raise ValueError(f"{error}. This machine has {', '.join(devices())}.") from None
    for reason in passed_over:
        if reason.startswith("cuda") and "NVRTC" in reason:
            warnings.warn(
                f"Wakeline runs on {shown(names[0])}, since {reason}. "
                "The extras `cuda12` and `cuda13` install NVRTC.",
                RuntimeWarning,
                stacklevel=2,
            )
    return names


def choose(device: Any, arrays: Iterable[Any], local_rank: int = 0) -> _native.Device:
    """The device that is named, or else the card of the arrays, or else the best.

    Where a name stands for several, the ranks of a node take them in turn.
    """
    if (
        device is not None
        and not isinstance(device, str)
        and not hasattr(device, "type")
    ):
        raise TypeError(f"device must be a name or a torch.device, not {device!r}")
    name = "auto" if device is None else str(device)
    cards = sorted({card for card in map(card_of, arrays) if card is not None})
    if len(cards) > 1:
        raise ValueError(f"the arrays are on different cards: {', '.join(cards)}")
    if cards and name not in ("auto", "cuda", cards[0]):
        raise ValueError(f"an array is on {cards[0]}, but device is {name!r}")
    names = _select(cards[0] if cards else name)
    name = names[local_rank % len(names)]
    with _opening:
        if name not in _opened:
            _opened[name] = _native.Device(name)
        return _opened[name]


def devices() -> dict[str, str]:
    """The names that `device=` takes on this machine, each with the device's model."""
    load_nvrtc()
    return {shown(name): model for name, model in _native.devices()}


def memory_in_use() -> int:
    """The bytes that Wakeline's own buffers take on all devices, batches included."""
    return sum(device.bytes_in_use for device in list(_opened.values()))


def empty_cache() -> None:
    """Frees the memory that Wakeline keeps for reuse, for other libraries to use."""
    for device in list(_opened.values()):
        device.trim()
