"""The base class of metrics, and those that are plain means."""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import naming_wrong_types
from fuselet.nn.functional import l1_loss, mse_loss


class Metric:
    """`update` adds a batch to `totals` and reads nothing, so it joins the plan of the step around it.

    `totals` is the whole state, and None before the first batch. It is a sum over batches, so the totals of
    several processes may be added. A subclass defines `_count` and `_score`.
    """

    name: str
    higher_is_better = True
    totals: Tensor | None = None

    def update(self, output: Tensor, target: Tensor) -> None:
        if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
            raise TypeError(f"{self.name}: expected two tensors, but got {type(output)} and {type(target)}")
        self._add(self._count(output.detach(), target.detach()))

    def compute(self) -> Any:
        """The score of all batches since the last `reset`."""
        if self.totals is None:
            raise RuntimeError(f"{self.name}: there has been no update since the last reset")
        return self._score(self.totals.cpu())

    def reset(self) -> None:
        """Forgets all batches."""
        self.totals = None

    def _add(self, counts: Tensor) -> None:
        if self.totals is None:
            self.totals = _core.zeros_like(counts)
        if self.totals.shape != counts.shape:
            raise ValueError(f"{self.name}: the number of classes differs from that of earlier batches")
        self.totals += counts  # In place, so that a failed step leaves the earlier batches counted.

    def _count(self, output: Tensor, target: Tensor) -> Tensor:
        """One batch's share of `totals`."""
        raise NotImplementedError

    def _score(self, totals: Tensor) -> Any:
        raise NotImplementedError


class Ratio(Metric):
    """Totals a numerator and a denominator, in float64."""

    def _score(self, totals: Tensor) -> float:
        numerator, denominator = totals.tolist()
        return float(numerator / denominator) if denominator else float("nan")


def fraction(numerator: Tensor, denominator: Tensor | float) -> Tensor:
    """The totals of a `Ratio`. A `where` fuses with the sums before it, which `stack` would not."""
    return _core.where(_core.arange(2, device=numerator.device) == 0, numerator.double(), denominator)


class Mean(Ratio):
    """The weighted mean of any values, such as each batch's loss weighted by the batch's size."""

    name, higher_is_better = "mean", False

    @naming_wrong_types
    def update(self, value: Tensor | float, weight: Tensor | float = 1.0) -> None:
        """`weight` is one number, which counts for each element of `value`, or has a number for each."""
        values = _core.as_tensor(value, _core.float64).detach()
        if not isinstance(weight, Tensor):
            self._add(fraction(values.sum(), values.numel()) * weight)
            return
        if weight.numel() != 1 and weight.shape != values.shape:
            raise ValueError(f"mean: the values have shape {values.shape}, but the weights {weight.shape}")
        weights = weight.detach().to(values.device, _core.float64)
        weights = weights if weights.shape == values.shape else weights.reshape(()).expand_as(values)
        self._add(fraction((values * weights).sum(), weights.sum()))


class MeanSquaredError(Ratio):
    """Over all elements of outputs and targets of one shape."""

    name, higher_is_better = "mse", False

    def _count(self, output: Tensor, target: Tensor) -> Tensor:
        return fraction(mse_loss(_wide(output), target, reduction="sum"), output.numel())


class MeanAbsoluteError(Ratio):
    """Over all elements of outputs and targets of one shape."""

    name, higher_is_better = "mae", False

    def _count(self, output: Tensor, target: Tensor) -> Tensor:
        return fraction(l1_loss(_wide(output), target, reduction="sum"), output.numel())


def _wide(output: Tensor) -> Tensor:
    return output if output.dtype == _core.float64 else output.float()
