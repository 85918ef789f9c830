"""Makes batches ahead of their use: in threads for our own readers, and in processes for a user's code.

A user's `__getitem__` may record ops, and threads share one pending graph, so it needs a process.
"""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fuselet import _core
from fuselet.data.seeds import mix, seeded

if TYPE_CHECKING:
    from concurrent.futures import Future

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class Workers(NamedTuple):
    """The loader's options for working ahead."""

    number: int = 0
    prefetch_factor: int = 2
    init_fn: Callable[[int], None] | None = None
    context: Any = None
    timeout: float | None = None


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None
_work: Callable[[Any, Any], Any]


def get_worker_info() -> WorkerInfo | None:
    """Describes the calling worker process. In the main process it is None."""
    return _info


def in_threads(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], workers: Workers
) -> Iterator[_Result]:
    """Yields `work(task)` for each task in order, while threads work on the next few."""
    from concurrent.futures import ThreadPoolExecutor

    threads = workers.number or _core.get_num_threads()
    pool = ThreadPoolExecutor(threads, "fuselet-data")
    try:
        for future in _ahead((pool.submit(work, task) for task in tasks), threads * workers.prefetch_factor):
            yield future.result(workers.timeout)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_processes(
    work: Callable[[Any, Any], Any], dataset: Any, tasks: Iterable[tuple[Any, int]], workers: Workers
) -> Iterator[Any]:
    """Yields `work(dataset, task)` for each (task, seed) in order. The workers take the tasks in turn."""
    import pickle
    from concurrent.futures import BrokenExecutor

    remaining = iter(tasks)
    if (first := next(remaining, None)) is None:
        return
    _core.evaluate()  # Or each forked worker would compute what is pending.
    with ExitStack() as stack:
        pools = [
            stack.enter_context(_process(work, WorkerInfo(i, workers.number, seed, dataset), workers))
            for i in range(workers.number)
            for seed in [mix(first[1], i)]
        ]
        turns = zip(itertools.cycle(pools), itertools.chain([first], remaining))
        futures = (pool.submit(_run, *task) for pool, task in turns)
        try:
            for future in _ahead(futures, workers.number * workers.prefetch_factor):
                yield pickle.loads(future.result(workers.timeout))  # Here, since it makes tensors.
        except BrokenExecutor as error:
            raise RuntimeError("a DataLoader worker died; num_workers=0 may show why") from error


def _ahead(futures: Iterator[Future[_Result]], depth: int) -> Iterator[Future[_Result]]:
    started = deque(itertools.islice(futures, depth))
    while started:
        started.extend(itertools.islice(futures, 1))
        yield started.popleft()


@contextmanager
def _process(work: Callable[[Any, Any], Any], info: WorkerInfo, workers: Workers) -> Iterator[Any]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    context = workers.context
    if context is None or isinstance(context, str):
        context = multiprocessing.get_context(context)
    pool = ProcessPoolExecutor(1, context, _start, (work, info, workers.init_fn))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _start(work: Callable[[Any, Any], Any], info: WorkerInfo, init_fn: Callable[[int], None] | None) -> None:
    import signal
    import threading

    global _info, _work
    _info, _work = info, work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _core.set_num_threads(1)
    _core.manual_seed(info.seed)
    if init_fn is not None:
        init_fn(info.id)


def _exit_with_parent() -> None:
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(task: Any, seed: int) -> bytes:
    import pickle

    assert _info is not None
    with seeded(seed):
        return pickle.dumps(_work(_info.dataset, task), pickle.HIGHEST_PROTOCOL)
