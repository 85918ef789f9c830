"""Flips, rotations and other affine maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from PIL import Image as pillow
from PIL.Image import Image

from fuselet._core import Tensor
from fuselet.data.transforms.base import Draws, Fill, InterpolationMode, Transform, for_some, span
from fuselet.data.transforms.sampling import positions, warp
from fuselet.data.transforms.sizing import pillow_colour


@dataclass(eq=False)
class RandomHorizontalFlip(Transform):
    is_random = True
    _axis: ClassVar = 3, pillow.Transpose.FLIP_LEFT_RIGHT

    p: float = 0.5

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        return for_some(draws.chance(self.p), images.flip(self._axis[0]), images)

    def on_picture(self, image: Image, draws: Draws) -> Image:
        return image.transpose(self._axis[1]) if draws.chance(self.p) else image


@dataclass(eq=False)
class RandomVerticalFlip(RandomHorizontalFlip):
    _axis: ClassVar = 2, pillow.Transpose.FLIP_TOP_BOTTOM


@dataclass(eq=False)
class RandomAffine(Transform):
    """Shears, scales and turns clockwise about `center` (x, y), and then shifts by whole pixels.

    `degrees` and `shear` are a range, or one number for either side of 0. A second range in `shear` is for
    the y axis. `translate` is the largest shift, as shares of the width and of the height.
    """

    is_random = True

    degrees: float | Sequence[float]
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: InterpolationMode = InterpolationMode.NEAREST
    fill: Fill = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.interpolation = InterpolationMode(self.interpolation)
        if self.interpolation == InterpolationMode.BICUBIC:
            raise ValueError("rotations and affine maps interpolate with 'nearest' or 'bilinear'")
        if self.translate and not (len(self.translate) == 2 and all(0 <= t <= 1 for t in self.translate)):
            raise ValueError(f"translate must be two shares in [0, 1], but got {self.translate}")
        shear = self.shear or 0
        both = isinstance(shear, Sequence) and len(shear) == 4
        shears = (shear[:2], shear[2:]) if both else (shear, 0)  # type: ignore[index]
        self._angles = [span("degrees", self.degrees), *(span("shear", part) for part in shears)]
        self._scales = span("scale", self.scale or 0, centre=1, least=1e-9)

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[2:]
        a, b, c, d, e, f = self._inverse(height, width, draws)
        rows, columns = (places + 0.5 for places in positions(height, width, images.device))
        y, x = d * columns + (e * rows + f), a * columns + (b * rows + c)
        return warp(images, y, x, self.interpolation, self.fill)

    def on_picture(self, image: Image, draws: Draws) -> Image:
        inverse = self._inverse(image.height, image.width, draws)
        resampling, fill = pillow.Resampling[self.interpolation.name], pillow_colour(self.fill, image)
        return image.transform(image.size, pillow.Transform.AFFINE, inverse, resampling, fillcolor=fill)

    def _inverse(self, height: int, width: int, draws: Draws) -> list[Any]:
        """The result at (x, y) comes from (a x + b y + c, d x + e y + f)."""
        xp, (turns, *shears) = draws.math, [[math.radians(end) for end in ends] for ends in self._angles]
        angle, zoom = draws.uniform(*turns), draws.uniform(*self._scales) if self.scale else 1
        cosine, sine = xp.cos(angle) / zoom, xp.sin(angle) / zoom
        a, b, d, e = cosine, sine, -sine, cosine
        if any(shears[1]):
            slope = xp.tan(draws.uniform(*shears[1]))
            d, e = d + slope * a, e + slope * b
        if any(shears[0]):
            slope = xp.tan(draws.uniform(*shears[0]))
            a, b = a + slope * d, b + slope * e
        centre = x, y = self.center or (width / 2, height / 2)
        if self.translate:
            reach = self.translate[0] * width, self.translate[1] * height
            x, y = (at + xp.round(draws.uniform(-far, far)) for at, far in zip(centre, reach, strict=True))
        return [a, b, centre[0] - a * x - b * y, d, e, centre[1] - d * x - e * y]


@dataclass(eq=False)
class RandomRotation(Transform):
    """Turns counter-clockwise by an angle from the range `degrees`, or from (-degrees, degrees)."""

    is_random = True

    degrees: float | Sequence[float]
    interpolation: InterpolationMode = InterpolationMode.NEAREST
    _: KW_ONLY
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = span("degrees", self.degrees)
        self._map = RandomAffine((-high, -low), None, None, None, self.interpolation, self.fill, self.center)

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        return self._map.on_batch(images, draws)

    def on_picture(self, image: Image, draws: Draws) -> Image:
        return self._map.on_picture(image, draws)
