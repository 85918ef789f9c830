"""Layers that change the spatial size of (N, C, ...) and have no weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from fuselet._core import Tensor
from fuselet._signatures import naming_wrong_types
from fuselet.nn._arguments import Sizes, per_axis, settings
from fuselet.nn.functional import interpolate, pixel_shuffle, pixel_unshuffle
from fuselet.nn.functional.resizing import Scales, max_unpool
from fuselet.nn.module import Module


class Upsample(Module):
    """See `F.interpolate`."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Scales | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = float(scale_factor) if isinstance(scale_factor, int) else scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        return f"{settings(self, size=None, scale_factor=None)}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Sizes | None = None, scale_factor: Scales | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Sizes | None = None, scale_factor: Scales | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class _MaxUnpool(Module):
    """Puts each maximum back where a pool with `return_indices=True` found it, among zeros."""

    _axes: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size = per_axis("kernel_size", kernel_size, self._axes, 1)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, self._axes, 1)
        self.padding = per_axis("padding", padding, self._axes, 0)

    @naming_wrong_types
    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return max_unpool(
            self._axes, input, indices, self.kernel_size, self.stride, self.padding, output_size
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class MaxUnpool1d(_MaxUnpool):
    _axes = 1


class MaxUnpool2d(_MaxUnpool):
    _axes = 2


class MaxUnpool3d(_MaxUnpool):
    _axes = 3


class PixelShuffle(Module):
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r)."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "upscale_factor")


class PixelUnshuffle(Module):
    """From (..., C, H * r, W * r) to (..., C * r * r, H, W)."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "downscale_factor")
