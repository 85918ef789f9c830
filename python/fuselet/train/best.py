"""Follows one score, for early stopping and for the best weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fuselet._counts import require_counts
from fuselet.train.checkpoint import snapshot
from fuselet.train.history import is_score

if TYPE_CHECKING:
    from fuselet.train.base import BaseTrainer


class Best:
    def __init__(
        self,
        monitor: str | None,
        mode: str | None,
        patience: int | None,
        min_delta: float,
        restore: bool | None,
    ) -> None:
        require_counts(patience=patience)
        if mode not in (None, "min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', but got {mode!r}")
        if not min_delta >= 0:
            raise ValueError(f"min_delta must be at least 0, but got {min_delta}")
        self.monitor, self._mode, self._patience, self._min_delta = monitor, mode, patience, min_delta
        self.restore = patience is not None if restore is None else restore
        self._wanted = self.restore or patience is not None or monitor is not None
        self.epoch = self._latest = 0
        self.weights: dict[str, Any] | None = None
        self._cost = math.inf

    def observe(self, trainer: BaseTrainer, logs: dict[str, Any]) -> float | None:
        """Returns the score, and keeps the model's weights if it is the best so far."""
        scores = [name for name in logs if is_score(name) and isinstance(logs[name], float | int)]
        if self.monitor is None:
            candidates = [name for name in scores if name.startswith("val_")]
            if self._wanted or trainer.schedules.needs_score:
                candidates += scores
            if not candidates:
                return None
            self.monitor = candidates[0]
        if self.monitor not in scores:
            raise ValueError(f"there is no '{self.monitor}' to monitor; choose from {', '.join(scores)}")
        score: float = logs[self.monitor]
        rising = (
            self._mode == "max" if self._mode else trainer.higher_is_better(self.monitor.removeprefix("val_"))
        )
        self._latest = logs["epoch"]
        cost = -score if rising else score
        if cost < self._cost - self._min_delta:
            self._cost, self.epoch, self.weights = cost, logs["epoch"], snapshot(trainer.model.state_dict())
        return score

    @property
    def is_exhausted(self) -> bool:
        return self._patience is not None and self._latest - self.epoch >= self._patience

    def state_dict(self) -> dict[str, Any]:
        return {
            "monitor": self.monitor,
            "cost": self._cost,
            "epoch": self.epoch,
            "latest": self._latest,
            "weights": self.weights,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["monitor"] is not None and self.monitor not in (None, state["monitor"]):
            raise ValueError(
                f"it monitored '{state['monitor']}', and this run would monitor '{self.monitor}'"
            )
        self.monitor = self.monitor or state["monitor"]
        self._cost, self.epoch, self.weights = state["cost"], state["epoch"], state["weights"]
        self._latest = state["latest"]
