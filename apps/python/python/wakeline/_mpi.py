"""Wakeline's hold on an mpi4py communicator, from its first use until it is freed."""

import atexit
import functools
import math
import sys
import time
import weakref
from typing import Any

from . import _native
from ._arrays import is_instance

_WITHOUT_MPI = (
    "this build of Wakeline has no MPI: install it again with "
    "`pip install --config-settings build-args=--features=mpi`"
)
# As in the native module.
_TIMEOUT_SECONDS = 600
_INTERRUPTED = "an earlier call was interrupted, so the ranks are out of step"


class Session:
    """Duplicates of one communicator: one for Python's values, and the native module's."""

    def __init__(self, comm: Any) -> None:
        try:
            self.native = _native.Mpi(comm.py2f())
        except RuntimeError as error:
            cause = "Wakeline and mpi4py must use the same MPI library"
            raise RuntimeError(f"{error} ({cause})") from None
        self._comm = comm.Dup()
        #: By the names of all ranks' devices.
        self.ranks: dict[str, _native.Rank] = {}
        self.epochs: weakref.WeakSet[_native.Epoch] = weakref.WeakSet()
        #: Why it can no longer be used.
        self._failure: str | None = None

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. It fails if a rank is closing the session instead."""
        if any(rank.is_out_of_step for rank in self.ranks.values()):
            self._failure = _INTERRUPTED
        if self._failure is not None:
            raise RuntimeError(self._failure)
        boxes = self._exchange([value], _TIMEOUT_SECONDS)
        gone = [rank for rank, box in enumerate(boxes) if not box]
        if gone:
            self._failure = f"rank {gone[0]} has exited, or freed the communicator"
            raise RuntimeError(self._failure)
        return [box[0] for box in boxes]

    def _exchange(self, box: list[Any], timeout: float) -> list[list[Any]]:
        """mpi4py's own collectives have no deadline and ignore Ctrl-C, so all meet first."""
        self._failure = _INTERRUPTED
        began = time.monotonic()
        meeting = self._comm.Ibarrier()
        while not meeting.Test():
            waited = time.monotonic() - began
            if waited > timeout:
                self._failure = f"this rank has waited {timeout} s for the others"
                raise TimeoutError(self._failure)
            time.sleep(min(waited / 16, 0.002))
        boxes = list(self._comm.allgather(box))
        self._failure = None
        return boxes

    def close(self) -> None:
        """Waits for the other ranks, for as long as they take with work of their own."""
        if self not in _sessions:
            return
        _sessions.remove(self)
        # The native side waits for every task, and an open epoch's waits for its consumer.
        for epoch in self.epochs:
            epoch.close()
        if self._failure is None:
            self._exchange([], math.inf)
            self._comm.Free()
        self._failure = "the communicator has been freed, or MPI has been finalized"
        self.native.close()


_sessions: list[Session] = []


def _close_all(*_: Any) -> None:
    while _sessions:
        _sessions[0].close()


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


def session_of(comm: Any) -> Session:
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
    if not isinstance(session, Session):
        session = Session(comm)
        _sessions.append(session)
        comm.Set_attr(_session_key(), session)
    return session  # type: ignore[no-any-return]
