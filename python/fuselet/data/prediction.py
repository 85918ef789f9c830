"""Describes in JSON how a data set prepares its inputs, and prepares new files in the same way."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fuselet import _core
from fuselet.data.arrays import as_dataset
from fuselet.data.dataset import Subset, TensorDataset, classes_of, columns_of, origin_of
from fuselet.data.formats import folders, npy
from fuselet.data.images import MODES, Pictures
from fuselet.data.loader import DataLoader
from fuselet.data.loading import hold
from fuselet.data.stored import ArrayDataset, BatchTransform, StreamedDataset

_PathLike = str | os.PathLike[str]

_ROWS_THAT_SHOW_THE_SCALE = 256
_BRIGHTEST_FLOAT = 2  # Resampling overshoots 1 a little.


def preprocessing(dataset: Any, transform: BatchTransform | None = None) -> dict[str, Any] | None:
    """How a file becomes an input like those of `dataset` after `transform`, with nothing left to chance.

    It is None if the data set or a transform is the user's own code. The keys are `shape` (of a stored
    sample, with None for a side of any size), `divisor` (None if the transforms take bytes), `white` (a white
    pixel's value after that, or None if the inputs are not known to be images), `transforms`, `classes`,
    and for a DataFrame `columns`.
    """
    import dataclasses
    import json

    from fuselet.data.datasets import VisionDataset
    from fuselet.data.transforms import base

    origin = origin_of(dataset)
    steps = [*base.stages(getattr(origin, "transform", None)), *base.stages(transform)]
    if not hasattr(origin.__getitem__, "takes_batches") or not all(map(base.takes_batches, steps)):
        return None
    if isinstance(origin, VisionDataset):
        if not origin._makes_batches:
            return None
        sides = origin.data.shape[1:3] if hasattr(origin, "data") else (None, None)
        layout: dict[str, Any] = {"shape": [origin.channels, *sides], "divisor": None, "white": 255}
    else:
        divisor = getattr(origin, "divisor", 1)
        layout = {"shape": origin.sample_shape, "divisor": divisor, "white": _white(origin, divisor)}
        layout |= {"columns": columns} if (columns := columns_of(origin)) else {}
    described = [
        {"name": type(fixed).__name__, **{f.name: getattr(fixed, f.name) for f in dataclasses.fields(fixed)}}
        for step in steps
        for fixed in step.for_prediction()
    ]
    description = {**layout, "transforms": described, "classes": classes_of(dataset)}
    plain: dict[str, Any] = json.loads(json.dumps(description, default=lambda value: value.tolist()))
    return plain


def checked_preprocessing(description: Any) -> dict[str, Any]:
    """What `preprocessing` gave, after a stay in a file."""
    match description:
        case {
            "shape": [*shape],
            "divisor": None | int() | float() as divisor,
            "white": None | int() | float() as white,
            "transforms": list(),
            "classes": None | list(),
        } if all(isinstance(side, int | None) for side in shape):
            if all(scale is None or 0 < scale < math.inf for scale in (divisor, white)):
                _chain(description)
                return dict(description)
    raise ValueError(f"the preprocessing lacks a setting, or has an impossible one: {description!r:.300}")


def load_like(paths: _PathLike | Iterable[_PathLike], description: dict[str, Any]) -> Any:
    """An unlabelled data set of image files, folders of them, or NPY and NPZ files, prepared as described.

    Its `files` name the samples in order.
    """
    from fuselet.data.datasets import PictureFiles
    from fuselet.data.transforms import Compose

    files, shape = _expand([paths] if isinstance(paths, str | os.PathLike) else paths), description["shape"]
    if arrays := [file for file in files if file.lower().endswith(npy.SUFFIXES)]:
        if len(arrays) < len(files):
            raise ValueError("give either images or NumPy files, but not both at once")
        inputs, files = _rows(arrays, shape)
        dataset = hold(inputs, None, 1)
    elif description["white"] is None:
        raise ValueError(f"the inputs were arrays of shape {tuple(shape)}, not images: give NPY or NPZ files")
    elif None in shape:
        return PictureFiles(files, Compose(_chain(description)), shape[0])
    else:
        dataset = hold(Pictures(files, shape), None, 255)
    dataset.files = files
    return prepare_like(dataset, description)


def prepare_like(data: Any, description: dict[str, Any], dtype: _core.dtype = _core.float32) -> Any:
    """Gives arrays, or a data set or loader of them, the scale and the transforms that are described.

    A data set that has a transform, or that is the user's own code, counts as prepared already.
    """
    from fuselet.data.transforms import Compose

    if isinstance(data, DataLoader | Subset):
        outer = copy.copy(data)
        outer.dataset = prepare_like(data.dataset, description, dtype)
        return outer
    dataset = as_dataset(
        data, classes=description["classes"], columns=description.get("columns"), dtype=dtype
    )
    if type(dataset) is TensorDataset and description["transforms"]:
        dataset = ArrayDataset(*dataset.tensors)
    if not isinstance(dataset, ArrayDataset | StreamedDataset) or dataset.transform is not None:
        return dataset
    chain, divisor = _chain(description), _divisor(dataset, description)
    if divisor is None:  # The transforms start from bytes, as torchvision's do.
        chain, divisor = [_core.Tensor.byte, *chain], 1
    prepared = dataset.with_transform(Compose(chain) if chain else None)
    prepared.divisor = divisor
    return prepared


def _white(dataset: TensorDataset | StreamedDataset, divisor: float) -> float | None:
    if len(dataset.sample_shape) != 3 or dataset.sample_shape[0] not in MODES:
        return None
    if divisor != 1:
        return 255 / divisor
    if not len(dataset):
        return None
    values = _stored_inputs(dataset)
    low, high = values.min().item(), values.max().item()
    if low >= 0 and high <= 1:
        return 1
    return 255 if values.dtype == _core.uint8 else None


def _stored_inputs(dataset: TensorDataset | StreamedDataset) -> _core.Tensor:
    """All of them, or the first few of a streamed set."""
    if isinstance(dataset, TensorDataset):
        return dataset.tensors[0]
    first = _core.arange(min(len(dataset), _ROWS_THAT_SHOW_THE_SCALE)).numpy()
    return _core.from_numpy(dataset._read(first, 0)[0])


def _divisor(dataset: ArrayDataset | StreamedDataset, description: dict[str, Any]) -> float | None:
    """What brings a set's stored values to the scale that the training data had."""
    divisor: float | None = description["divisor"]
    white = description["white"]
    if dataset.divisor == 255:  # They are known to be shades.
        return 255 / white if divisor and white else divisor
    values = _stored_inputs(dataset)
    peak = float(values.max()) if values.numel() else 0
    if not values.is_floating_point():
        return 255 if white == 1 and peak > 1 else divisor
    if divisor != 1 and peak > _BRIGHTEST_FLOAT:
        raise ValueError(
            f"the training data was bytes, so give uint8 or floats in [0, 1], but these reach {peak:.4g}"
        )
    return 1


def _chain(description: dict[str, Any]) -> list[Any]:
    from fuselet.data import transforms

    steps = [dict(step) for step in description["transforms"]]
    if unknown := [step["name"] for step in steps if step["name"] not in transforms.__all__]:
        raise ValueError(f"the preprocessing has the unknown transforms {unknown}")
    return [getattr(transforms, step.pop("name"))(**step) for step in steps]


def _expand(paths: Iterable[_PathLike]) -> list[str]:
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if not (found := folders.walk(path) if path.is_dir() else [str(path)]):
            raise FileNotFoundError(f"{path} holds no images")
        files += found
    if not files:
        raise ValueError("no files were given")
    return files


def _rows(files: list[str], shape: Sequence[int | None]) -> tuple[Any, list[str]]:
    import numpy as np

    arrays, names = [], []
    for file in files:
        source = npy.NumpyFiles(Path(file), [Path(file)])
        stored = source.inputs(source.splits[-1])
        views = (stored, npy.channels_first(stored), stored[None], npy.channels_first(stored[None]))
        fitting = [view for view in views if view.ndim == len(shape) + 1]
        fitting = [v for v in fitting if all(s in (None, n) for s, n in zip(shape, v.shape[1:], strict=True))]
        if not fitting:
            raise ValueError(
                f"{file} has shape {stored.shape}, but each sample must have shape {tuple(shape)}"
            )
        arrays.append(fitting[0])
        names += [f"{file}[{row}]" for row in range(len(fitting[0]))]
    if len({array.dtype == "uint8" for array in arrays}) > 1:
        raise ValueError(f"some of {files} hold bytes and some do not, so their scales may differ")
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays), names
