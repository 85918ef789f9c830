"""Pooling over the spatial axes of (N, C, ...). N may be absent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from fuselet import _core
from fuselet._core import Tensor
from fuselet.nn._arguments import Sizes, settings
from fuselet.nn.module import Module


class _Pool(Module):
    _function: ClassVar[staticmethod[..., Tensor]]


class _WindowPool(_Pool):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode


class _MaxPool(_WindowPool):
    """The largest value in each window of (N, C, *size). `stride` defaults to `kernel_size`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _AvgPool(_WindowPool):
    """The mean of each window of (N, C, *size). `stride` defaults to `kernel_size`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class _AdaptivePool(_Pool):
    """From (N, C, *size) to (N, C, *output_size), where None keeps an axis as it is."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: int | Sequence[int | None], return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    _function = staticmethod(_core.max_pool1d)


class MaxPool2d(_MaxPool):
    _function = staticmethod(_core.max_pool2d)


class MaxPool3d(_MaxPool):
    _function = staticmethod(_core.max_pool3d)


class AvgPool1d(_AvgPool):
    _function = staticmethod(_core.avg_pool1d)


class AvgPool2d(_AvgPool):
    _function = staticmethod(_core.avg_pool2d)


class AvgPool3d(_AvgPool):
    _function = staticmethod(_core.avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    _function = staticmethod(_core.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    _function = staticmethod(_core.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    _function = staticmethod(_core.adaptive_max_pool3d)


class AdaptiveAvgPool1d(_AdaptivePool):
    _function = staticmethod(_core.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptivePool):
    _function = staticmethod(_core.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptivePool):
    _function = staticmethod(_core.adaptive_avg_pool3d)
