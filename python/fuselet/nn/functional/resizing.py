"""Changes the spatial size of (N, C, ...): by interpolation, by undoing a max pool, or by moving channels."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from fuselet import _core
from fuselet._core import Tensor
from fuselet.nn._arguments import Sizes, per_axis

Scales = float | Sequence[float]

_NEAREST, _NEAREST_EXACT, _LINEAR, _CUBIC = range(4)
# Each mode's filter, and the numbers of spatial axes that it takes.
_MODES = {
    "nearest": (_NEAREST, (1, 2, 3)),
    "nearest-exact": (_NEAREST_EXACT, (1, 2, 3)),
    "area": (_NEAREST, (1, 2, 3)),
    "linear": (_LINEAR, (1,)),
    "bilinear": (_LINEAR, (2,)),
    "trilinear": (_LINEAR, (3,)),
    "bicubic": (_CUBIC, (2,)),
}
_AREA_POOLS = (_core.adaptive_avg_pool1d, _core.adaptive_avg_pool2d, _core.adaptive_avg_pool3d)


@functools.lru_cache(maxsize=256)
def _scaled(
    shape: tuple[int, ...], scales: tuple[float, ...], is_linear: bool
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The output's extents, and how far apart its pixels lie in the input."""
    extents = shape[2:]
    if len(scales) != len(extents) or not all(0 < scale < math.inf for scale in scales):
        raise ValueError(f"interpolate: expected one or {len(extents)} positive scales, but got {scales}")
    size = tuple(math.floor(extent * scale) for extent, scale in zip(extents, scales, strict=True))
    # As in PyTorch, a linear filter copies an axis that keeps its size.
    axes = zip(extents, size, scales, strict=True)
    return size, tuple(1.0 if is_linear and new == old else 1 / scale for old, new, scale in axes)


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes to `size`, or by `scale_factor`. With `antialias`, shrinking averages over all the pixels."""
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode must be one of {tuple(_MODES)}, but got {mode!r}")
    kind, ranks = _MODES[mode]
    axes = input.ndim - 2
    if axes not in ranks:
        raise ValueError(f"interpolate: mode '{mode}' does not take an input of shape {input.shape}")
    if align_corners is not None and kind < _LINEAR:
        raise ValueError(f"interpolate: align_corners does not apply to mode '{mode}'")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias needs mode 'bilinear' or 'bicubic', but got '{mode}'")

    spacing: tuple[float, ...] = ()
    if size is not None and scale_factor is None and not recompute_scale_factor:
        size = per_axis("interpolate: size", size, axes, 1)
    elif size is None and scale_factor is not None:
        scales = tuple(scale_factor) if isinstance(scale_factor, Iterable) else (scale_factor,) * axes
        size, steps = _scaled(input.shape, tuple(map(float, scales)), kind == _LINEAR and not antialias)
        spacing = () if recompute_scale_factor else steps
    else:
        raise ValueError("interpolate: give either size or scale_factor, and recompute only a scale_factor")
    if mode == "area":
        return _AREA_POOLS[axes - 1](input, size)
    return _core._resample(input, kind, size, spacing, bool(align_corners), antialias)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each maximum back where `max_pool1d(..., return_indices=True)` found it, among zeros."""
    return max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each maximum back where `max_pool2d(..., return_indices=True)` found it, among zeros."""
    return max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each maximum back where `max_pool3d(..., return_indices=True)` found it, among zeros."""
    return max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def max_unpool(
    axes: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:
    if input.ndim - axes not in (1, 2):
        raise ValueError(
            f"max_unpool{axes}d: an input of shape {input.shape} does not have {axes} spatial axes"
        )
    kernels = per_axis("kernel_size", kernel_size, axes, 1)
    strides = kernels if stride is None else per_axis("stride", stride, axes, 1)
    windows = zip(input.shape[-axes:], kernels, strides, per_axis("padding", padding, axes, 0), strict=True)
    usual = [(count - 1) * step + kernel - 2 * pad for count, kernel, step, pad in windows]
    if output_size is None:
        return _core._max_unpool(input, indices, usual)
    size = output_size[-axes:]
    if len(output_size) not in (axes, input.ndim) or any(
        abs(given - extent) >= step for given, extent, step in zip(size, usual, strides, strict=True)
    ):
        raise ValueError(
            f"max_unpool{axes}d: output_size {tuple(output_size)} is not within a stride of {tuple(usual)}"
        )
    return _core._max_unpool(input, indices, size)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise ValueError(f"pixel_shuffle: the channels of shape {input.shape} do not divide by {r} squared")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch), channels // (r * r), r, r, height, width)
    pixels = blocks.permute(0, 4, 2, 5, 3, 1).reshape(*batch, height * r, width * r, channels // (r * r))
    return pixels.movedim(-1, -3).clone()


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """From (..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise ValueError(f"pixel_unshuffle: the height and width of shape {input.shape} do not divide by {r}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch), channels, height // r, r, width // r, r)
    pixels = blocks.permute(0, 2, 4, 1, 3, 5).reshape(*batch, height // r, width // r, channels * r * r)
    return pixels.movedim(-1, -3).clone()


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals the channels of (N, C, ...) out from `groups` piles, one from each in turn."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise ValueError(f"channel_shuffle: the channels of {input.shape} do not divide into {groups} groups")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).flatten(1, 2).clone()


upsample = interpolate  # Its older name.
