"""Schedules that follow a cosine or a triangle: down, down with restarts, or up and down."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fuselet.optim.lr_scheduler.schedule import LRScheduler, per_group, require_positive
from fuselet.optim.optimizer import Optimizer

Rates = float | Sequence[float]


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the initial rate to `eta_min` in `T_max` epochs (Loshchilov and Hutter)."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        require_positive(T_max=T_max)
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled(1.0)
        before, now = (_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if not (self._advances and before):
            return [self.eta_min + (rate - self.eta_min) * now for rate in self.base_lrs]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._scaled(1.0)]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Such half cosines in a row. The first lasts `T_0` epochs, and each next `T_mult` times more."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not (T_0 >= 1 and T_mult >= 1):
            raise ValueError(f"{T_0=} and {T_mult=} must be at least 1")
        self.T_0 = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """`epoch` may be fractional, to anneal after every batch."""
        if epoch is None:
            super().step()
        else:
            self.last_epoch = math.floor(epoch)
            self._set_rates(self._rates_at(epoch))

    def get_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)

    def _rates_at(self, epoch: float) -> list[float]:
        period = self.T_0
        while epoch >= period and self.T_mult > 1:
            epoch, period = epoch - period, period * self.T_mult
        return [_cosine(rate, self.eta_min, epoch % period / period) for rate in self.base_lrs]


class Cycle(LRScheduler):
    """Moves each group's rate and momentum between corner values. It is meant to be stepped each batch."""

    _rates: list[list[float]]
    _momenta: list[list[float]]  # Empty if momentum stays as it is.

    def _between(self, values: list[float]) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        self._set_momenta()
        return [self._between(rates) for rates in self._rates]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._set_momenta()

    def _set_momenta(self) -> None:
        for group, momenta in zip(self.optimizer.param_groups, self._momenta, strict=False):
            if "betas" in group:
                group["betas"] = (self._between(momenta), *group["betas"][1:])
            else:
                group["momentum"] = self._between(momenta)


class CyclicLR(Cycle):
    """Smith's triangles: the rate goes from `base_lr` to `max_lr` and back, and momentum mirrors it.

    Their height stays ("triangular"), halves with each ("triangular2"), or is `gamma ** steps` ("exp_range").
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Rates,
        max_lr: Rates,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        *,
        cycle_momentum: bool = True,
        base_momentum: Rates = 0.8,
        max_momentum: Rates = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self.up, self.down = step_size_up, step_size_up if step_size_down is None else step_size_down
        require_positive(step_size_up=self.up, step_size_down=self.down)
        if mode not in (modes := ("triangular", "triangular2", "exp_range")):
            raise ValueError(f"mode must be one of {modes}, but got {mode!r}")
        self.mode, self.gamma = mode, gamma
        ends = per_group(optimizer, "base_lr", base_lr), per_group(optimizer, "max_lr", max_lr)
        self._rates = [[low, high] for low, high in zip(*ends, strict=True)]
        ranges = _momentum_ranges(optimizer, base_momentum, max_momentum) if cycle_momentum else []
        self._momenta = [[high, low] for low, high in ranges]
        super().__init__(optimizer, last_epoch)

    def _between(self, values: list[float]) -> float:
        cycles, step = divmod(self.last_epoch, self.up + self.down)
        height = min(step / self.up, 1 - (step - self.up) / self.down)
        if self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return values[0] + (values[1] - values[0]) * height


class OneCycleLR(Cycle):
    """Smith's policy, stepped each batch: the rate rises to `max_lr` and falls, and momentum mirrors it.

    It starts at `max_lr / div_factor`, and ends at that over `final_div_factor`. For Adam, momentum is the
    first of `betas`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Rates,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Rates = 0.85,
        max_momentum: Rates = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        require_positive(total_steps=total_steps, div_factor=div_factor, final_div_factor=final_div_factor)
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"{pct_start=} must be in [0, 1], and {anneal_strategy=} 'cos' or 'linear'")
        self.total_steps = total_steps
        self.anneal_strategy = anneal_strategy
        # The steps at which phases start and end, and each group's values there.
        rise, back = pct_start * total_steps - 1, int(three_phase)
        self._corners = [0, rise, *[2 * rise] * back, total_steps - 1]
        self._rates = [
            [top / div_factor, top, *[top / div_factor] * back, top / div_factor / final_div_factor]
            for top in per_group(optimizer, "max_lr", max_lr)
        ]
        ranges = _momentum_ranges(optimizer, base_momentum, max_momentum) if cycle_momentum else []
        self._momenta = [[high, low, *[high] * back, high] for low, high in ranges]
        if last_epoch == -1:
            for group, rates in zip(optimizer.param_groups, self._rates, strict=True):
                group.update(initial_lr=rates[0], max_lr=rates[1], min_lr=rates[-1])
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR was stepped {self.last_epoch} times, but has {self.total_steps} steps"
            )
        return super().get_lr()

    def _between(self, values: list[float]) -> float:
        phase = sum(self.last_epoch > corner for corner in self._corners[1:-1])
        (start, end), (first, last) = self._corners[phase : phase + 2], values[phase : phase + 2]
        share = (self.last_epoch - start) / (end - start) if end != start else 1.0
        return (
            _cosine(first, last, share) if self.anneal_strategy == "cos" else first + (last - first) * share
        )


def _momentum_ranges(optimizer: Optimizer, low: Rates, high: Rates) -> list[tuple[float, float]]:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise ValueError(f"{type(optimizer).__name__} has no momentum, so pass cycle_momentum=False")
    ends = per_group(optimizer, "base_momentum", low), per_group(optimizer, "max_momentum", high)
    return list(zip(*ends, strict=True))


def _cosine(first: float, last: float, share: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * share)) / 2
