"""What transforms have in common, and those that combine others."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np
from PIL.Image import Image

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import shown
from fuselet.data.grid import as_picture
from fuselet.data.images import as_array
from fuselet.data.seeds import draw_seed
from fuselet.nn.module import Module

Fill = float | Sequence[float]
Size = int | Sequence[int]


class InterpolationMode(StrEnum):
    NEAREST = "nearest"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"

    @classmethod
    def _missing_(cls, value: object) -> InterpolationMode | None:
        pillows_codes: dict[object, InterpolationMode] = {0: cls.NEAREST, 2: cls.BILINEAR, 3: cls.BICUBIC}
        return pillows_codes.get(value)


class Draws:
    """Random parameters for a batch, as lazy tensors (N, 1, 1). `math` has the functions for them."""

    math: Any = _core

    def __init__(self, images: Tensor) -> None:
        self.shape, self.device = (len(images), 1, 1), images.device

    def uniform(self, low: float = 0, high: float = 1) -> Any:
        return _core.empty(self.shape, device=self.device).uniform_(low, high)

    def below(self, count: Any) -> Any:
        """A whole number from 0 to `count` - 1."""
        return self.math.floor(self.uniform() * count)

    def chance(self, p: float) -> Any:
        return self.uniform() < p


class HostDraws(Draws):
    """The same for one picture, as plain numbers, so that any thread may draw them."""

    math = np

    def __init__(self, seed: int) -> None:
        self.source = random.Random(seed)

    def uniform(self, low: float = 0, high: float = 1) -> Any:
        return self.source.uniform(low, high)


@dataclass(eq=False)
class Transform(Module):
    """Takes a batch (N, C, H, W), an image (C, H, W) or a Pillow image. Each image gets its own random draws.

    Bytes span 0 to 255 and floats 0 to 1, and the result has the input's type.
    """

    is_random: ClassVar[bool] = False
    needs_floats: ClassVar[bool] = False  # Bytes are converted for `on_batch`, and back.
    takes_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        Module.__init__(self)
        if not 0 <= (p := getattr(self, "p", 0)) <= 1:
            raise ValueError(f"{type(self).__name__}: p must lie in [0, 1], but got {p}")

    def forward(self, image: Any) -> Any:
        if isinstance(image, Image):
            if self.takes_pictures:
                return self.on_picture(image, HostDraws(draw_seed() if self.is_random else 0))
            return as_picture(self.forward(from_picture(image)))
        if not isinstance(image, Tensor) or image.ndim < 3:
            got = image.shape if isinstance(image, Tensor) else type(image).__name__
            raise TypeError(
                f"{type(self).__name__} takes a tensor (..., C, H, W) or a Pillow image, got {got}"
            )
        images = image if image.ndim == 4 else image.reshape(-1, *image.shape[-3:])
        if self.needs_floats and not images.is_floating_point():
            if images.dtype != _core.uint8:
                raise TypeError(f"{type(self).__name__} takes bytes or floats, got {images.dtype!r}")
            result = with_type(self.on_batch(images / 255, Draws(images)) * 255, images.dtype)
        else:
            result = self.on_batch(images, Draws(images))
        return result if image.ndim == 4 else result.reshape(*image.shape[:-3], *result.shape[1:])

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        raise NotImplementedError

    def on_picture(self, image: Image, draws: Draws) -> Image:
        """The same in Pillow, for what comes before the images of a batch have one size."""
        raise NotImplementedError

    @property
    def takes_pictures(self) -> bool:
        return type(self).on_picture is not Transform.on_picture

    def for_prediction(self) -> list[Transform]:
        """What stands in for this transform when nothing is to be random."""
        return [] if self.is_random else [self]


@dataclass(eq=False)
class Compose(Transform):
    transforms: Sequence[Callable[[Any], Any]]

    def forward(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


@dataclass(eq=False)
class Lambda(Transform):
    takes_batches = False

    lambd: Callable[[Any], Any]

    def forward(self, image: Any) -> Any:
        return self.lambd(image)


@dataclass(eq=False)
class RandomApply(Transform):
    """Puts each image through all the transforms with probability `p`. In a batch they must keep shapes."""

    is_random = True

    transforms: Sequence[Callable[[Any], Any]]
    p: float = 0.5

    def forward(self, image: Any) -> Any:
        if isinstance(image, Tensor) and image.ndim > 3:
            return super().forward(image)
        return Compose(self.transforms)(image) if HostDraws(draw_seed()).chance(self.p) else image

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        changed = Compose(self.transforms)(images)
        if changed.shape != images.shape or changed.dtype != images.dtype:
            raise ValueError(
                f"RandomApply cannot change some images of a batch {images.shape} to {changed.shape}"
            )
        return for_some(draws.chance(self.p), changed, images)


@dataclass(eq=False)
class RandomChoice(Transform):
    """Puts each image through one of the transforms, drawn by the weights `p`."""

    is_random = True
    takes_batches = False

    transforms: Sequence[Callable[[Any], Any]]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        Module.__init__(self)
        if not self.transforms or (self.p is not None and len(self.p) != len(self.transforms)):
            raise ValueError("RandomChoice needs some transforms, and in p a weight for each")

    def forward(self, image: Any) -> Any:
        if isinstance(image, Tensor) and image.ndim > 3:
            return _core.stack([self.forward(one) for one in image])
        return random.Random(draw_seed()).choices(self.transforms, self.p)[0](image)


def stages(transform: Any) -> list[Any]:
    """A transform's steps in order, out of any nesting."""
    if type(transform) is Compose:
        return [step for inner in transform.transforms for step in stages(inner)]
    return [] if transform is None else [transform]


def takes_batches(step: Any) -> bool:
    """Whether a step is known to treat a batch as it would treat each image. A user's subclass is not."""
    if not type(step).__module__.startswith(f"{__package__}.") or not step.takes_batches:
        return False
    return all(takes_batches(inner) for inner in getattr(step, "transforms", ()))


def for_some(chosen: Tensor, changed: Tensor, images: Tensor) -> Tensor:
    """`chosen` marks images (N, 1, 1) or pixels (N, H, W)."""
    return _core.where(chosen.unsqueeze(-3), changed, images)


def with_type(images: Tensor, dtype: _core.dtype) -> Tensor:
    if images.dtype == dtype or dtype.is_floating_point:
        return images.to(dtype)
    return (images.clamp(0, 255) if dtype == _core.uint8 else images).round().to(dtype)


def per_channel(values: Fill, images: Tensor) -> Tensor:
    """One number, or one for each channel, as a tensor that goes with the images."""
    numbers = list(values) if isinstance(values, Sequence) else [values]
    if len(numbers) not in (1, images.shape[1]):
        raise ValueError(f"expected one value or one for each of {images.shape[1]} channels, got {numbers}")
    # Numbers are arguments of a plan, whereas a tensor of them would be a transfer to the GPU in every step.
    column = images.new_full((1, 1, 1), numbers[0])
    for channel, number in enumerate(numbers[1:], 1):
        here = _core.arange(len(numbers), device=images.device).view(-1, 1, 1) == channel
        column = _core.where(here, images.new_full((), number), column)
    return column


def sides_of(image: Any) -> tuple[int, int]:
    """The height and width of a tensor (..., H, W) or a Pillow image."""
    if isinstance(image, Image):
        return image.height, image.width
    if getattr(image, "ndim", 0) < 2:
        raise TypeError(f"expected a tensor (..., H, W) or a Pillow image, got {shown(image)}")
    return image.shape[-2], image.shape[-1]


def from_picture(image: Any) -> Tensor:
    """A tensor (C, H, W) of a Pillow image or an array (H, W, C)."""
    pixels = as_array(image) if isinstance(image, Image) else np.atleast_3d(image)
    return _core.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1)))


def span(name: str, value: Fill, centre: float = 0, least: float = -np.inf) -> tuple[float, float]:
    """A (low, high) pair as it is, or for one number that far on either side of `centre`."""
    ends = tuple(value) if isinstance(value, Sequence) else (max(centre - value, least), centre + value)
    if len(ends) != 2 or not least <= ends[0] <= ends[1] < np.inf:
        bound = f" with low at least {least}" if least > -np.inf else ""
        raise ValueError(
            f"{name} must be a number of at least 0 or a pair (low, high){bound}, but got {value}"
        )
    return ends[0], ends[1]
