"""Makes batches ahead of their use: in threads for our own readers, and in processes for a user's code.

A user's `__getitem__` may record ops, and threads share one pending graph, so it needs a process.
"""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple, TypeVar

from fuselet import _core
from fuselet.data.seeds import mix, seeded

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
    remaining = iter(tasks)
    if (first := next(remaining, None)) is None:
        return
    _core.evaluate()  # Or each forked worker would compute what is pending.
    with ExitStack() as stack:
        infos = [WorkerInfo(i, workers.number, mix(first[1], i), dataset) for i in range(workers.number)]
        processes = [stack.enter_context(closing(_Process(work, info, workers))) for info in infos]
        asked = map(_Process.ask, itertools.cycle(processes), itertools.chain([first], remaining))
        for process in _ahead(asked, workers.number * workers.prefetch_factor):
            yield process.answer(workers.timeout)


def _ahead(tasks: Iterator[_Task], depth: int) -> Iterator[_Task]:
    """Stays `depth` items behind an iterator that starts a task for each."""
    started = deque(itertools.islice(tasks, depth))
    while started:
        started.extend(itertools.islice(tasks, 1))
        yield started.popleft()


class _Process:
    """One worker. Unlike an executor's it keeps its own state, and can be ended in the middle of a task."""

    def __init__(self, work: Callable[[Any, Any], Any], info: WorkerInfo, workers: Workers) -> None:
        import multiprocessing

        context = workers.context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self.pipe, its_end = context.Pipe()
        with its_end:
            self.process = context.Process(
                target=_serve, args=(its_end, work, info, workers.init_fn), daemon=True
            )
            self.process.start()

    def ask(self, task: tuple[Any, int]) -> _Process:
        with suppress(ConnectionError):  # Its death is reported when its answer is due.
            self.pipe.send(task)
        return self

    def answer(self, timeout: float | None) -> Any:
        if not self.pipe.poll(timeout):
            raise TimeoutError(f"a DataLoader worker gave no batch within {timeout} s")
        try:
            batch, error = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join(1)
            raise RuntimeError(f"a DataLoader worker died with exit code {self.process.exitcode}") from None
        if error is not None:
            raise error
        return batch

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(
    pipe: Any, work: Callable[[Any, Any], Any], info: WorkerInfo, init_fn: Callable[[int], None] | None
) -> None:
    import pickle
    import queue
    import signal
    import threading

    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _core.set_num_threads(1)
    answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_deliver, args=(iter(answers.get, None), pipe), daemon=True).start()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if init_fn is not None:
        with seeded(info.seed):
            init_fn(info.id)
    with suppress(EOFError, ConnectionError):
        while True:
            task, seed = pipe.recv()
            try:
                with seeded(seed):
                    answers.put(pickle.dumps((work(info.dataset, task), None), pickle.HIGHEST_PROTOCOL))
            except Exception as error:
                answers.put(_pickled_failure(error))


def _deliver(answers: Iterator[bytes], pipe: Any) -> None:
    """Sending waits for the main process, and meanwhile the worker goes on to its next batch."""
    with suppress(ConnectionError):
        for answer in answers:
            pipe.send_bytes(answer)


def _exit_with_parent() -> None:
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _pickled_failure(error: Exception) -> bytes:
    import pickle
    import traceback

    note = f"In a DataLoader worker:\n{traceback.format_exc()}"
    error.add_note(note)
    try:
        pickle.loads(answer := pickle.dumps((None, error)))
    except Exception:  # Not every exception can be sent, or rebuilt.
        answer = pickle.dumps((None, RuntimeError(note)))
    return answer
