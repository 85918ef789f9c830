"""Reads a batch (N, C, H, W) at other places, which may differ from image to image.

Pixel i spans the coordinates [i, i + 1), as in Pillow.
"""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.transforms.base import Fill, InterpolationMode, for_some, per_channel, with_type


def positions(height: int, width: int, device: _core.device) -> tuple[Tensor, Tensor]:
    """The row numbers (H, 1) and column numbers (W), as floats."""
    rows, columns = (_core.arange(size, dtype=_core.float32, device=device) for size in (height, width))
    return rows[:, None], columns


def pick(images: Tensor, rows: Tensor, columns: Tensor, fill: Fill | None) -> Tensor:
    """The pixels at whole-numbered places that broadcast to (N, h, w).

    Outside the image that is `fill`, or for None the nearest pixel.
    """
    count, channels, height, width = images.shape
    inside_rows, inside_columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    flat = inside_rows.long() * width + inside_columns.long()
    shape = flat.shape[-2:]
    index = flat.flatten(-2).unsqueeze(-2).expand(count, channels, -1)
    picked = images.flatten(2).gather(2, index).unflatten(2, shape)
    if fill is None:
        return picked
    return for_some((rows == inside_rows) & (columns == inside_columns), picked, per_channel(fill, images))


def warp(images: Tensor, y: Tensor, x: Tensor, mode: InterpolationMode, fill: Fill) -> Tensor:
    """The values at any coordinates (N, h, w)."""
    if mode == InterpolationMode.NEAREST:
        return pick(images, y.floor(), x.floor(), fill)
    values, (count, channels, height, width) = _floats(images), images.shape
    # Within a frame of `fill`, every point has four neighbours, at fixed distances from the first.
    outside, stride = per_channel(fill, values), width + 3
    framed = _core.constant_pad(values - outside, (1, 2, 1, 2)).flatten(2)
    y, x = (y + 0.5).clamp(0, height + 1), (x + 0.5).clamp(0, width + 1)
    first = (y.long() * stride + x.long()).flatten(1)[:, None].expand(count, channels, -1)
    corners = [
        framed.narrow(2, offset, framed.shape[2] - stride - 1).gather(2, first).unflatten(2, y.shape[1:])
        for offset in (0, 1, stride, stride + 1)
    ]
    down, across = ((part - part.floor())[:, None].to(values.dtype) for part in (y, x))
    upper, lower = (left + (right - left) * across for left, right in (corners[:2], corners[2:]))
    return with_type(upper + (lower - upper) * down + outside, images.dtype)


def resample(
    images: Tensor, box: Any, size: tuple[int, int], mode: InterpolationMode, antialias: bool
) -> Tensor:
    """Scales the box (top, left, height, width) to `size`, as two products with matrices of weights."""
    top, left, height, width = (_core.as_tensor(part, _core.float32, images.device) for part in box)
    if mode == InterpolationMode.NEAREST:
        rows, columns = positions(*size, images.device)
        y, x = top + (rows + 0.5) * height / size[0], left + (columns + 0.5) * width / size[1]
        return pick(images, y.floor(), x.floor(), None)
    values = _floats(images)
    vertical = _weights(top, height, images.shape[2], size[0], mode, antialias).to(values.dtype)
    horizontal = _weights(left, width, images.shape[3], size[1], mode, antialias).to(values.dtype)
    narrowed = (values.flatten(1, 2) @ horizontal.mT).unflatten(1, images.shape[1:3])
    return with_type(vertical.unsqueeze(-3) @ narrowed, images.dtype)


def _weights(
    start: Tensor, extent: Tensor, sources: int, targets: int, mode: InterpolationMode, antialias: bool
) -> Tensor:
    """([N,] targets, sources). When shrinking, the filter widens so that every source pixel counts."""
    target, source = positions(targets, sources, start.device)
    step = extent / targets
    distance = (source - start + 0.5 - (target + 0.5) * step).abs() / (step.clamp(min=1) if antialias else 1)
    if mode == InterpolationMode.BILINEAR:
        weights = (1 - distance).relu()
    else:  # Keys's cubic with a = -1/2.
        near, far = (1.5 * distance - 2.5) * distance**2 + 1, (1 - distance) * (2 - distance).relu() ** 2 / 2
        weights = _core.where(distance < 1, near, far)
    weights = _core.where((source >= start) & (source < start + extent), weights, 0)
    return weights / weights.sum(-1, keepdim=True)


def _floats(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images.float()
