"""The processes of an mpi4py communicator, or this process alone."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _devices, _native
from ._mpi import session_of

T = TypeVar("T")

# What the other ranks raise for an error: the first of these that it is.
_PLAIN_ERRORS = (ValueError, TypeError, MemoryError, OSError, RuntimeError, Exception)


class Ranks:
    """The ranks of `comm`, or one alone for `None`. All methods are collectives."""

    def __init__(self, comm: Any) -> None:
        self._session = None if comm is None else session_of(comm)
        self.is_alone = comm is None
        self.rank: int = 0 if comm is None else comm.rank
        self.size: int = 1 if comm is None else comm.size

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value] if self._session is None else self._session.gather(value)

    def together(self, step: Callable[[], T]) -> T:
        """Takes a step that needs no other rank. If it raises on any, it does on all."""
        try:
            result = step()
        except Exception as error:
            kind = next(base for base in type(error).__mro__ if base in _PLAIN_ERRORS)
            self.gather((kind, str(error)))
            raise
        failures: list[Any] = self.gather(None)
        for rank, failure in enumerate(failures):
            if failure is not None:
                raise failure[0](f"on rank {rank}, {failure[1]}")
        return result

    def check_same(self, what: str, value: Any) -> None:
        values = self.gather(value)
        for rank, other in enumerate(values):
            if other != values[0]:
                raise ValueError(
                    f"ranks 0 and {rank} have different {what}: {values[0]} and {other}"
                )

    def join(self, device: Any, arrays: Iterable[Any]) -> _native.Rank:
        """Chooses this rank's device, as `_devices.choose` does."""
        if self._session is None:
            return _native.Rank(_devices.choose(device, arrays))
        local_rank = self._session.native.local_rank
        chosen = self.together(lambda: _devices.choose(device, arrays, local_rank))
        key = " ".join(self.gather(chosen.name))
        if key not in self._session.ranks:
            self._session.ranks[key] = self._session.native.join(chosen)
        return self._session.ranks[key]

    def watch(self, epoch: _native.Epoch) -> None:
        """Has an epoch closed before the communicator is. It is no collective."""
        if self._session is not None:
            self._session.epochs.add(epoch)
