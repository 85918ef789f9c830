"""An object that lives in a process of its own, so that no engine disturbs another."""

import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

WAKING_SECONDS = 0.01  # After a pause, cores take some milliseconds to reach their full speed.


class RemoteError(Exception):
    """The process raised, died or did not answer in time."""


def serve(connection: Connection, factory: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        target = factory(*arguments)
        while True:
            method, parameters = connection.recv()
            connection.send(getattr(target, method)(*parameters))
    except EOFError:
        pass
    except Exception as error:
        print(traceback.format_exc(limit=-4), file=sys.stderr)
        connection.send(RemoteError(f"{type(error).__name__}: {error}".splitlines()[0][:160]))


class Remote:
    def __init__(self, factory: Callable[..., Any], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, factory, arguments))
        self.process.start()
        theirs.close()

    def send(self, method: str, *parameters: Any) -> None:
        try:
            self.connection.send((method, parameters))
        except OSError as error:
            raise RemoteError("the process died") from error

    def receive(self, timeout: float | None = None) -> Any:
        try:
            if not self.connection.poll(timeout):
                raise RemoteError("late")
            answer = self.connection.recv()
        except (EOFError, OSError) as error:
            raise RemoteError("the process died") from error
        if isinstance(answer, RemoteError):
            raise answer
        return answer

    def call(self, method: str, *parameters: Any, timeout: float | None = None) -> Any:
        self.send(method, *parameters)
        return self.receive(timeout)

    def has_died(self) -> bool:
        """Whether a signal ended the process. Its pipe closes a moment before it is gone."""
        self.process.join(timeout=1)
        return (self.process.exitcode or 0) < 0

    def close(self) -> None:
        self.process.kill()
        self.process.join()


def median_seconds(
    runners: list[Remote], case: Any, seconds: float, rounds: int, pause: float
) -> list[float]:
    """The runners take turns at their `seconds(case, count)`, for about `seconds` each in all."""
    turns = [[runner.call("seconds", case, 1)] for runner in runners]  # These only size the first turn.
    for _ in range(rounds):
        for runner, times in zip(runners, turns, strict=True):
            time.sleep(pause)
            if pause and times[-1] < WAKING_SECONDS:
                runner.call("seconds", case, int(WAKING_SECONDS / times[-1]))
            times.append(runner.call("seconds", case, 1 + int(seconds / rounds / times[-1])))
    return [statistics.median(times[1:]) for times in turns]
