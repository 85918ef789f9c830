"""Averages of a model's weights over its training (Izmailov et al.): even, or exponentially moving."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.nn._modes import keeping_modes
from fuselet.nn.batchnorm import _BatchNorm
from fuselet.nn.module import Device, Module
from fuselet.optim.lr_scheduler.schedule import LRScheduler, per_group
from fuselet.optim.optimizer import Optimizer

__all__ = ["SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]

Average = Callable[[Tensor, Tensor, Tensor], Tensor]  # The average, the present value, and the count so far.
AverageAll = Callable[[list[Tensor], list[Tensor], Tensor], None]  # The same for lists, in place.


class AveragedModel(Module):
    """Its `module` is a copy of `model`, into which `update_parameters` averages the weights.

    Buffers are copied. With `use_buffers`, the floating-point ones are averaged too.
    """

    def __init__(
        self,
        model: Module,
        device: Device = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn and multi_avg_fn:
            raise ValueError("give either avg_fn or multi_avg_fn, but not both")
        super().__init__()
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", _core.zeros((), dtype=_core.int64))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        count, averages, values = int(self.n_averaged), [], []
        for kind, is_averaged in ((Module.parameters, True), (Module.buffers, self.use_buffers)):
            for own, other in zip(kind(self.module), kind(model), strict=True):
                if count and is_averaged and own.is_floating_point():
                    averages.append(own.detach())
                    values.append(other.detach().to(own.device))
                else:
                    own.detach().copy_(other.detach())
        if averages:
            average = self.multi_avg_fn or _in_place(self.avg_fn or _even_average)
            average(averages, values, self.n_averaged.to(averages[0].device))
        self.n_averaged += 1


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be between 0 and 1, but got {decay}")
    return lambda average, value, count: average.lerp(value, 1 - decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageAll:
    return _in_place(get_ema_avg_fn(decay))


def update_bn(loader: Iterable[Any], model: Module, device: Device = None) -> None:
    """Measures batch norm's statistics anew, as their means over the loader's batches."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    try:
        with keeping_modes(model), no_grad():
            model.train()
            for layer in momenta:
                layer.reset_running_stats()
                layer.momentum = None
            for batch in loader:
                model((batch[0] if isinstance(batch, list | tuple) else batch).to(device))
                _core.evaluate()
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum


class SWALR(LRScheduler):
    """Brings the rate to `swa_lr` in `anneal_epochs` steps, along half a cosine or a line, and holds it."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_epochs < 0 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"{anneal_epochs=} must be at least 0, and {anneal_strategy=} 'cos' or 'linear'")
        self.swa_lrs: list[float] = per_group(optimizer, "swa_lr", swa_lr)
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        now = self._way_left(self.last_epoch)
        shrink = now / self._way_left(self.last_epoch - self._advances) if now else 0.0
        return [
            end + (rate - end) * shrink for rate, end in zip(self._scaled(1.0), self.swa_lrs, strict=True)
        ]

    def _way_left(self, epoch: int) -> float:
        done = min(epoch / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return 1 - done if self.anneal_strategy == "linear" else (1 + math.cos(math.pi * done)) / 2


def _even_average(average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return average + (value - average) / (count + 1)


def _in_place(function: Average) -> AverageAll:
    def average_all(averages: list[Tensor], values: list[Tensor], count: Tensor) -> None:
        for average, value in zip(averages, values, strict=True):
            average.copy_(function(average, value, count))

    return average_all
