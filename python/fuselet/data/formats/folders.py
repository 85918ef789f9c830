"""Folders of images: ROOT/SPLIT/CLASS/image, where the split and the class may each be left out."""

from __future__ import annotations

import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fuselet.data.formats import SPLIT_NAMES, Contents, in_order
from fuselet.data.images import is_image, peek

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_MARK_OF_A_RUN = "last.safetensors"  # The pictures that a trainer has drawn are not data.
_FILES_THAT_SET_THE_SIZE = 64
_LARGEST_CHOSEN_SIDE = 224


def find(path: Path) -> ImageFolders | None:
    if not path.is_dir() or not _has_images(path):
        return None
    if folders := _split_folders(path):
        return ImageFolders(folders, folders)
    # One split that is named directly still takes its classes and shape from the whole set.
    return ImageFolders({"train": path}, related_splits(path))


class ImageFiles(NamedTuple):
    files: list[str]
    reference: list[str]  # Those of the first split, which set the shape for all.

    def usual_channels(self) -> int:
        return 1 if all(peek(file, size=False).grey for file in self.reference) else 3

    def usual_size(self, longest: int | None) -> tuple[int, int]:
        """The size of most images, or else a square that suits them, shrunk to sides of at most `longest`."""
        step = -(-len(self.reference) // _FILES_THAT_SET_THE_SIZE)
        sizes = [peek(file).size for file in self.reference[::step]]
        (height, width), count = Counter(sizes).most_common(1)[0]
        if 2 * count <= len(sizes):
            height = width = min(sorted(min(size) for size in sizes)[len(sizes) // 2], _LARGEST_CHOSEN_SIDE)
        scale = min(1, longest / max(height, width, 1)) if longest else 1
        return max(1, round(height * scale)), max(1, round(width * scale))


class ImageFolders:
    def __init__(self, folders: dict[str, Path], related: dict[str, Path]) -> None:
        self.folders, self.related, self.splits = folders, related, in_order(folders)

    def read(self, split: str) -> Contents:
        import numpy as np

        files, names = list_images(self.folders[split])
        reference = self.related[in_order(self.related)[0]]
        usual = files if reference.samefile(self.folders[split]) else list_images(reference)[0]
        pictures = ImageFiles(files, usual)
        if names is None:
            return Contents(pictures, divisor=255)
        return Contents(pictures, np.array(names), classes_in(self.related), 255)


def list_images(folder: Path) -> tuple[list[str], list[str] | None]:
    """The image files, and the class of each if they lie in class folders."""
    loose = sorted(entry.path for entry in _visible(folder) if is_image(entry.name) and not entry.is_dir())
    found = [(file, name) for name, inner in class_folders(folder).items() for file in walk(inner)]
    if loose and found:
        left_out = f"{len(found)} in folders" if len(loose) > len(found) else f"{len(loose)} outside them"
        warnings.warn(
            f"{folder} has images in and outside class folders: leaving out {left_out}", stacklevel=2
        )
    if len(loose) > len(found):
        return loose, None
    return [file for file, _ in found], [name for _, name in found]


def class_folders(folder: Path, accept: Callable[[str], bool] = is_image) -> dict[str, Path]:
    """Names are normalised, since macOS and Linux spell an accented letter differently."""
    inner = [entry for entry in _visible(folder) if entry.is_dir() and _has_images(entry.path, accept)]
    found = {unicodedata.normalize("NFC", entry.name): Path(entry.path) for entry in inner}
    if len(found) < len(inner):
        raise ValueError(f"{folder} has two class folders whose names differ only in how accents are encoded")
    return dict(sorted(found.items()))


def classes_in(splits: dict[str, Path], accept: Callable[[str], bool] = is_image) -> list[str]:
    """The classes of all splits, so that one that a split lacks does not shift the others."""
    return sorted({name for folder in splits.values() for name in class_folders(folder, accept)})


def related_splits(folder: Path) -> dict[str, Path]:
    """The splits that a folder is one of, or else the folder alone."""
    whole = folder.absolute()
    siblings = _split_folders(whole.parent) if whole.name.lower() in SPLIT_NAMES else {}
    return siblings if whole in siblings.values() else {"train": folder}


def walk(folder: str | Path, accept: Callable[[str], bool] = is_image) -> list[str]:
    """The accepted files at any depth, in sorted order."""
    return sorted(_files(folder, accept))


def _has_images(folder: str | Path, accept: Callable[[str], bool] = is_image) -> bool:
    return any(_files(folder, accept))


def _files(folder: str | Path, accept: Callable[[str], bool], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Links are followed, but not in circles."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in _visible(folder):
            if entry.is_dir():
                yield from _files(entry.path, accept, (*above, real))
            elif accept(entry.path):
                yield entry.path


def _visible(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            is_run = entry.is_dir() and Path(entry, _MARK_OF_A_RUN).exists()
            if not (is_run or entry.name[0] == "." or entry.name in _SYSTEM_FOLDERS):
                yield entry


def _split_folders(root: Path) -> dict[str, Path]:
    inner = [entry for entry in _visible(root) if entry.is_dir()]
    named = [Path(e.path) for e in inner if e.name.lower() in SPLIT_NAMES and _has_images(e.path)]
    splits = {SPLIT_NAMES[folder.name.lower()]: folder for folder in named}
    if len(splits) < len(named):
        raise ValueError(f"{root} has several folders for one split: {[folder.name for folder in named]}")
    # Beside "bus" and "car", a "train" that holds images directly is a class.
    if len(named) == 1 and not class_folders(named[0]) and len(class_folders(root)) > 1:
        return {}
    return splits
