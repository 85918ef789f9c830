"""torchvision's transforms as functions, with nothing left to chance.

Each takes a tensor (..., C, H, W) or a Pillow image, and is a transform whose ranges have one value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import name_wrong_types
from fuselet.data.transforms import colour, conversion, corruption, geometry, sizing
from fuselet.data.transforms.base import Fill, InterpolationMode, Size, sides_of

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "gaussian_blur",
    "get_image_size",
    "hflip",
    "normalize",
    "pad",
    "pil_to_tensor",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "to_pil_image",
    "to_tensor",
    "vflip",
]

_BILINEAR = InterpolationMode.BILINEAR


def to_tensor(pic: Any) -> Any:
    return conversion.ToTensor()(pic)


def pil_to_tensor(pic: Any) -> Any:
    return conversion.PILToTensor()(pic)


def to_pil_image(pic: Any) -> Any:
    return conversion.ToPILImage()(pic)


def convert_image_dtype(image: Tensor, dtype: _core.dtype = _core.float32) -> Any:
    return conversion.ConvertImageDtype(dtype)(image)


def normalize(tensor: Tensor, mean: Fill, std: Fill, inplace: bool = False) -> Any:
    return conversion.Normalize(mean, std, inplace)(tensor)


def get_image_size(img: Any) -> list[int]:
    """The width, and then the height."""
    return list(sides_of(img)[::-1])


def resize(
    img: Any,
    size: Size,
    interpolation: InterpolationMode = _BILINEAR,
    max_size: int | None = None,
    antialias: bool = True,
) -> Any:
    return sizing.Resize(size, interpolation, max_size, antialias)(img)


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    return sizing.Pad(padding, fill, padding_mode)(img)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """What lies outside the image is zero."""
    whole_height, whole_width = sides_of(img)
    return pad(img, [-left, -top, left + width - whole_width, top + height - whole_height])


def center_crop(img: Any, output_size: Size) -> Any:
    return sizing.CenterCrop(output_size)(img)


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: InterpolationMode = _BILINEAR,
    antialias: bool = True,
) -> Any:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Any) -> Any:
    return geometry.RandomHorizontalFlip(1)(img)


def vflip(img: Any) -> Any:
    return geometry.RandomVerticalFlip(1)(img)


def rotate(
    img: Any,
    angle: float,
    interpolation: InterpolationMode = InterpolationMode.NEAREST,
    *,
    center: Sequence[float] | None = None,
    fill: Fill | None = None,
) -> Any:
    """Counter-clockwise, in degrees."""
    return geometry.RandomRotation((angle, angle), interpolation, center=center, fill=fill or 0)(img)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    return colour.Grayscale(num_output_channels)(img)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    return colour.ColorJitter(brightness=[brightness_factor] * 2)(img)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    return colour.ColorJitter(contrast=[contrast_factor] * 2)(img)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    return colour.ColorJitter(saturation=[saturation_factor] * 2)(img)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    return colour.ColorJitter(hue=[hue_factor] * 2)(img)


def gaussian_blur(img: Any, kernel_size: Size, sigma: float) -> Any:
    """One `sigma` serves both axes, and must be given."""
    return corruption.GaussianBlur(kernel_size, [sigma] * 2)(img)


name_wrong_types(globals())
