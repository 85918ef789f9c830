"""Differentiable augmentation (Zhao et al.), through which the discriminator sees real and fake alike.

It keeps the discriminator from memorising a small set, and the generator does not learn the distortions.
"""

from __future__ import annotations

from collections.abc import Callable

from fuselet import _core
from fuselet._core import Tensor


class DiffAugment:
    """Applies the named distortions to each image of (N, C, H, W), whose values span about -1 to 1."""

    def __init__(self, *names: str) -> None:
        self.names = names or tuple(_DISTORTIONS)
        if unknown := [name for name in self.names if name not in _DISTORTIONS]:
            raise ValueError(
                f"an augmentation must be one of {', '.join(_DISTORTIONS)}, but got {unknown[0]!r}"
            )

    def __call__(self, images: Tensor) -> Tensor:
        if images.ndim != 4:
            raise ValueError(f"DiffAugment needs images of shape (N, C, H, W), but got {images.shape}")
        for name in self.names:
            images = _DISTORTIONS[name](images)
        return images


def _color(images: Tensor) -> Tensor:
    """Brightness within 0.5, saturation from 0 to 2 and contrast from 0.5 to 1.5."""
    if images.shape[1] > 1:
        images = images.mean(1, keepdim=True).lerp(images, 2 * _uniform(images))
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, _uniform(images) + 0.5)
    return images + (_uniform(images) - 0.5)


def _translation(images: Tensor) -> Tensor:
    """By up to an eighth of each side, filling with zeros."""
    for axis in (2, 3):
        size = images.shape[axis]
        reach = (size + 4) // 8
        source = _positions(images, axis) + _integers(images, -reach, reach + 1)
        inside = source.clamp(0, size - 1)
        images = images.gather(axis, inside.expand(images.shape)) * (inside == source)
    return images


def _cutout(images: Tensor) -> Tensor:
    """Zeroes a box of half of each side, which may overhang the edge."""

    def covered(axis: int) -> Tensor:
        size = images.shape[axis]
        offset = _positions(images, axis) - _integers(images, 0, size) + size // 4
        return (offset >= 0) & (offset < size // 2)

    return images.masked_fill(covered(2) & covered(3), 0)


def _uniform(images: Tensor) -> Tensor:
    return _core.rand(len(images), 1, 1, 1, dtype=images.dtype, device=images.device)


def _integers(images: Tensor, low: int, high: int) -> Tensor:
    return _core.randint(low, high, (len(images), 1, 1, 1), device=images.device)


def _positions(images: Tensor, axis: int) -> Tensor:
    return _core.arange(images.shape[axis], device=images.device).reshape(-1, *[1] * (3 - axis))


_DISTORTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "color": _color,
    "translation": _translation,
    "cutout": _cutout,
}
