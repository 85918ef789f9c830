"""Reads a data set from disk, whatever its layout."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._counts import height_and_width, positive
from fuselet.data.downloads import CATALOGUE, catalogue_name, download
from fuselet.data.formats import SPLIT_NAMES, Source, cifar, folders, idx, npy
from fuselet.data.images import MODES, Pictures
from fuselet.data.labels import encode
from fuselet.data.stored import ArrayDataset, BatchTransform, ImageDataset, StreamedDataset
from fuselet.data.workers import Workers, in_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SHARE_OF_MEMORY = 1 / 4  # A set is there twice while it loads.
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_IMAGES_PER_TASK = 64
_LEAST_BYTES_FOR_THREADS = 8192  # Smaller files are decoded faster than threads can pass the GIL around.


def load(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    size: int | Sequence[int] | None = None,
    max_size: int | None = None,
    channels: int | None = None,
    classes: Sequence[str] | None = None,
    transform: BatchTransform | None = None,
    stream: bool | None = None,
) -> ArrayDataset | StreamedDataset:
    """Reads the "train", "val" or "test" split of a folder, a file, or a well-known set by its name.

    Images come out as float32 (C, H, W) in [0, 1], fitted to `size` and to 1 or 3 `channels`. Without `size`,
    image files keep their usual one, or shrink until no side is over `max_size`. `classes` fixes which name
    has which label. `transform` is applied to each batch. `stream` leaves the inputs on disk, and by default
    does so if they would take more than a quarter of the memory.
    """
    import numpy as np

    if split not in SPLIT_NAMES:
        raise ValueError(f"split must be 'train', 'val' or 'test', but got {split!r}")
    source, known_classes = _open(path)
    if SPLIT_NAMES[split] not in source.splits:
        raise FileNotFoundError(f"{path} has no {split} split, but only {source.splits}")
    inputs, labels, found, divisor = source.read(SPLIT_NAMES[split])
    if labels is not None and found is not None:
        labels, found = encode(labels, found)
        found = known_classes or found
        if classes is not None:
            labels, found = encode(np.array(found)[labels], classes)
    if size is None and isinstance(inputs, folders.ImageFiles):
        size = inputs.usual_size(None if max_size is None else positive("max_size", max_size))
    dataset = hold(_fitted(inputs, size, channels, divisor), labels, divisor, stream)
    dataset.classes, dataset.transform = found, transform
    return dataset


def splits(path: str | os.PathLike[str]) -> list[str]:
    """Which of "train", "val" and "test" `load` finds. Data that is not divided counts as "train"."""
    return _open(path)[0].splits


def hold(
    inputs: Any, labels: NDArray[Any] | None, divisor: float, stream: bool | None = None
) -> ArrayDataset | StreamedDataset:
    """A data set of an array or `Pictures`, in memory if it fits."""
    import numpy as np

    targets = [] if labels is None else [labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64)]
    is_bytes = isinstance(inputs, Pictures) or (inputs.dtype.kind in "bu" and inputs.dtype.itemsize == 1)
    if stream is None:
        stream = math.prod(inputs.shape) * (1 if is_bytes else 4) > _memory_bytes() * _SHARE_OF_MEMORY
    dataset: ArrayDataset | StreamedDataset
    if stream:
        dataset = StreamedDataset(inputs if is_bytes else _Floats(inputs), *targets)
    else:
        array = _decode_all(inputs) if isinstance(inputs, Pictures) else inputs
        tensor = _core.from_numpy(np.ascontiguousarray(array, None if is_bytes else np.float32))
        kind = ImageDataset if is_bytes and divisor == 255 and tensor.ndim == 4 else ArrayDataset
        dataset = kind(tensor, *map(_core.from_numpy, targets))
    dataset.divisor = divisor
    if isinstance(inputs, Pictures) and isinstance(inputs.items, list):
        dataset.files = inputs.items
    return dataset


class _Floats:
    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape = array, array.shape

    def __getitem__(self, indices: NDArray[Any]) -> Any:
        return self.array[indices].astype("float32", copy=False)


def _open(location: str | os.PathLike[str]) -> tuple[Source, list[str] | None]:
    """The files at a location, and the names of their classes if only the catalogue has them."""
    path, classes = Path(location).expanduser(), None
    if not path.exists():
        if not isinstance(location, str) or (name := catalogue_name(location)) is None:
            raise FileNotFoundError(f"{location} does not exist, and is none of the names {list(CATALOGUE)}")
        path, classes = download(name), CATALOGUE[name].classes
    for find in (idx.find, cifar.find, npy.find if path.is_file() else _find_arrays_or_images):
        if source := find(path):
            return source, classes
    raise ValueError(f"{path} holds no IDX, NPY, NPZ, image or binary CIFAR files")


def _find_arrays_or_images(folder: Path) -> Source | None:
    """A stray array beside the images, or a stray picture beside the arrays, does not decide."""
    images = folders.find(folder)
    try:
        arrays = npy.find(folder)
    except ValueError:
        if images is None:
            raise
        return images
    return arrays if images is None or (arrays and arrays.is_labelled) else images


def _fitted(inputs: Any, size: int | Sequence[int] | None, channels: int | None, divisor: int) -> Any:
    if channels not in (None, *MODES):
        raise ValueError(f"channels must be 1 or 3, but got {channels!r}")
    sides = None if size is None else height_and_width(size)
    if isinstance(inputs, folders.ImageFiles):
        return Pictures(inputs.files, (channels or inputs.usual_channels(), *(sides or ())))
    if size is None and channels is None:
        return inputs
    shape = (*([channels] if channels else inputs.shape[1:2]), *(sides or inputs.shape[2:]))
    if shape == inputs.shape[1:]:
        return inputs
    if inputs.ndim != 4 or divisor != 255 or shape[0] not in MODES:
        raise ValueError(
            f"only images of bytes can be given a size or channels, not {inputs.dtype} {inputs.shape}"
        )
    return Pictures(inputs, shape)


def _decode_all(pictures: Pictures) -> NDArray[Any]:
    import numpy as np
    from tqdm import tqdm

    count, first = pictures.shape[0], next(iter(pictures.items), None)
    tasks = np.split(np.arange(count), range(_IMAGES_PER_TASK, count, _IMAGES_PER_TASK))
    threaded = isinstance(first, str) and Path(first).stat().st_size >= _LEAST_BYTES_FOR_THREADS
    parts = (
        in_threads(pictures.__getitem__, tasks, Workers()) if threaded else map(pictures.__getitem__, tasks)
    )
    pixels = np.empty(pictures.shape, np.uint8)
    with tqdm(desc="decoding", total=count, unit="image", delay=2, leave=False, disable=None) as progress:
        for indices, part in zip(tasks, parts, strict=True):
            pixels[indices] = part
            progress.update(len(indices))
    return pixels


def _memory_bytes() -> int:
    """That of the machine, or of the container if it has a limit."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.is_file() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical
