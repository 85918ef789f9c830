"""Lays images out side by side, and writes them to files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import positive


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One image (3, height, width) of images (N, C, H, W), with `nrow` in each row.

    `normalize` maps `value_range` to [0, 1]. Without a range it takes that of all images, or with
    `scale_each` that of each one.
    """
    images = (tensor if isinstance(tensor, Tensor) else _core.stack(list(tensor))).detach()
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ValueError(f"make_grid: expected images (N, C, H, W), (C, H, W) or (H, W), got {images.shape}")
    if padding < 0:
        raise ValueError(f"make_grid: padding must not be negative, but got {padding}")
    images = images.reshape(*[1] * (4 - images.ndim), *images.shape)
    if images.shape[1] == 1:
        images = images.expand(-1, 3, -1, -1)
    if normalize:
        images = images if images.is_floating_point() else images.float()
        axes = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        ends = value_range or (images.amin(axes, True), images.amax(axes, True))
        low, high = (_core.as_tensor(end, images.dtype, images.device) for end in ends)
        images = (images.clamp(low, high) - low) / (high - low).clamp(min=1e-5)
    count, channels, height, width = images.shape
    if count == 1:
        return images[0].clone()
    columns = min(positive("nrow", nrow), count)
    rows = -(-count // columns)
    cells = _core.constant_pad(images, (padding, 0, padding, 0, 0, 0, 0, rows * columns - count), pad_value)
    grid = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4)
    grid = grid.reshape(channels, rows * (height + padding), columns * (width + padding))
    return _core.constant_pad(grid, (0, padding, 0, padding), pad_value)


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: str | os.PathLike[str] | IO[bytes],
    format: str | None = None,
    **options: Any,
) -> None:
    """Writes `make_grid(tensor, **options)`. Floats are clipped to [0, 1], and bytes are written as is."""
    as_picture(make_grid(tensor, **options)).save(fp, format)


def as_picture(image: Tensor) -> Any:
    """A Pillow image of a tensor (C, H, W)."""
    from PIL import Image

    if image.ndim != 3 or not 1 <= len(image) <= 4:
        raise ValueError(f"an image must be (C, H, W) with 1 to 4 channels, but has shape {image.shape}")
    if image.dtype != _core.uint8:
        image = (image.detach().float() * 255 + 0.5).clamp(0, 255).byte()
    pixels = image.permute(1, 2, 0).cpu().numpy()
    return Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels)
