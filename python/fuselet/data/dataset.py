"""Collections of samples."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from fuselet import _core
from fuselet._core import Tensor

_Sample_co = TypeVar("_Sample_co", covariant=True)
_Method = TypeVar("_Method", bound=Callable[..., Any])


def takes_batches(getitem: _Method) -> _Method:
    """Marks a `__getitem__` that turns a tensor of indices into a whole batch, for `DataLoader` to use.

    The mark is on the method, so a subclass that overrides it is asked for one sample at a time again.
    """
    vars(getitem)["takes_batches"] = True
    return getitem


class Dataset(Generic[_Sample_co]):
    """A subclass defines `__getitem__` and `__len__`. Any other object that has both works as well."""

    def __getitem__(self, index: Any) -> _Sample_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__()")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(f"TensorDataset takes tensors, but got {[type(t).__name__ for t in tensors]}")
        if len({len(tensor) for tensor in tensors}) > 1:
            raise ValueError(
                f"the tensors must have one length, but have shapes {[t.shape for t in tensors]}"
            )
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    @takes_batches
    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    @property
    def _index_device(self) -> _core.device:
        """Where indices should be. Those on the CPU serve every device."""
        devices = {tensor.device for tensor in self.tensors}
        return devices.pop() if len(devices) == 1 else _core.device("cpu")

    def to(self, device: _core.device | str) -> Self:
        """The same samples on `device`, where a loader then assembles its batches without any transfer."""
        moved = copy.copy(self)
        TensorDataset.__init__(moved, *(tensor.to(device) for tensor in self.tensors))
        return moved


class ImageDataset(TensorDataset):
    """Images (N, C, H, W) with their labels (N). They are stored as bytes, and come out as floats in [0, 1].

    The conversion is a lazy op like any other, so it happens inside the step that uses the batch.
    """

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        super().__init__(images, labels)
        if images.ndim != 4 or images.dtype != _core.uint8:
            raise ValueError(f"images must be uint8 (N, C, H, W), but are {images.dtype!r} {images.shape}")

    @takes_batches
    def __getitem__(self, index: Any) -> tuple[Tensor, Tensor]:
        images, labels = self.tensors
        return images[index] / 255, labels[index]
