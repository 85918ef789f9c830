"""Holds Ctrl-C and SIGTERM back until the loop is between two steps, where it can save a checkpoint."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupted(BaseException):
    """Leaves code that changes nothing, and so need not be finished."""


class Interrupts:
    """`caught` is the signal's number, or 0. A second signal acts at once, and so do the user's handlers."""

    def __init__(self) -> None:
        self.caught = 0
        self._taken: list[int] = []
        self._abandon = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._taken = [number for number, usual in _DEFAULTS.items() if signal.getsignal(number) == usual]
        for number in self._taken:
            signal.signal(number, self._catch)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._give_back()
        if self.caught and kind is None:
            signal.raise_signal(self.caught)

    @contextmanager
    def abandoning(self, allowed: bool) -> Iterator[None]:
        self._abandon = allowed
        try:
            yield
        finally:
            self._abandon = False

    def _catch(self, number: int, frame: object) -> None:
        self.caught = number
        self._give_back()
        if self._abandon:
            raise Interrupted

    def _give_back(self) -> None:
        while self._taken:
            number = self._taken.pop()
            signal.signal(number, _DEFAULTS[number])
