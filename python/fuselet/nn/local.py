"""Locally connected layers: a convolution's wiring, with no sharing of weights."""

from __future__ import annotations

import math
from typing import ClassVar

from fuselet import _core
from fuselet._core import Tensor
from fuselet.nn import functional as F, init
from fuselet.nn._arguments import Sizes, listed, per_axis, settings
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter


class _LocallyConnected(Module):
    """From (N, in_channels, *input_size) to (N, out_channels, *output_size).

    `weight[position]` is the convolution filter of one output position, and `bias` has the output's shape.
    """

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: Sizes,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        bias: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.input_size = per_axis("input_size", input_size, self._axes, minimum=1)
        self.kernel_size = per_axis("kernel_size", kernel_size, self._axes, minimum=1)
        self.stride = per_axis("stride", stride, self._axes, minimum=1)
        self.padding = per_axis("padding", padding, self._axes, minimum=0)
        geometry = zip(self.input_size, self.padding, self.kernel_size, self.stride, strict=True)
        self.output_size = tuple(
            (size + 2 * margin - taps) // step + 1 for size, margin, taps, step in geometry
        )
        if min(self.output_size) < 1:
            raise ValueError(
                f"kernel_size {kernel_size} is larger than input_size {input_size} with its padding"
            )

        def parameter(*shape: int) -> Parameter:
            return Parameter(_core.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(*self.output_size, out_channels, in_channels, *self.kernel_size)
        self.register_parameter("bias", parameter(out_channels, *self.output_size) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws them as a convolution does."""
        bound = max(self.in_channels * math.prod(self.kernel_size), 1) ** -0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        return F.locally_connected(input, self.weight, self.bias, self.stride, self.padding)

    def extra_repr(self) -> str:
        sizes = settings(self, "input_size", "kernel_size", "stride", padding=(0,) * self._axes)
        return listed(f"{self.in_channels}, {self.out_channels}", sizes, "bias=False" * (self.bias is None))


class LocallyConnected1d(_LocallyConnected):
    _axes = 1


class LocallyConnected2d(_LocallyConnected):
    _axes = 2
