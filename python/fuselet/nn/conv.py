"""Convolution and its transpose, over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import naming_wrong_types
from fuselet.nn._arguments import Sizes, listed, per_axis, settings
from fuselet.nn.functional import pad
from fuselet.nn.functional.padding import PADDING_MODES
from fuselet.nn.linear import Affine
from fuselet.nn.module import Device


class _ConvNd(Affine):
    _axes: ClassVar[int]
    _function: ClassVar[staticmethod[..., Tensor]]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must be positive and divide {in_channels=} and {out_channels=}"
            )
        modes = ("zeros",) if self.transposed else ("zeros", *PADDING_MODES)
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, but got {padding_mode!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = per_axis("kernel_size", kernel_size, self._axes, minimum=1)
        self.stride = per_axis("stride", stride, self._axes, minimum=1)
        self.padding = self._checked_padding(padding)
        self.output_padding = (0,) * self._axes
        self.dilation = per_axis("dilation", dilation, self._axes, minimum=1)
        self.groups = groups
        self.padding_mode = padding_mode
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        weight_shape = (rows, columns // groups, *self.kernel_size)
        super().__init__(weight_shape, out_channels if bias else None, device, dtype)

    def _checked_padding(self, padding: Sizes | str) -> tuple[int, ...] | str:
        if not isinstance(padding, str):
            return per_axis("padding", padding, self._axes, minimum=0)
        if self.transposed or padding not in ("same", "valid"):
            raise ValueError(f"{type(self).__name__} does not know padding={padding!r}")
        if padding == "same" and max(self.stride) > 1:
            raise ValueError(f"padding='same' needs a stride of 1, but got {self.stride}")
        return padding

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        shape = settings(
            self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1
        )
        bias = "bias=False" if self.bias is None else ""
        return listed(
            f"{self.in_channels}, {self.out_channels}", shape, bias, settings(self, padding_mode="zeros")
        )


class _Conv(_ConvNd):
    """From (N, in_channels, *size) to (N, out_channels, *smaller size). N may be absent.

    The weight is (out_channels, in_channels / groups, *kernel_size). A side s becomes
    `(s + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.
    """

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """As in PyTorch, a subclass may call this with a weight of its own making."""
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._margins(), self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def _margins(self) -> list[int]:
        """The padding before and after each axis, last axis first, as `pad` takes it."""
        if self.padding == "same":
            totals = [gap * (size - 1) for gap, size in zip(self.dilation, self.kernel_size, strict=True)]
        else:
            totals = (
                [0] * self._axes if isinstance(self.padding, str) else [2 * size for size in self.padding]
            )
        return [margin for total in reversed(totals) for margin in (total // 2, total - total // 2)]


class _ConvTranspose(_ConvNd):
    """From (N, in_channels, *size) to (N, out_channels, *larger size). N may be absent.

    The weight is (in_channels, out_channels / groups, *kernel_size). A side s becomes
    `(s - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.
    """

    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype)
        self.output_padding = per_axis("output_padding", output_padding, self._axes, minimum=0)

    @naming_wrong_types
    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """With a stride, several sizes convolve to the input's; `output_size` picks one of them."""
        extra = self.output_padding if output_size is None else self._padding_to_reach(output_size, input)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _padding_to_reach(self, output_size: Sequence[int], input: Tensor) -> tuple[int, ...]:
        if len(output_size) not in (self._axes, input.ndim):
            raise ValueError(
                f"output_size must have {self._axes} or {input.ndim} sizes, but got {output_size}"
            )
        extras = []
        for axis in range(-self._axes, 0):
            stride, reach = self.stride[axis], self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            least = (input.shape[axis] - 1) * stride + reach - 2 * self.padding[axis]
            if not least <= output_size[axis] < least + stride:
                raise ValueError(
                    f"output_size {output_size} is out of reach from an input of {input.shape}: "
                    f"axis {axis} can be {least} to {least + stride - 1}"
                )
            extras.append(output_size[axis] - least)
        return tuple(extras)


class Conv1d(_Conv):
    _axes, _function = 1, staticmethod(_core.conv1d)


class Conv2d(_Conv):
    _axes, _function = 2, staticmethod(_core.conv2d)


class Conv3d(_Conv):
    _axes, _function = 3, staticmethod(_core.conv3d)


class ConvTranspose1d(_ConvTranspose):
    _axes, _function = 1, staticmethod(_core.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    _axes, _function = 2, staticmethod(_core.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    _axes, _function = 3, staticmethod(_core.conv_transpose3d)
