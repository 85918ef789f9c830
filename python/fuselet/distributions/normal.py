"""The Gaussian distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet.distributions.distribution import Distribution, broadcast_parameters

_LOG_NORMALIZER = 0.5 * math.log(2 * math.pi)


class Normal(Distribution):
    """With the mean `loc` and the standard deviation `scale`."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_parameters(loc, scale)
        super().__init__(self.loc.shape)
        if validate_args:
            self._require((self.scale > 0) & ~self.loc.isnan(), "scale must be above 0, and loc not NaN")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _core.randn_like(self.loc.expand([*sample_shape, *self.batch_shape]))
        return self.loc.addcmul(noise, self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return ((value - self.loc) / self.scale).square() * -0.5 - self.scale.log() - _LOG_NORMALIZER

    def cdf(self, value: Tensor) -> Tensor:
        return (((value - self.loc) / self.scale * math.sqrt(0.5)).erf() + 1) * 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_NORMALIZER)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _divergence_from(self, other: Self) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (ratio.square() + distance.square() - 1) * 0.5 - ratio.log()
