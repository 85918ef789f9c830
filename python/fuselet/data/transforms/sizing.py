"""Crops, pads and resizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image as pillow
from PIL.Image import Image

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import MAX_SIDE, height_and_width, require_counts
from fuselet.data.seeds import draw_seed
from fuselet.data.transforms.base import (
    Draws,
    Fill,
    HostDraws,
    InterpolationMode,
    Size,
    Transform,
    sides_of,
    span,
)
from fuselet.data.transforms.sampling import pick, positions, resample

Box = tuple[Any, Any, Any, Any]  # Top, left, height and width: numbers, or tensors with one for each image.

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_ATTEMPTS = 10


class Window(Transform):
    """Cuts out a box of one size for all images, which may reach past their edges."""

    def box(self, height: int, width: int, draws: Draws) -> Box:
        raise NotImplementedError

    @property
    def _outside(self) -> tuple[str, Fill]:
        return getattr(self, "padding_mode", "constant"), getattr(self, "fill", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._outside[0] not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, but got {self._outside[0]!r}")

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        (mode, fill), (height, width) = self._outside, images.shape[2:]
        top, left, *size = self.box(height, width, draws)
        if not self.is_random and 0 <= top <= height - size[0] and 0 <= left <= width - size[1]:
            return images[:, :, top : top + size[0], left : left + size[1]]
        rows, columns = positions(size[0], size[1], images.device)
        rows, columns = _folded(rows + top, height, mode, _core), _folded(columns + left, width, mode, _core)
        return pick(images, rows, columns, fill if mode == "constant" else None)

    def on_picture(self, image: Image, draws: Draws) -> Image:
        mode, fill = self._outside
        top, left, height, width = map(int, self.box(image.height, image.width, draws))
        if mode != "constant":
            rows = _folded(np.arange(top, top + height), image.height, mode, np)
            columns = _folded(np.arange(left, left + width), image.width, mode, np)
            return pillow.fromarray(np.asarray(image)[rows][:, columns])
        window = pillow.new(image.mode, (width, height), pillow_colour(fill, image))
        if image.palette:
            window.putpalette(image.palette)
        window.paste(image, (-left, -top))
        return window


@dataclass(eq=False)
class CenterCrop(Window):
    """An image that is too small is padded with zeros."""

    size: Size

    def box(self, height: int, width: int, draws: Draws) -> Box:
        size = height_and_width(self.size)
        top, left = (round(e / 2) if e >= 0 else -(-e // 2) for e in (height - size[0], width - size[1]))
        return top, left, *size


@dataclass(eq=False)
class Pad(Window):
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def box(self, height: int, width: int, draws: Draws) -> Box:
        left, top, right, bottom = _margins(self.padding)
        if min(height + top + bottom, width + left + right) < 1:
            raise ValueError(f"a padding of {self.padding} leaves nothing of an image of {height} x {width}")
        return -top, -left, height + top + bottom, width + left + right


@dataclass(eq=False)
class RandomCrop(Window):
    """Pads as `Pad` does, and then cuts out `size` at a random place."""

    is_random = True

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def box(self, height: int, width: int, draws: Draws) -> Box:
        left, top, right, bottom = _margins(self.padding or 0)
        size, padded = height_and_width(self.size), (height + top + bottom, width + left + right)
        spare = [have - need for have, need in zip(padded, size, strict=True)]
        if min(spare) < 0 and not self.pad_if_needed:
            raise ValueError(f"RandomCrop cannot cut {size} out of {padded}: give padding or pad_if_needed")
        down, across = (draws.below(abs(room) + 1) + min(room, 0) for room in spare)
        return down - top, across - left, *size

    @staticmethod
    def get_params(img: Any, output_size: Size) -> tuple[int, ...]:
        """A random top, left, height and width for `functional.crop`, to cut an image and its mask alike."""
        return tuple(map(int, RandomCrop(output_size).box(*sides_of(img), HostDraws(draw_seed()))))

    def for_prediction(self) -> list[Transform]:
        padding: list[Transform] = [Pad(self.padding, self.fill, self.padding_mode)] if self.padding else []
        return [*padding, CenterCrop(self.size)]


class Scaling(Transform):
    """Scales a box within each image to one size."""

    def layout(self, height: int, width: int, draws: Draws) -> tuple[Box, tuple[int, int]]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        super().__post_init__()
        self.interpolation: InterpolationMode = InterpolationMode(self.interpolation)
        height_and_width(self.size)

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        box, size = self.layout(images.shape[2], images.shape[3], draws)
        if not self.is_random and size == images.shape[2:]:
            return images
        return resample(images, box, size, self.interpolation, bool(self.antialias))

    def on_picture(self, image: Image, draws: Draws) -> Image:
        box, size = self.layout(image.height, image.width, draws)
        top, left, height, width = map(int, box)
        part = image.crop((left, top, left + width, top + height)) if self.is_random else image
        return part.resize(size[::-1], pillow.Resampling[self.interpolation.name])


@dataclass(eq=False)
class Resize(Scaling):
    """One number is the size of the shorter side, unless the longer one would then pass `max_size`."""

    size: Size
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool = True

    def layout(self, height: int, width: int, draws: Draws) -> tuple[Box, tuple[int, int]]:
        size = height_and_width(self.size)
        require_counts(max_size=self.max_size)
        if isinstance(self.size, Sequence) and len(self.size) == 2:
            if self.max_size is not None:
                raise ValueError(f"max_size goes with the size of the shorter side, not with {self.size}")
            return (0, 0, height, width), size
        short, long = size[0], size[0] * max(height, width) // min(height, width)
        if self.max_size is not None and long > self.max_size:
            short, long = max(1, self.max_size * short // long), self.max_size
        return (0, 0, height, width), (short, long) if height < width else (long, short)


@dataclass(eq=False)
class RandomResizedCrop(Scaling):
    """Takes a box with a share `scale` of the area and a width of `ratio` times its height."""

    is_random = True

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    antialias: bool = True

    def layout(self, height: int, width: int, draws: Draws) -> tuple[Box, tuple[int, int]]:
        narrowest, widest = span("ratio", self.ratio, least=1e-9)
        tall, wide = min(height, round(width / narrowest)), min(width, round(height * widest))
        centred = (height - tall) // 2, (width - wide) // 2, max(tall, 1), max(wide, 1)
        return random_box(height, width, self.scale, self.ratio, draws, centred), height_and_width(self.size)

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, ...]:
        """A random top, left, height and width for `functional.resized_crop`."""
        box, _ = RandomResizedCrop(1, scale, ratio).layout(*sides_of(img), HostDraws(draw_seed()))
        return tuple(map(int, box))

    def for_prediction(self) -> list[Transform]:
        side = max(height_and_width(self.size))
        return [Resize(side, self.interpolation, antialias=self.antialias), CenterCrop(self.size)]


def random_box(
    height: int,
    width: int,
    scale: Sequence[float],
    ratio: Sequence[float],
    draws: Draws,
    fallback: Box,
    margin: int = 0,
) -> Box:
    """One of several random boxes that fits into the image with `margin` pixels to spare, or `fallback`."""
    areas, logs = span("scale", scale, least=0), [math.log(end) for end in span("ratio", ratio, least=1e-9)]
    tall, wide, xp = 0, 0, draws.math
    for _ in range(_ATTEMPTS):
        area, aspect = height * width * draws.uniform(*areas), xp.exp(draws.uniform(*logs))
        h, w = xp.round(xp.sqrt(area / aspect)), xp.round(xp.sqrt(area * aspect))
        fits = (h > 0) & (w > 0) & (h <= height - margin) & (w <= width - margin)
        tall, wide = xp.where(fits, h, tall), xp.where(fits, w, wide)
    drawn = draws.below(height + 1 - tall), draws.below(width + 1 - wide), tall, wide
    return tuple(xp.where(tall > 0, *pair) for pair in zip(drawn, fallback, strict=True))


def pillow_colour(fill: Fill, image: Image) -> tuple[int, ...]:
    given = fill if isinstance(fill, Sequence) else [fill]
    if not all(abs(value) < 2**31 for value in given):
        raise ValueError(f"no pixel can hold the fill {fill}")
    values = tuple(round(value) for value in given)
    if len(values) not in (1, channels := len(image.getbands())):
        raise ValueError(f"expected one value or one for each of {channels} channels, got {fill}")
    return values * (channels // len(values))


def _margins(padding: Size) -> list[int]:
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4) or not all(hasattr(n, "__index__") and abs(n) <= MAX_SIDE for n in sides):
        raise ValueError(f"padding must be 1, 2 or 4 integers of at most 2^24, but got {padding}")
    return sides * (4 // len(sides))


def _folded(places: Any, size: int, mode: str, xp: Any) -> Any:
    """For places along an axis, those inside it that they copy."""
    if mode == "constant":
        return places
    if mode == "edge" or size == 1:
        return xp.clip(places, 0, size - 1)
    period = 2 * size - 2 if mode == "reflect" else 2 * size
    places = places % period
    return xp.where(places < size, places, period - places - (mode == "symmetric"))
