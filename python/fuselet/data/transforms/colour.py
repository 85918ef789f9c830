"""Changes colours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL.Image import Image

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.images import MODES
from fuselet.data.transforms.base import Draws, Transform, for_some, per_channel, span

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow.


@dataclass(eq=False)
class Grayscale(Transform):
    needs_floats = True

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_output_channels not in MODES:
            raise ValueError(f"num_output_channels must be 1 or 3, but got {self.num_output_channels}")

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        return _grey(images).expand(-1, self.num_output_channels, -1, -1).clone()

    def on_picture(self, image: Image, draws: Draws) -> Image:
        return image.convert("L").convert(MODES[self.num_output_channels])


@dataclass(eq=False)
class RandomGrayscale(Transform):
    is_random = needs_floats = True

    p: float = 0.1

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        return for_some(draws.chance(self.p), _grey(images), images)


@dataclass(eq=False)
class ColorJitter(Transform):
    """Multiplies brightness, contrast and saturation by random factors, and then shifts the hue.

    Each argument is a range, or one number for either side of no change. A hue of 0.5 is half a turn.
    """

    is_random = needs_floats = True

    brightness: float | Sequence[float] = 0
    contrast: float | Sequence[float] = 0
    saturation: float | Sequence[float] = 0
    hue: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        names = ("brightness", "contrast", "saturation")
        self._factors = [span(name, getattr(self, name), centre=1, least=0) for name in names]
        self._shifts = span("hue", self.hue)
        if max(map(abs, self._shifts)) > 0.5:
            raise ValueError(f"hue must lie in [-0.5, 0.5], but got {self.hue}")

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        def draw(ends: tuple[float, float]) -> Tensor:
            return _core.unsqueeze(draws.uniform(*ends), 1).to(images.dtype)

        at_zero: tuple[Callable[[Tensor], Tensor], ...] = (
            _core.zeros_like,
            lambda x: _grey(x).mean((1, 2, 3), keepdim=True),
            _grey,
        )
        for neutral, factors in zip(at_zero, self._factors, strict=True):
            if factors != (1, 1):
                images = _core.lerp(neutral(images), images, draw(factors)).clamp(0, 1)
        if any(self._shifts) and images.shape[1] != 1:
            images = _shift_hue(images, draw(self._shifts))
        return images


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = _planes(images)
    return red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]


def _shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = _planes(images)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    others = _core.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sextant = _core.where(value == red, green - blue, others) / chroma.clamp(min=1e-12) + 6 * turns
    phase = (per_channel((5, 3, 1), images) + sextant) % 6
    return value - chroma * phase.minimum(4 - phase).clamp(0, 1)


def _planes(images: Tensor) -> tuple[Tensor, ...]:
    if images.shape[1] != 3:
        raise ValueError(f"colour transforms need 1 or 3 channels, but the images have shape {images.shape}")
    return images.split(1, 1)
