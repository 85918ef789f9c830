"""The map between the data's own units and those that the built-in networks work in."""

from __future__ import annotations

from collections.abc import Iterable

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.data.moments import pooled

_WIDEST_SPAN = 16  # A column that is nearly constant spans at most this many units.


class Scaling(nn.Module):
    """Images go to the range from -1 to 1 as a whole. Each column of a table gets mean 0 and deviation 1."""

    low: Tensor
    high: Tensor
    center: Tensor
    spread: Tensor

    def __init__(self, columns: int | None) -> None:
        super().__init__()
        shape = () if columns is None else (columns,)
        for name, value in {"low": -float("inf"), "high": float("inf"), "center": 0.0, "spread": 1.0}.items():
            self.register_buffer(name, _core.full(shape, value))

    @property
    def is_fitted(self) -> bool:
        return bool(self.low.isfinite().all())

    def fit(self, batches: Iterable[Tensor]) -> None:
        axis = 0 if self.low.ndim else None
        summaries = []
        for batch in batches:
            x = batch.double() if self.low.ndim else batch
            count = _core.full_like(self.low, len(x), dtype=x.dtype)
            summaries.append(
                _core.stack([x.amin(axis), x.amax(axis), x.mean(axis), x.var(axis, correction=0), count])
            )
            _core.evaluate()
        lows, highs, means, variances, counts = _core.stack(summaries).unbind(1)
        low, high = lows.amin(0), highs.amax(0)
        if not (finite := low.isfinite() & high.isfinite()).all():
            place = f" in column {int((~finite).nonzero()[0])}" if self.low.ndim else ""
            raise ValueError(f"a GAN needs finite data, but there is a NaN or an infinity{place}")
        if self.low.ndim:
            center, deviation = pooled(counts, means, variances)
            spread = deviation.maximum((high - low) / _WIDEST_SPAN)
        else:
            center, spread = (high + low) / 2, (high - low) / 2
        self.low.copy_(low)
        self.high.copy_(high)
        self.center.copy_(center)
        self.spread.copy_(spread.masked_fill(low == high, 1))

    def forward(self, data: Tensor) -> Tensor:
        return (data - self.center) / self.spread

    def restore(self, samples: Tensor) -> Tensor:
        """The inverse, kept within the least and greatest values of the data."""
        return (samples * self.spread + self.center).clamp(self.low, self.high)
