"""Changes how an image is stored or scaled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL.Image import Image

from fuselet import _core
from fuselet._arrays import dtype_name
from fuselet._core import Tensor
from fuselet.data.grid import as_picture
from fuselet.data.transforms.base import Draws, Fill, Transform, from_picture, per_channel


@dataclass(eq=False)
class PILToTensor(Transform):
    """A tensor (C, H, W) of a Pillow image or an array (H, W, C). A tensor passes through."""

    def forward(self, image: Any) -> Any:
        if not isinstance(image, Tensor | Image | np.ndarray):
            raise TypeError(
                f"{type(self).__name__} takes a Pillow image or an array, got {type(image).__name__}"
            )
        return image if isinstance(image, Tensor) else from_picture(image)


@dataclass(eq=False)
class ToTensor(PILToTensor):
    """Also turns bytes into floats in [0, 1]."""

    def forward(self, image: Any) -> Any:
        image = super().forward(image)
        if image.dtype == _core.bool:
            return image.float()
        return image / 255 if image.dtype == _core.uint8 else image


@dataclass(eq=False)
class ToImage(PILToTensor):
    """The result is a plain tensor."""


@dataclass(eq=False)
class ToDtype(Transform):
    """With `scale`, bytes from 0 to 255 and floats from 0 to 1 become each other."""

    dtype: _core.dtype | str
    scale: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # A description of the preprocessing is JSON, so it needs the type's name.
        self.dtype = self.dtype if isinstance(self.dtype, str) else dtype_name(self.dtype)
        if not isinstance(getattr(_core, self.dtype, None), _core.dtype):
            raise ValueError(f"{type(self).__name__} needs a dtype, but got {self.dtype!r}")

    def forward(self, image: Any) -> Any:
        if not isinstance(image, Tensor):
            raise TypeError(f"{type(self).__name__} takes a tensor: put ToImage() before it")
        dtype = getattr(_core, str(self.dtype))
        if not self.scale or dtype == image.dtype or (dtype.is_floating_point and image.is_floating_point()):
            return image.to(dtype)
        if image.dtype == _core.uint8 and dtype.is_floating_point:
            return image.to(dtype) / 255
        if image.is_floating_point() and dtype == _core.uint8:
            return (image.float() * 255.999).byte()  # Each byte takes an equal share of [0, 1].
        raise TypeError(f"only bytes and floats can be scaled, but not {image.dtype!r} to {dtype!r}")


@dataclass(eq=False)
class ConvertImageDtype(ToDtype):
    scale: bool = True


@dataclass(eq=False)
class ToPILImage(Transform):
    takes_batches = False

    def forward(self, image: Any) -> Any:
        image = PILToTensor()(image)
        return as_picture(image[None] if image.ndim == 2 else image)


@dataclass(eq=False)
class Normalize(Transform):
    """(x - mean) / std, with one value for all channels or one for each."""

    mean: Fill
    std: Fill
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mean, self.std = (np.asarray(values, float).ravel().tolist() for values in (self.mean, self.std))
        if not (np.isfinite(self.mean).all() and np.isfinite(self.std).all() and np.all(self.std)):
            raise ValueError(f"mean and std must be finite and std not 0, but got {self.mean} and {self.std}")

    def forward(self, image: Any) -> Any:
        if not isinstance(image, Tensor) or not image.is_floating_point():
            raise TypeError("Normalize takes a tensor of floats: put ToTensor() before it")
        result = super().forward(image)
        return image.copy_(result) if self.inplace else result

    def on_batch(self, images: Tensor, draws: Draws) -> Tensor:
        return (images - per_channel(self.mean, images)) / per_channel(self.std, images)
