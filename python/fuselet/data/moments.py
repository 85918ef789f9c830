"""Means and deviations of a data set that is seen a batch at a time."""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.batches import Batches


def channel_statistics(dataset: Any) -> tuple[list[float], list[float]]:
    """The mean and standard deviation of each channel of the inputs. A constant channel's is given as 1."""
    rows = []
    for inputs, *_ in Batches(dataset, 256):
        values = inputs if inputs.is_floating_point() else inputs.float()
        axes = (0, *range(2, values.ndim))
        mean, variance = values.mean(axes).reshape(-1), values.var(axes, correction=0).reshape(-1)
        rows.append([[len(values)] * len(mean), mean.tolist(), variance.tolist()])
    if not rows:
        raise ValueError("an empty data set has no statistics")
    mean, deviation = pooled(*_core.tensor(rows, dtype=_core.float64).unbind(1))
    return mean.tolist(), _core.where(deviation > 1e-6 * mean.abs(), deviation, 1).tolist()


def pooled(counts: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of all samples, from a row for each batch."""
    shares = counts / counts.sum(0)
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean).square())).sum(0).sqrt()
