"""The user's own code inside a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

_EVENTS = ("on_start", "on_step", "on_epoch", "on_end")


class Callback:
    """Any object with some of these methods will do, and a plain function stands for `on_epoch`.

    They run in evaluation mode, and cannot move the random stream of the training. One that has `state_dict`
    and `load_state_dict` is part of each checkpoint.
    """

    def on_start(self, trainer: Any) -> None:
        """Comes after a checkpoint has been loaded."""

    def on_step(self, trainer: Any, scalars: Mapping[str, Any]) -> None:
        """`scalars` is what the step returned. Reading one makes the host wait for a GPU."""

    def on_epoch(self, trainer: Any, logs: dict[str, Any]) -> None:
        """`logs` is the history's new row. What is added to it is recorded, and can be monitored."""

    def on_end(self, trainer: Any) -> None:
        """Comes only if the run has finished or stopped early."""


def by_event(callbacks: Iterable[Any]) -> dict[str, list[Callable[..., object]]]:
    """Leaves out the methods that do nothing, so that they cost nothing."""
    handlers: dict[str, list[Callable[..., object]]] = {event: [] for event in _EVENTS}
    for callback in callbacks:
        methods = {event: getattr(callback, event) for event in _EVENTS if hasattr(callback, event)}
        if not methods and not callable(callback):
            raise TypeError(f"a callback is a function or has one of {', '.join(_EVENTS)}; got {callback!r}")
        for event, method in (methods or {"on_epoch": callback}).items():
            if getattr(method, "__func__", None) is not getattr(Callback, event):
                handlers[event].append(method)
    return handlers
