"""torchvision's everyday data sets. A sample is a Pillow image after `transform`, and a label.

If `transform` is made of Fuselet's transforms alone, a loader never builds those samples. It takes whole
batches of bytes, and the transforms run on them inside the step.
"""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image as pillow
from PIL.Image import Image

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.collate import default_collate, move
from fuselet.data.dataset import takes_batches
from fuselet.data.downloads import CATALOGUE, download as fetch
from fuselet.data.formats import Contents, cifar, folders, idx
from fuselet.data.images import as_array, is_image, read_picture
from fuselet.data.labels import encode
from fuselet.data.stored import HostDataset
from fuselet.data.transforms import base
from fuselet.data.transforms.conversion import PILToTensor
from fuselet.data.transforms.sizing import Scaling

__all__ = ["CIFAR10", "MNIST", "FashionMNIST", "ImageFolder"]

_Function = Callable[[Any], Any]
_Read = tuple[Any, list[Any], NDArray[Any]]  # Images (H, W, C), the steps still to come, and the indices.


class VisionDataset(HostDataset):
    targets: Any = None
    classes: list[str] | None = None
    channels: int = 3

    def __init__(self, transform: _Function | None, target_transform: _Function | None) -> None:
        self.transform, self.target_transform = transform, target_transform

    @takes_batches
    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        index = operator.index(index)
        image = self._picture(index)
        image = image if self.transform is None else self.transform(image)
        return (image,) if self.targets is None else (image, self._target(index))

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes or ())}

    def _picture(self, index: int) -> Image:
        raise NotImplementedError

    def _label(self, index: int) -> Any:
        label = (self.targets.numpy() if isinstance(self.targets, Tensor) else self.targets)[index]
        return label.item() if isinstance(label, np.generic) else label

    def _target(self, index: int) -> Any:
        return (
            self._label(index) if self.target_transform is None else self.target_transform(self._label(index))
        )

    def _targets(self, indices: NDArray[Any]) -> Any:
        if self.target_transform is None and isinstance(self.targets, Tensor):
            return self.targets[_core.from_numpy(indices)]
        return default_collate([self._target(index) for index in indices.tolist()])

    @property
    def _makes_batches(self) -> bool:
        steps = base.stages(self.transform)
        return all(map(base.takes_batches, steps)) and any(isinstance(step, PILToTensor) for step in steps)

    def _assemble(self, read: _Read, device: _core.device | None) -> list[Tensor]:
        pixels, steps, indices = read
        finish = base.Compose(steps)
        if isinstance(pixels, np.ndarray):
            images = finish(move(_core.from_numpy(pixels), device).permute(0, 3, 1, 2))
        else:
            images = default_collate([finish(move(base.from_picture(image), device)) for image in pixels])
        return [images] if self.targets is None else [images, move(self._targets(indices), device)]


class _Packed(VisionDataset):
    """A well-known set, whose images are all in `data`."""

    _name: ClassVar[str]
    _reads_slowly = False
    data: Any

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: _Function | None = None,
        target_transform: _Function | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(transform, target_transform)
        self.root, self.train = Path(root).expanduser(), train
        try:
            contents = self._contents()
        except FileNotFoundError as error:
            if not download:
                raise FileNotFoundError(f"{error}. With download=True it is fetched.") from None
            fetch(self._name, self._folder)
            contents = self._contents()
        assert contents.labels is not None
        labels, classes = encode(contents.labels, contents.classes)
        self.classes = CATALOGUE[self._name].classes or classes
        self._keep(contents.inputs, labels)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def _folder(self) -> Path:
        return self.root

    def _contents(self) -> Contents:
        found = self._folder.is_dir() and (idx.find(self._folder) or cifar.find(self._folder))
        if not found:
            raise FileNotFoundError(f"{self._folder} does not hold {self._name}")
        return found.read("train" if self.train else "test")

    def _keep(self, images: NDArray[Any], labels: NDArray[Any]) -> None:
        raise NotImplementedError

    def _picture(self, index: int) -> Image:
        return pillow.fromarray(np.asarray(self.data)[index])

    def _read(self, indices: NDArray[Any], seed: int) -> _Read:
        pixels = np.asarray(self.data)[indices]
        return pixels.reshape(*pixels.shape[:3], -1), base.stages(self.transform), indices


class MNIST(_Packed):
    """The IDX files in ROOT/MNIST/raw. `data` is a tensor (N, 28, 28), and `targets` a tensor."""

    _name = "mnist"
    channels = 1

    @property
    def _folder(self) -> Path:
        return self.root / ("MNIST" if self._name == "mnist" else "FashionMNIST") / "raw"

    def _keep(self, images: NDArray[Any], labels: NDArray[Any]) -> None:
        self.data, self.targets = _core.from_numpy(images[:, 0]), _core.from_numpy(labels)


class FashionMNIST(MNIST):
    """The same for ROOT/FashionMNIST/raw."""

    _name = "fashion-mnist"


class CIFAR10(_Packed):
    """The binary version in ROOT. `data` is an array (N, 32, 32, 3), and `targets` a list."""

    _name = "cifar10"

    def _keep(self, images: NDArray[Any], labels: NDArray[Any]) -> None:
        self.data, self.targets = np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels.tolist()


class PictureFiles(VisionDataset):
    """Image files of any sizes, which threads decode and bring to one size."""

    def __init__(self, files: Sequence[str], transform: _Function | None, channels: int = 3) -> None:
        super().__init__(transform, None)
        self.files, self.channels = list(files), channels

    def __len__(self) -> int:
        return len(self.files)

    def _picture(self, index: int) -> Image:
        return read_picture(self.files[index], self.channels)

    def _read(self, indices: NDArray[Any], seed: int) -> _Read:
        steps, draws = base.stages(self.transform), base.HostDraws(seed)
        possible = list(itertools.takewhile(lambda step: step.takes_pictures, steps))
        # Pillow shrinks each image as soon as it is decoded, and then does only what the batch cannot.
        done = max((at + 1 for at, step in enumerate(possible) if isinstance(step, Scaling)), default=0)
        pictures = []
        for index in indices.tolist():
            pictures.append(self._picture(index))
            for step in possible[:done]:
                pictures[-1] = step.on_picture(pictures[-1], draws)
        while (mixed := len({picture.size for picture in pictures}) > 1) and done < len(possible):
            pictures, done = [possible[done].on_picture(picture, draws) for picture in pictures], done + 1
        pixels = [as_array(picture) for picture in pictures]
        return pixels if mixed else np.stack(pixels), steps[done:], indices


class ImageFolder(PictureFiles):
    """The images ROOT/CLASS/..., in RGB. If ROOT is one of several splits, the classes are those of all."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: _Function | None = None,
        target_transform: _Function | None = None,
        loader: Callable[[str], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        VisionDataset.__init__(self, transform, target_transform)
        self.root, self.loader, accept = Path(root).expanduser(), loader, is_valid_file or is_image
        if not (inner := folders.class_folders(self.root, accept)):
            raise FileNotFoundError(f"{root} has no class folders with images in them")
        self.classes = folders.classes_in(folders.related_splits(self.root), accept)
        labels = self.class_to_idx
        self.samples = [(file, labels[name]) for name in inner for file in folders.walk(inner[name], accept)]
        self.imgs, self.targets = self.samples, [label for _, label in self.samples]

    # As in torchvision, `samples` is what counts when a user changes it.
    def __len__(self) -> int:
        return len(self.samples)

    def _picture(self, index: int) -> Image:
        return (self.loader or read_picture)(self.samples[index][0])

    def _label(self, index: int) -> Any:
        return self.samples[index][1]

    @property
    def _makes_batches(self) -> bool:
        return self.loader is None and super()._makes_batches
