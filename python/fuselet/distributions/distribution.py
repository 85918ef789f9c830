"""What all distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from fuselet import _core
from fuselet._composed import broadcast_tensors
from fuselet._core import Size, Tensor
from fuselet.autograd import no_grad


class Distribution:
    """A sample has the shape `sample_shape + batch_shape + event_shape`, and `log_prob` sums over the last.

    `validate_args=True` checks the parameters. It is off by default, as reading them splits a step in two.
    """

    has_rsample = False

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A sample through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no differentiable samples")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def _divergence_from(self, other: Self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no formula for the KL divergence")

    def _require(self, valid: Tensor, rule: str) -> None:
        if not valid.all():
            raise ValueError(f"{type(self).__name__}: {rule}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


class LocationScale(Distribution):
    """That of `loc + scale * noise`, where the noise has a mean of zero."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_parameters(loc, scale)
        super().__init__(self.loc.shape)
        if validate_args:
            self._require((self.scale > 0) & ~self.loc.isnan(), "scale must be above 0, and loc not NaN")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc.addcmul(self._noise(self.loc.expand([*sample_shape, *self.batch_shape])), self.scale)

    def _noise(self, like: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc


class Independent(Distribution):
    """Makes the last `reinterpreted_batch_ndims` axes of a batch one event, as in a diagonal Gaussian."""

    def __init__(self, base_distribution: Distribution, reinterpreted_batch_ndims: int) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= (kept := len(batch) - reinterpreted_batch_ndims) <= len(batch):
            raise ValueError(
                f"Independent: a batch of {batch} does not have {reinterpreted_batch_ndims} axes"
            )
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape)
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def _divergence_from(self, other: Self) -> Tensor:
        if other.reinterpreted_batch_ndims != self.reinterpreted_batch_ndims:
            raise ValueError(f"kl_divergence: the events {self.event_shape} and {other.event_shape} differ")
        return self._summed(kl_divergence(self.base_dist, other.base_dist))

    def _summed(self, terms: Tensor) -> Tensor:
        axes = list(range(-self.reinterpreted_batch_ndims, 0))
        return terms.sum(axes) if axes else terms


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `log(p / q)` under p, for two distributions of one kind whose batches broadcast."""
    if not (isinstance(p, type(q)) or isinstance(q, type(p))):
        raise NotImplementedError(f"kl_divergence: no formula for {type(p).__name__} and {type(q).__name__}")
    return p._divergence_from(q)


def broadcast_parameters(*parameters: Tensor | float) -> tuple[Tensor, ...]:
    """Numbers take the device and the floating-point type of the first tensor."""
    like = next((x for x in parameters if isinstance(x, Tensor)), _core.empty(0))
    dtype = like.dtype if like.is_floating_point() else _core.float32
    return broadcast_tensors(
        *(x if isinstance(x, Tensor) else like.new_full((), x, dtype=dtype) for x in parameters)
    )
