"""Adds noise, blurs, and hides parts of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import height_and_width, positive
from fuselet.data.transforms.base import (
    Draws,
    Fill,
    Size,
    Transform,
    for_some,
    per_channel,
    span,
)
from fuselet.data.transforms.sampling import positions
from fuselet.data.transforms.sizing import Box, random_box
from fuselet.nn.functional import pad

_MAX_BOXES = 1000


@dataclass(eq=False)
class GaussianNoise(Transform):
    """`clip` keeps the result in [0, 1], so turn it off after `Normalize`."""

    is_random = needs_floats = True

    mean: float = 0.0
    sigma: float = 0.1
    clip: bool = True

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        noisy = images + _core.empty_like(images).normal_(self.mean, self.sigma)
        return noisy.clamp(0, 1) if self.clip else noisy


@dataclass(eq=False)
class GaussianBlur(Transform):
    """`kernel_size` is odd: one number, or (width, height). `sigma` is one number or a range."""

    is_random = needs_floats = True

    kernel_size: Size
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._taps = height_and_width(self.kernel_size)
        self._sigmas = span(
            "sigma", self.sigma if isinstance(self.sigma, Sequence) else [self.sigma] * 2, least=1e-9
        )
        if not all(taps % 2 for taps in self._taps):
            raise ValueError(f"kernel_size must be odd, but got {self.kernel_size}")

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        sigma = draws.uniform(*self._sigmas).unsqueeze(1).to(images.dtype)
        reach = [taps // 2 for taps in self._taps]
        images = pad(images, (reach[0], reach[0], reach[1], reach[1]), "reflect")
        for axis, far in zip((3, 2), reach, strict=True):
            weights = [(-0.5 * (offset / sigma) ** 2).exp() for offset in range(-far, far + 1)]
            size = images.shape[axis] - 2 * far
            terms = [images.narrow(axis, start, size) * weight for start, weight in enumerate(weights)]
            images = sum(terms[1:], terms[0]) / sum(weights)
        return images

    def for_prediction(self) -> list[Transform]:
        return [self] if self._sigmas[0] == self._sigmas[1] else []


@dataclass(eq=False)
class Cutout(Transform):
    """Fills `count` boxes of `size`, whose centres lie anywhere in the image (DeVries and Taylor, 2017)."""

    is_random = True

    size: Size
    count: int = 1
    p: float = 1.0
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if positive("count", self.count) > _MAX_BOXES:
            raise ValueError(f"count must be at most {_MAX_BOXES}, but got {self.count}")

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        (tall, wide), hidden = height_and_width(self.size), None
        for _ in range(self.count):
            top, left = draws.below(images.shape[2]) - tall // 2, draws.below(images.shape[3]) - wide // 2
            inside = _within((top, left, tall, wide), images)
            hidden = inside if hidden is None else hidden | inside
        return for_some(hidden & draws.chance(self.p), per_channel(self.fill, images), images)


@dataclass(eq=False)
class RandomErasing(Transform):
    """Fills a box with a share `scale` of the area and a height of `ratio` times its width.

    The `value` "random" stands for standard normal noise.
    """

    is_random = True

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Fill | str = 0
    inplace: bool = False

    def forward(self, image: Any) -> Any:
        result = super().forward(image)
        return image.copy_(result) if self.inplace and isinstance(image, Tensor) else result

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f"value must be numbers or 'random', but got {self.value!r}")
        height, width = images.shape[2:]
        left, top, wide, tall = random_box(
            width, height, self.scale, self.ratio, draws, (0, 0, 0, 0), margin=1
        )
        filling = _core.randn_like(images) if isinstance(self.value, str) else per_channel(self.value, images)
        return for_some(_within((top, left, tall, wide), images) & draws.chance(self.p), filling, images)


def _within(box: Box, images: Tensor) -> Any:
    top, left, height, width = box
    rows, columns = positions(images.shape[2], images.shape[3], images.device)
    return ((rows >= top) & (rows < top + height)) & ((columns >= left) & (columns < left + width))
