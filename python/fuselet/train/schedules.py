"""Sets a trainer's learning rates as its run goes on."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuselet.optim import Optimizer, lr_scheduler
from fuselet.optim.lr_scheduler import LRScheduler

Schedule = str | Callable[[float], float] | LRScheduler | Sequence[LRScheduler] | None

_WARM_UP = 0.2
SHAPES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "one_cycle": lambda progress: min(0.04 + 0.96 * progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP)),
}


class Schedules:
    """Either a shape, which maps progress to a factor on all rates, or any number of `LRScheduler`s."""

    def __init__(self, optimizers: list[Optimizer], schedule: Schedule, every: str | None) -> None:
        if every not in (None, "update", "epoch"):
            raise ValueError(f"schedule_every must be 'update' or 'epoch', but got {every!r}")
        self._optimizers = optimizers
        # A name, unlike its lambda, can be pickled.
        self._shape: str | Callable[[float], float] | None = None
        self._peaks: list[float] = []
        self._given: list[dict[str, Any]] = []
        self._all: list[Any] = []
        if isinstance(schedule, str):
            if schedule not in SHAPES:
                raise ValueError(f"unknown schedule '{schedule}'; choose from {', '.join(SHAPES)}")
            self._shape = schedule
        elif callable(schedule):
            self._shape = schedule
        elif schedule is not None:
            self._all = list(schedule) if isinstance(schedule, Sequence) else [schedule]
        for scheduler in self._all:
            if getattr(scheduler, "optimizer", None) not in optimizers:
                raise ValueError(f"{type(scheduler).__name__} is not a schedule of the trainer's optimizer")
        self._on_plateau = [s for s in self._all if s.needs_metric]
        timed = [s for s in self._all if s not in self._on_plateau]
        self._each_update = [s for s in timed if (every or _usual_interval(s)) == "update"]
        self._each_epoch = [s for s in timed if s not in self._each_update]

    @property
    def needs_score(self) -> bool:
        return bool(self._on_plateau)

    def start(self) -> None:
        self._peaks = [group["lr"] for group in self._groups()] if self._shape else []
        self._given = [
            {name: value for name, value in group.items() if isinstance(value, int | float | tuple)}
            for group in self._groups()
        ]

    def before_update(self, progress: float) -> None:
        if self._shape:
            shape = SHAPES[self._shape] if isinstance(self._shape, str) else self._shape
            self._scale(shape(progress))

    def after_update(self) -> None:
        for scheduler in self._each_update:
            scheduler.step()

    def after_epoch(self, score: float | None) -> None:
        for scheduler in self._each_epoch:
            scheduler.step()
        for scheduler in self._on_plateau if score is not None else ():
            scheduler.step(score)

    def finish(self) -> None:
        """A shape belongs to one run, so the next finds the rates as they were."""
        self._scale(1.0)

    def state_dict(self) -> dict[str, Any]:
        schedulers = [scheduler.state_dict() for scheduler in self._all]
        return {"given": self._given, "peaks": self._peaks, "schedulers": schedulers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if len(state["schedulers"]) != len(self._all) or bool(state["peaks"]) != bool(self._shape):
            raise ValueError("it was trained with another kind of schedule")
        self._peaks = list(state["peaks"])
        for scheduler, saved in zip(self._all, state["schedulers"], strict=True):
            scheduler.load_state_dict(saved)
        if not self._all:  # An LRScheduler derives its rates from its own state.
            self._keep_changes(state["given"])

    def _keep_changes(self, given_before: list[dict[str, Any]]) -> None:
        """Loading an optimizer must not undo a change of mind since the run began, such as a lower rate."""
        for i, (group, now, before) in enumerate(
            zip(self._groups(), self._given, given_before, strict=False)
        ):
            changes = {name: value for name, value in now.items() if value != before.get(name)}
            group.update(changes)
            if self._shape and "lr" in changes:
                self._peaks[i] = changes["lr"]

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _scale(self, factor: float) -> None:
        for group, peak in zip(self._groups(), self._peaks, strict=False):  # A callback may add groups.
            group["lr"] = peak * factor


def _usual_interval(scheduler: LRScheduler) -> str:
    return "update" if isinstance(scheduler, lr_scheduler.cyclic.Cycle) else "epoch"
