"""The base class of schedules, and those that are built from functions or from other schedules."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from types import FunctionType, MethodType
from typing import Any, ClassVar, TypeVar

from fuselet.optim.optimizer import Optimizer, require_keys

Setting = TypeVar("Setting")


class LRScheduler:
    """A subclass defines `get_lr` from `last_epoch`, the number of calls of `step` so far."""

    needs_metric: ClassVar[bool] = False  # Whether `step` takes a score, such as the validation loss.

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule needs an Optimizer, but got {type(optimizer).__name__}")
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    "to resume at last_epoch, load the optimizer's state first: it has no 'initial_lr'"
                )
            group.setdefault("initial_lr", group["lr"])
        self.optimizer = optimizer
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._start()

    def _start(self) -> None:
        """Sets the rates of the first epoch, or of the one at which the schedule resumes."""
        self._advances = False
        self.step()
        self._advances = True

    def get_lr(self) -> list[float]:
        """The next rate of each parameter group."""
        raise NotImplementedError

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self) -> None:
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def _scaled(self, factor: float) -> list[float]:
        """Scaling the present rates, not the initial ones, lets several schedules act on one optimizer."""
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _set_rates(self, rates: list[float]) -> None:
        if len(rates) != len(self.optimizer.param_groups):
            raise ValueError(
                f"the schedule has {len(rates)} rates for {len(self.optimizer.param_groups)} groups"
            )
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = rates

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        return state | {"_last_lr": [group["lr"] for group in self.optimizer.param_groups]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Also puts the saved rates back, so it does not matter whether the optimizer was loaded first."""
        require_keys("a schedule's state", state_dict, "_last_lr")
        self._set_rates(list(state_dict["_last_lr"]))
        vars(self).update(state_dict)


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`. There may be one function for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            rate * factor(self.last_epoch)
            for rate, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        """Holds no code: of a callable object it has the attributes, and of a function nothing."""
        attributes = [
            None if isinstance(f, FunctionType | MethodType) else dict(vars(f)) for f in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": attributes}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes is not None:
                vars(function).update(attributes)


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        pairs = zip(self._scaled(1.0), self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) if self._advances else rate for rate, factor in pairs]


class _Combination(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        if any(schedule.optimizer is not optimizer or schedule.needs_metric for schedule in schedulers):
            raise ValueError(
                f"{type(self).__name__} takes schedules of its own optimizer, which need no metric"
            )
        self._schedulers = list(schedulers)
        super().__init__(optimizer)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for schedule, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            schedule.load_state_dict(state)


class ChainedScheduler(_Combination):
    """Steps all its schedules at once, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler needs at least one schedule")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def get_lr(self) -> list[float]:
        for schedule in self._schedulers if self._advances else ():
            schedule.step()
        return self._scaled(1.0)


class SequentialLR(_Combination):
    """Runs schedules in turn. At each of `milestones` the next one starts, from the initial rates."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedules need one milestone fewer, but got {milestones}")
        if not all(first <= second for first, second in pairwise([0, *milestones])):
            raise ValueError(f"milestones must rise from 0, but got {milestones}")
        self._milestones = list(milestones)
        super().__init__(optimizer, schedulers)

    def get_lr(self) -> list[float]:
        current = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            current.last_epoch = -1
            self._set_rates(self.base_lrs)
            current._start()
        else:
            current.step()
        return current.get_last_lr()


def per_group(optimizer: Optimizer, name: str, value: Setting | Sequence[Setting]) -> list[Setting]:
    """Expands one setting to one for each parameter group."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} parameter groups")
    return values


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise ValueError(f"{name} must be above 0, but got {value}")
