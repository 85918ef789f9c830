"""Reads images at real-valued positions, as spatial transformers do. Positions run from -1 to 1."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from fuselet import _core
from fuselet._composed import meshgrid
from fuselet._core import Tensor


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid (N, H, W, 2) of affine maps (N, 2, 3) for an output of `size` (N, C, H, W), or a volume."""
    axes = len(size) - 2
    if axes not in (2, 3) or theta.shape != (size[0], axes, axes + 1) or not theta.is_floating_point():
        raise ValueError(
            f"affine_grid: {theta.dtype} maps of shape {theta.shape} do not fit size {tuple(size)}"
        )
    centres = [
        (_core.arange(n, dtype=theta.dtype, device=theta.device) * 2 - (n - 1))
        / max(n - bool(align_corners), 1)
        for n in size[2:]
    ]
    rows = theta.view([size[0], *[1] * axes, axes, axes + 1]).unbind(-1)
    terms = (rows[i] * position.unsqueeze(-1) for i, position in enumerate(reversed(meshgrid(centres))))
    return sum(terms, rows[-1])


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads (N, C, H, W) at the (x, y) of a grid (N, H', W', 2) into (N, C, H', W'). Volumes work too."""
    axes = input.ndim - 2
    if axes not in (2, 3) or grid.ndim != input.ndim or (len(grid), grid.shape[-1]) != (len(input), axes):
        raise RuntimeError(
            f"grid_sample: a grid of shape {grid.shape} does not fit an input of shape {input.shape}"
        )
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"grid_sample: mode must be 'bilinear' or 'nearest', but got {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: there is no padding_mode {padding_mode!r}")
    batch, channels, *sizes = input.shape
    points = grid.flatten(1, -2).to(_core.float32 if grid.dtype == _core.bfloat16 else grid.dtype)
    positions = [
        _pixel_position(points[..., -1 - i], size, padding_mode, bool(align_corners))
        for i, size in enumerate(sizes)
    ]
    pixels = input.movedim(1, -1).reshape(batch * math.prod(sizes), channels)
    terms = []
    for corner in itertools.product(*(_neighbours(position, mode) for position in positions)):
        row, weight = _core.arange(batch, device=input.device).unsqueeze(1), points.new_ones(())
        inside = weight.bool()
        for (place, share), size in zip(corner, sizes, strict=True):
            valid = (place >= 0) & (place < size)
            row, weight, inside = (
                row * size + _core.where(valid, place, 0).long(),
                weight * share,
                inside & valid,
            )
        read = _core.where(inside.unsqueeze(-1), _core._embedding(pixels, row, None), 0)
        terms.append(read * weight.unsqueeze(-1))
    return sum(terms[1:], terms[0]).to(input.dtype).view([*grid.shape[:-1], channels]).movedim(-1, 1)


def _pixel_position(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection":
        position = 1 - ((position + 1) % 4 - 2).abs()
    pixel = (position * (size - align_corners) + (size - 1)) / 2
    return pixel if padding_mode == "zeros" else pixel.clamp(0, size - 1)


def _neighbours(position: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels that a position draws on, and their weights."""
    if mode == "nearest":
        return [(position.detach().round(), _core.ones_like(position))]
    below = position.detach().floor()
    return [(below, below + 1 - position), (below + 1, position - below)]
