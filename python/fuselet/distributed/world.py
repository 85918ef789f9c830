"""The processes of an MPI job: who is who, and how the job ends when one of them fails."""

from __future__ import annotations

import atexit
import fcntl
import os
import stat
import sys
import termios
import time
from array import array
from collections.abc import Callable
from enum import IntEnum
from types import TracebackType
from typing import Any

from fuselet import _core, cuda
from fuselet._extras import needs_extra

_LONGEST_HANDOVER_SECONDS = 10  # A launcher that has stopped reading must not keep the job alive.


class Purpose(IntEnum):
    """Why the ranks meet."""

    LEAVING, BARRIER, PROGRESS, SUM, COPY, PRESENCE, BROADCAST, GATHER = range(8)


class _World:
    comm: Any = None
    rank = 0
    size = 1
    local_rank = 0
    share = 1.0  # This rank's part of the batch that all ranks are working on.


world = _World()


def init() -> None:
    """Joins the job that `mpiexec` started. Trainers are data-parallel from here on.

    All ranks get rank 0's random stream, and those on one machine divide its threads. Only rank 0 keeps its
    standard output. An uncaught exception or an early exit on any rank ends the whole job.
    """
    if world.comm is not None:
        return
    with needs_extra("mpi", "training over MPI"):
        from mpi4py import MPI

    world.comm = MPI.COMM_WORLD.Dup()  # Our messages cannot meet the user's.
    world.rank, world.size = world.comm.rank, world.comm.size
    if world.size == 1:
        return
    world.share = 1 / world.size
    sys.excepthook = _then_abort(sys.excepthook)
    atexit.register(_leave)
    machine = world.comm.Split_type(MPI.COMM_TYPE_SHARED)
    world.local_rank = machine.rank
    _divide_threads(machine)
    share_stream()
    if world.rank:
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115


def rank() -> int:
    """This process's number, from 0."""
    return world.rank


def world_size() -> int:
    """The number of processes, which is 1 without MPI."""
    return world.size


def device() -> _core.device:
    """This rank's own GPU, or the CPU if there is none. Ranks share GPUs only if there are too few."""
    count = cuda.device_count()
    return _core.device("cuda", world.local_rank % count) if count else _core.device("cpu")


def barrier() -> None:
    """Waits for all ranks."""
    meet(Purpose.BARRIER)


def meet(purpose: Purpose, *values: float, size: int = 0) -> list[float]:
    """Waits for all ranks, and returns the largest of each of up to four values.

    Every exchange starts with this message of fixed size. So ranks that disagree on the `purpose` or `size`
    of what comes next, or of which one has left, get an error where MPI would wait for ever.
    """
    if world.size == 1:
        return list(values)
    from mpi4py import MPI

    code = purpose + len(Purpose) * size
    message = array("d", [code, -code, *values, *[0] * (4 - len(values))])
    world.comm.Allreduce(MPI.IN_PLACE, message, MPI.MAX)
    highest, lowest = message[0], -message[1]
    if lowest == Purpose.LEAVING != highest:
        raise RuntimeError("a rank has exited while the others were still training")
    if lowest != highest:
        raise RuntimeError("the ranks are out of step: all must train the same model, for as many updates")
    return message[2 : 2 + len(values)].tolist()


def separate_stream(seed: int) -> None:
    """Gives each rank its own dropout masks and noise. Rank 0 keeps the stream of a single process."""
    if world.rank:
        _core.manual_seed(seed + world.rank)


def share_stream() -> None:
    """Gives every rank the random stream of rank 0."""
    if world.size > 1:
        state = array("B", _core.default_generator.get_state().tolist())
        meet(Purpose.COPY, size=len(state))
        world.comm.Bcast(state)
        _core.default_generator.set_state(_core.tensor(state.tolist(), dtype=_core.uint8))


def _divide_threads(machine: Any) -> None:
    """Ranks that the launcher has bound to cores of their own keep them all."""
    cores = array("q", [hash(frozenset(os.sched_getaffinity(0)))])
    everyones = cores * machine.size
    machine.Allgather(cores, everyones)
    if not (os.environ.get("FUSELET_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")):
        _core.set_num_threads(max(1, _core.get_num_threads() // everyones.count(cores[0])))


def _then_abort(report: Callable[..., Any]) -> Callable[..., None]:
    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        _abort(130 if kind is KeyboardInterrupt else 1)

    return hook


def _leave() -> None:
    from mpi4py import MPI

    try:
        if not MPI.Is_finalized():
            meet(Purpose.LEAVING)
    except RuntimeError:
        print(f"fuselet: rank {world.rank} has exited while the others were still training", file=sys.stderr)
        _abort(1)


def _abort(status: int) -> None:
    from mpi4py import MPI

    sys.stdout.flush()
    sys.stderr.flush()
    # An abort discards what the launcher has not yet read from our pipes, such as the error's cause.
    deadline = time.monotonic() + _LONGEST_HANDOVER_SECONDS
    while any(map(_has_unread_bytes, (1, 2))) and time.monotonic() < deadline:
        time.sleep(0.001)
    MPI.COMM_WORLD.Abort(status)


def _has_unread_bytes(descriptor: int) -> bool:
    unread = array("i", [0])
    if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        fcntl.ioctl(descriptor, termios.FIONREAD, unread)
    return unread[0] > 0
