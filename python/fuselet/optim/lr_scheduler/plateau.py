"""The schedule that watches a score."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from fuselet.optim.lr_scheduler.schedule import LRScheduler, per_group
from fuselet.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the score fails to improve more than `patience` times running.

    An improvement must beat the best score by `threshold`, as a share of it ("rel") or outright ("abs").
    After a cut, failures are not counted for `cooldown` epochs. Cuts smaller than `eps` are skipped.
    """

    needs_metric = True

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs") or not 0 <= factor < 1:
            raise ValueError(
                f"{mode=} must be 'min' or 'max', {threshold_mode=} 'rel' or 'abs', and {factor=} in [0, 1)"
            )
        self.optimizer = optimizer
        self.mode = mode
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.threshold_mode = threshold_mode
        self.cooldown = cooldown
        self.min_lrs = per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr  # For groups added later.
        self.eps = eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._scaled(1.0)

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        score = float(metrics)
        if len(self.min_lrs) != len(self.optimizer.param_groups):
            least_rates = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = per_group(self.optimizer, "min_lr", least_rates)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(score):
            self.best, self.num_bad_epochs = score, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._scaled(1.0)
        if self.num_bad_epochs > self.patience:
            cut = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, cut, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)

    def _improves(self, score: float) -> bool:
        relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * (abs(self.best) if relative else 1)
        return score < self.best - margin if self.mode == "min" else score > self.best + margin
