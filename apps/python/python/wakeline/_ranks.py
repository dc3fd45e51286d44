"""The processes of an mpi4py communicator, or this process alone."""

import atexit
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _devices, _native
from ._arrays import is_instance

T = TypeVar("T")

_WITHOUT_MPI = (
    "this build of Wakeline has no MPI: install it again with "
    "`pip install --config-settings build-args=--features=mpi`"
)


class _Session:
    """Wakeline's duplicate of one communicator. It lasts until that is freed."""

    def __init__(self, comm: Any) -> None:
        try:
            self.mpi = _native.Mpi(comm.py2f())
        except RuntimeError as error:
            cause = "Wakeline and mpi4py must use the same MPI library"
            raise RuntimeError(f"{error} ({cause})") from None
        self.ranks: dict[str, _native.Rank] = {}
        self.epochs: weakref.WeakSet[_native.Epoch] = weakref.WeakSet()

    def close(self) -> None:
        if self in _sessions:
            _sessions.remove(self)
            # Closing waits for every task, and an open epoch's waits for its consumer.
            for epoch in list(self.epochs):
                epoch.close()
            self.mpi.close()


_sessions: list[_Session] = []


def _close_all(*_: Any) -> None:
    for session in _sessions:
        session.close()


def _at_exit() -> None:
    from mpi4py import MPI

    # The other ranks would wait for this one until their timeout.
    has_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if has_failed and _sessions and MPI.COMM_WORLD.size > 1:
        sys.stdout.flush()
        MPI.COMM_WORLD.Abort(1)
    _close_all()


@functools.cache
def _session_key() -> int:
    from mpi4py import MPI

    # MPI deletes the attributes of COMM_SELF first when the program finalizes it.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_close_all), True)
    atexit.register(_at_exit)
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, session: session.close())


def _session_of(comm: Any) -> _Session:
    if not is_instance(comm, "mpi4py.MPI", "Intracomm"):
        raise TypeError(f"comm must be an intracommunicator of mpi4py, not {comm!r}")
    if not hasattr(_native, "Mpi"):
        raise RuntimeError(_WITHOUT_MPI)
    from mpi4py import MPI

    if not MPI.Is_initialized() or MPI.Is_finalized() or not comm:
        raise ValueError("comm has been freed, or MPI is not running")
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError(
            "MPI must be at THREAD_MULTIPLE, as it is by mpi4py's default"
        )
    session: Any = comm.Get_attr(_session_key())
    if not isinstance(session, _Session):
        session = _Session(comm)
        _sessions.append(session)
        comm.Set_attr(_session_key(), session)
    return session  # type: ignore[no-any-return]


class Ranks:
    """The ranks of `comm`, or one alone for `None`. All methods are collectives."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm
        self._session = None if comm is None else _session_of(comm)
        self.is_alone = comm is None
        self.rank: int = 0 if comm is None else comm.rank
        self.size: int = 1 if comm is None else comm.size

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value] if self._comm is None else list(self._comm.allgather(value))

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
        local_rank = self._session.mpi.local_rank
        chosen = self.together(lambda: _devices.choose(device, arrays, local_rank))
        key = " ".join(self.gather(chosen.name))
        if key not in self._session.ranks:
            self._session.ranks[key] = self._session.mpi.join(chosen)
        return self._session.ranks[key]

    def watch(self, epoch: _native.Epoch) -> None:
        """Has an epoch closed before the communicator is. It is no collective."""
        if self._session is not None:
            self._session.epochs.add(epoch)


_PLAIN_ERRORS = (ValueError, TypeError, MemoryError, OSError, RuntimeError, Exception)
