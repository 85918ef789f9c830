"""NumPy's files: one NPY or NPZ, or a folder of them. An array's name tells its role and its split."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from fuselet.data.formats import MAX_DEFLATE_RATIO, SPLIT_NAMES, Contents, in_order
from fuselet.data.labels import name_classes

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIXES = (".npy", ".npz")
_ROLES = {  # The first that matches a word of the name wins, so `label_names` and `data_y` come out right.
    "classes": {"classes", "names"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "inputs": {"x", "image", "images", "imgs", "data", "input", "inputs", "features"},
}
_UNNAMED = {"arr_0": "x", "arr_1": "y"}
_CHANNEL_COUNTS = (1, 3, 4)


def find(path: Path) -> NumpyFiles | None:
    if path.is_file():
        return NumpyFiles(path, [path]) if path.suffix.lower() in SUFFIXES else None
    names = [n for n in os.listdir(path) if n.lower().endswith(SUFFIXES) and n[0] != "."]  # noqa: PTH208
    return NumpyFiles(path, [path / name for name in sorted(names)]) if names else None


class NumpyFiles:
    def __init__(self, path: Path, files: list[Path]) -> None:
        self.path = path
        self.arrays: dict[tuple[str, str], dict[str, Callable[[], NDArray[Any]]]] = {}
        found = [(file, *entry) for file in files for entry in _entries(file)]
        for file, name, read in found:
            words = re.split(r"[^a-z0-9]+", _UNNAMED.get(name, name).lower())
            role = next((role for role, known in _ROLES.items() if known.intersection(words)), None)
            if len(found) == 1 or (role is None and all(word in SPLIT_NAMES for word in words)):
                role = "inputs"
            words += re.split(r"[^a-z0-9]+", file.stem.lower()) if len(files) > 1 else []
            split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")
            if role:
                self.arrays.setdefault((split if len(found) > 1 else "train", role), {})[name] = read
        self.splits = in_order({split for split, role in self.arrays if role == "inputs"})
        self.is_labelled = any(role == "labels" for _, role in self.arrays)
        if not self.splits:
            raise ValueError(
                f"cannot tell which of the arrays {[name for _, name, _ in found]} in {path} are the inputs: "
                "name them x and y, or x_train, y_train, x_test and y_test"
            )

    def read(self, split: str) -> Contents:
        import numpy as np

        inputs, labels = self.inputs(split), self._labels(split)
        if labels is not None and labels.shape[:1] != inputs.shape[:1]:
            raise ValueError(f"{self.path} has inputs {inputs.shape}, but labels {labels.shape}")
        inputs = channels_first(inputs)
        # Bytes are shades, unless they are all 0 or 1. The first split decides for the others.
        reference = inputs if split == self.splits[0] else self.inputs(self.splits[0])
        divisor = 255 if inputs.dtype == np.uint8 and not _is_binary(reference) else 1
        if labels is None or labels.dtype.kind == "f" or labels.ndim > 1:
            return Contents(inputs, labels, None, divisor)
        if (names := self._array("train", "classes")) is not None and labels.dtype.kind in "iu":
            if len(stray := labels[(labels < 0) | (labels >= names.size)]):
                raise ValueError(f"{self.path} has the label {stray[0]}, but names {names.size} classes")
            names = names.astype(str).ravel()
            return Contents(inputs, names[labels], names.tolist(), divisor)
        every = [found for other in self.splits if (found := self._labels(other)) is not None]
        return Contents(inputs, labels, name_classes(np.concatenate(every)), divisor)

    def inputs(self, split: str) -> NDArray[Any]:
        inputs = self._array(split, "inputs")
        if inputs is None or inputs.ndim == 0 or inputs.dtype.kind not in "biuf":
            raise ValueError(f"the inputs in {self.path} must be rows of numbers, but are {inputs!r:.80}")
        return inputs

    def _labels(self, split: str) -> NDArray[Any] | None:
        labels = self._array(split, "labels")
        if labels is not None and labels.dtype.kind != "f" and labels.shape[1:] == (1,):
            return labels[:, 0]
        return labels

    def _array(self, split: str, role: str) -> NDArray[Any] | None:
        candidates = self.arrays.get((split, role), {})
        if len(candidates) > 1:
            raise ValueError(f"{self.path} has several arrays of {split} {role}: {list(candidates)}")
        return next((read() for read in candidates.values()), None)


def channels_first(inputs: NDArray[Any]) -> NDArray[Any]:
    """Views arrays that look like images (N, H, W) or (N, H, W, C) as (N, C, H, W)."""
    if inputs.ndim == 3 and (inputs.dtype.itemsize == 1 or inputs.shape[1] == inputs.shape[2]):
        return inputs[:, None]
    if inputs.ndim == 4 and inputs.shape[3] in _CHANNEL_COUNTS and inputs.shape[1] not in _CHANNEL_COUNTS:
        return inputs.transpose(0, 3, 1, 2)
    return inputs


def _is_binary(array: Any) -> bool:
    return all(array[start : start + 64].max(initial=0) <= 1 for start in range(0, len(array), 64))


def _entries(file: Path) -> list[tuple[str, Callable[[], NDArray[Any]]]]:
    import zipfile

    if file.suffix.lower() == ".npy":
        return [(file.stem, functools.partial(_map_file, file))]
    with _naming(file), zipfile.ZipFile(file) as archive:
        for member in archive.infolist():  # Each name stands twice, and opening compares the two.
            archive.open(member).close()
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return [(name.removesuffix(".npy"), functools.partial(_read_member, file, name)) for name in members]


def _map_file(path: Path) -> NDArray[Any]:
    import numpy as np

    with _naming(path), path.open("rb") as file:
        size = _check_header(file, path.stat().st_size)
        array: NDArray[Any] = np.load(path, mmap_mode="r" if size else None, allow_pickle=False)
    return array


def _read_member(path: Path, name: str) -> NDArray[Any]:
    import zipfile

    import numpy as np

    with _naming(path), zipfile.ZipFile(path) as archive, archive.open(name) as file:
        member = archive.getinfo(name)
        ratio = 1 if member.compress_type == zipfile.ZIP_STORED else MAX_DEFLATE_RATIO
        _check_header(file, min(member.file_size, path.stat().st_size * ratio))
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # Reaching the end also verifies the checksum.
            raise ValueError(f"{name} goes on after the shape {array.shape} that its header claims")
        return array


def _check_header(file: IO[bytes], most_bytes: int) -> int:
    """The size of the array in bytes, which must fit in the file."""
    from numpy.lib import format

    read = format.read_array_header_1_0 if format.read_magic(file) == (1, 0) else format.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which Fuselet does not read")
    if min(shape, default=0) < 0:
        raise ValueError(f"its header claims shape {shape}")
    if (claimed := math.prod(shape) * dtype.itemsize) > most_bytes - file.tell():
        raise ValueError(f"its header claims shape {shape}, or {claimed} bytes, which is more than it holds")
    return claimed


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    import tokenize
    import zipfile
    import zlib

    # NumPy's header is a Python literal, and a damaged archive makes zipfile seek to impossible places.
    of_headers = (ValueError, TypeError, SyntaxError, tokenize.TokenError)
    of_archives = (EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except of_headers + of_archives as error:
        raise ValueError(f"{path} is not a valid NumPy file: {error}") from error
