"""Pooling that lies between the mean and the maximum of each window."""

from __future__ import annotations

from typing import ClassVar

from fuselet._core import Tensor
from fuselet.nn import functional as F
from fuselet.nn._arguments import Sizes, settings
from fuselet.nn.module import Module


class _LPPool(Module):
    """`sum(x ** p) ** (1 / p)`. L2 pooling is `norm_type=2`."""

    _function: ClassVar[staticmethod[..., Tensor]]

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)

    def extra_repr(self) -> str:
        return settings(self, "norm_type", "kernel_size", "stride", "ceil_mode")


class _LogSumExpPool(Module):
    """`log(mean(exp(r * x))) / r`, which goes from the mean to the maximum as r, the `sharpness`, grows."""

    _function: ClassVar[staticmethod[..., Tensor]]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, sharpness: float = 1.0) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.sharpness = sharpness

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.kernel_size, self.stride, self.sharpness)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "sharpness")


class LPPool1d(_LPPool):
    _function = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPool):
    _function = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPool):
    _function = staticmethod(F.lp_pool3d)


class LogSumExpPool1d(_LogSumExpPool):
    _function = staticmethod(F.logsumexp_pool1d)


class LogSumExpPool2d(_LogSumExpPool):
    _function = staticmethod(F.logsumexp_pool2d)


class LogSumExpPool3d(_LogSumExpPool):
    _function = staticmethod(F.logsumexp_pool3d)
