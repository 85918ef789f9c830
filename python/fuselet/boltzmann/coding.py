"""Between the user's data and the states of a visible layer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fuselet import _core, data, nn
from fuselet._core import Tensor
from fuselet.boltzmann.units import Categorical, Gaussian, Layer

Piece = tuple[Tensor, Tensor | None]  # Some samples, and their weights if they have any.

_SCAN_ROWS = 2048
_NARROWEST = 1e-2  # The least standard deviation that a Gaussian unit can learn, as a part of its first.


def binarize(values: Any, method: str = "threshold", *, threshold: float = 0.5) -> Tensor:
    """Turns values in [0, 1], or a data set of them, into float zeros and ones of the same shape.

    "threshold" gives 1 above `threshold`. "sample" takes each value as the probability of a 1.
    """
    if method not in ("threshold", "sample"):
        raise ValueError(f"method must be 'threshold' or 'sample', but got {method!r}")
    grey = as_tensor(values)
    grey = grey if grey.dtype.is_floating_point else grey.float()
    _check_range(grey, (0, 1), "binarize needs values")
    return (grey > threshold).to(grey.dtype) if method == "threshold" else _core.bernoulli(grey)


def as_tensor(values: Any) -> Tensor:
    """All of a tensor, an array or nested lists, or the inputs of a data set, a loader or a pair (x, y)."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, tuple) and values and getattr(values[0], "ndim", 0) > 1:
        return as_tensor(values[0])
    if isinstance(values, list | tuple) or hasattr(values, "__array__"):
        import numpy as np

        return _core.from_numpy(np.asarray(values))
    return _core.cat([v for v, _ in in_pieces(values)])


def in_pieces(source: Any, device: _core.device | None = None, weights: Any = None) -> Iterator[Piece]:
    """A data set in order, a block of rows at a time. A sample's third part, if any, is its weight."""
    if isinstance(source, data.DataLoader):
        batches = data.Batches.like(source, shuffle=False, drop_last=False, device=device, weights=weights)
    else:
        batches = data.Batches(data.as_dataset(source), _SCAN_ROWS, device=device, weights=weights)
    for batch in batches.epoch(0):
        yield batch[0], batch[-1] if weights is not None or len(batch) == 3 else None


def shaped_like(given: Tensor, result: Tensor) -> Tensor:
    """`result` in the shape of the data that it came from, if it has as many values."""
    return result.reshape(given.shape) if result.numel() == given.numel() else result


class Summary(NamedTuple):
    """Of each column, in float64, over the `rows` that have any weight."""

    rows: int
    mean: Tensor
    deviation: Tensor
    span: Tensor


class Coding(nn.Module):
    """Flattens samples, expands category numbers to one-hot columns, and standardises Gaussian data.

    A Gaussian unit's state is `(v - location) / scale`. The scale is learned, as `log_scale`.
    """

    def __init__(self, layer: Layer, device: nn.module.Device, dtype: _core.dtype | None) -> None:
        super().__init__()
        self.layer, self.standardises = layer, isinstance(layer.units, Gaussian)
        if self.standardises:
            self.log_scale = nn.Parameter(_core.zeros(layer.size, device=device, dtype=dtype))
            self.register_buffer("location", _core.zeros_like(self.log_scale))
            self.register_buffer("least_log_scale", _core.full_like(self.log_scale, math.log(_NARROWEST)))

    def forward(self, v: Tensor) -> Tensor:
        x = self.columns(v)
        return (x - self.location) / self.log_scale.exp() if self.standardises else x

    def columns(self, v: Tensor) -> Tensor:
        """Samples of any shape as (N, width). A vector is one sample."""
        units, size = self.layer
        if v.ndim != 2:
            v = v.flatten(1) if v.ndim > 2 else v.reshape(1, -1)
        if v.shape[1] == self.layer.width:
            return v
        if v.shape[1] == size:
            return units.from_digits(v)
        raise ValueError(f"the model has {size} visible units, but a sample has {v.shape[1]} values")

    def check(self, v: Tensor) -> None:
        """Raises if the units cannot take these values. This reads them."""
        units, x = self.layer.units, self.columns(v)
        if not isinstance(units, Categorical):
            return _check_range(x, units.bounds, f"{units.name} units need data")
        totals = x.unflatten(1, (-1, units.categories)).sum(2)
        if not (((totals - 1).abs() < 1e-3).all() & (x >= 0).all()):
            raise ValueError(
                f"categorical units need whole numbers from 0 to {units.categories - 1}, or probabilities "
                f"that sum to 1, but got values from {v.min().item():g} to {v.max().item():g}"
            )
        return None

    def values(self, states: Tensor) -> Tensor:
        """Drawn states as data (N, size)."""
        means = self.means(states)
        return means.argmax(2) if means.ndim == 3 else means

    def means(self, states: Tensor) -> Tensor:
        """Mean states as data (N, size), or as the probabilities (N, size, categories)."""
        if isinstance(self.layer.units, Categorical):
            return states.unflatten(1, (self.layer.size, -1))
        return self.location.addcmul(states, self.log_scale.exp()) if self.standardises else states

    def log_volume(self) -> Tensor | float:
        """What the log-density of data lacks of the log-density of its states."""
        return self.log_scale.sum() if self.standardises else 0.0

    def summarise(self, pieces: Iterable[Piece]) -> Summary | None:
        """None if no sample has any weight."""
        rows, total, sums = 0, 0.0, None
        for v, weights in pieces:
            x = self.columns(v)
            if weights is not None:
                x, weights = x[weights > 0], weights[weights > 0].double()[:, None]
            if len(x) == 0:
                continue
            if sums is None:
                # Sums about the first row stay accurate when the mean dwarfs the spread.
                origin = low = high = x[0].clone()
                sums = squares = _core.zeros_like(origin, dtype=_core.float64)
            rows, total = rows + len(x), total + (len(x) if weights is None else weights.sum().item())
            weighted = x - origin if weights is None else weights * (x - origin)
            sums = sums + weighted.sum(0)
            squares = squares + (weighted * (x - origin)).sum(0)
            low, high = low.minimum(x.amin(0)), high.maximum(x.amax(0))
            _core.evaluate()
        if sums is None:
            return None
        variance = (squares / total - (sums / total).square()).clamp_min(0)
        return Summary(rows, origin + sums / total, variance.sqrt(), (high - low).double())

    def fit(self, summary: Summary) -> None:
        """Sets the Gaussian units' location and scale."""
        # A column that is nearly constant would turn its rare values into huge states.
        scale = summary.deviation.maximum(summary.span / 10)
        self.location.copy_(summary.mean)
        self.log_scale.copy_(_core.where(scale > 0, scale, 1.0).log())
        self.least_log_scale.copy_(self.log_scale + math.log(_NARROWEST))

    def extra_repr(self) -> str:
        return f"{self.layer.size} {self.layer.units.name} units"


def _check_range(values: Tensor, bounds: tuple[float, float], who: str) -> None:
    if values.numel() == 0:
        return
    low, high = _core.stack([values.min(), values.max()]).tolist()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{who} without NaN or infinity, but got values from {low:g} to {high:g}")
    if low < bounds[0] or high > bounds[1]:
        hint = ": divide 8-bit pixels by 255" if low >= 0 and 16 < high <= 255 else ""
        raise ValueError(
            f"{who} from {bounds[0]} to {bounds[1]}, but got values from {low:.7g} to {high:.7g}{hint}"
        )
