"""Normalisation within one example, which does not depend on the rest of the batch."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import naming_wrong_types
from fuselet.nn import functional as F, init
from fuselet.nn._arguments import Sizes, settings
from fuselet.nn.batchnorm import _BatchNorm
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter


class _Rescaled(Module):
    """Holds an optional weight that starts at 1, and an optional bias that starts at 0."""

    def __init__(
        self, shape: Sizes, weight: bool, bias: bool, device: Device, dtype: _core.dtype | None
    ) -> None:
        super().__init__()
        for name, wanted in {"weight": weight, "bias": weight and bias}.items():
            self.register_parameter(
                name, Parameter(_core.empty(shape, device=device, dtype=dtype)) if wanted else None
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Rescaled):
    """Normalises over the last axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape = _as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = settings(self, "eps", "elementwise_affine")
        return f"{self.normalized_shape}, {options}, bias={self.bias is not None}"


class RMSNorm(_Rescaled):
    """Divides by the root mean square over the last axes."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, False, device, dtype)
        self.normalized_shape = _as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {settings(self, 'eps', 'elementwise_affine')}"


class GroupNorm(_Rescaled):
    """Normalises each group of neighbouring channels of (N, C, ...)."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"{num_groups=} must be positive and divide {num_channels=}")
        super().__init__(num_channels, affine, bias, device, dtype)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        sizes = f"{self.num_groups}, {self.num_channels}"
        return f"{sizes}, {settings(self, 'eps', 'affine')}, bias={self.bias is not None}"


class _InstanceNorm(_BatchNorm):
    """Normalises each channel of each example. With `track_running_stats`, evaluation is batch norm's."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: _core.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    @naming_wrong_types
    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        if input.ndim == self._ranks[0]:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        state = self.running_mean, self.running_var, self.weight, self.bias
        own_moments = self.training or not self.track_running_stats
        return F.instance_norm(input, *state, own_moments, self.momentum or 0.0, self.eps)


class InstanceNorm1d(_InstanceNorm):
    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    _ranks = (4, 5)


class LocalResponseNorm(Module):
    """Divides each channel by the energy of `size` neighbouring ones (Krizhevsky et al.)."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {settings(self, 'alpha', 'beta', 'k')}"


def _as_shape(sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence) else (int(sizes),)
