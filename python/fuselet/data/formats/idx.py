"""The IDX format of MNIST and its relatives.

A file is two zero bytes, a type code, the number of axes, a 32-bit size for each, and the elements. All of it
is big-endian.
"""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from fuselet.data.formats import MAX_DEFLATE_RATIO, SPLIT_NAMES, Contents, in_order
from fuselet.data.labels import name_classes

if TYPE_CHECKING:
    from gzip import GzipFile

    from numpy.typing import NDArray

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = rf"(?i)(?!\.)(?:.*[-_])?({'|'.join(SPLIT_NAMES)})-(images|labels)[-.]idx\d-ubyte(?:\.gz)?"
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20


def find(path: Path) -> IdxFiles | None:
    """A folder of files that are named as MNIST's are."""
    found = (IdxFiles(folder) for folder in (path, path / "raw") if folder.is_dir())
    return next((files for files in found if files.splits), None)


class IdxFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[tuple[str, str], list[Path]] = {}
        for name in sorted(os.listdir(folder)):  # noqa: PTH208  A folder may hold a million images.
            if (match := re.fullmatch(_NAME, name)) and (folder / name).is_file():
                key = SPLIT_NAMES[match[1].lower()], match[2].lower()
                self.files.setdefault(key, []).append(folder / name)
        self.splits = in_order({split for split, _ in self.files})

    def read(self, split: str) -> Contents:
        import numpy as np

        images_file, labels_file = self._file(split, "images"), self._file(split, "labels")
        images, labels = read_idx(images_file), read_idx(labels_file)
        if images.ndim != 3 or images.dtype != "uint8":
            raise ValueError(
                f"{images_file} must hold bytes (N, H, W), but holds {images.dtype} {images.shape}"
            )
        if labels.shape != images.shape[:1] or labels.dtype.kind == "f":
            raise ValueError(
                f"{labels_file} must hold {len(images)} integers, but holds {labels.dtype} {labels.shape}"
            )
        others = [read_idx(self._file(*key)) for key in self.files if key[1] == "labels" and key[0] != split]
        classes = name_classes(np.concatenate([labels, *others], axis=None))
        return Contents(images[:, None], labels, classes, 255)

    def _file(self, split: str, kind: str) -> Path:
        if not (files := self.files.get((split, kind))):
            example = f"{split.replace('test', 't10k')}-{kind}-idx{3 if kind == 'images' else 1}-ubyte.gz"
            raise FileNotFoundError(f"{self.folder} has no {split} {kind}: expected a file such as {example}")
        # A file beside its own gzipped or renamed copy is one candidate.
        if len({file.name.lower().removesuffix(".gz").replace(".", "-") for file in files}) > 1:
            raise ValueError(f"{self.folder} has several files of {split} {kind}: {[f.name for f in files]}")
        return files[0]


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Reads one IDX file, gzipped or not, whatever its name."""
    import gzip
    import zlib

    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            if not file.peek().startswith(_GZIP_MAGIC):
                return _read_array(file, size)
            with gzip.open(file) as unzipped:
                return _read_array(unzipped, size * MAX_DEFLATE_RATIO)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a valid IDX file: {error}") from error


def _read_array(stream: IO[bytes] | GzipFile, most_bytes: int) -> NDArray[Any]:
    import numpy as np

    magic = _read_exactly(stream, 4)
    if magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise ValueError(f"it starts with {bytes(magic)!r}")
    dtype = np.dtype(_DTYPES[magic[2]])
    shape = tuple(np.frombuffer(_read_exactly(stream, 4 * magic[3]), ">u4").tolist())
    claimed = math.prod(shape) * dtype.itemsize
    if claimed > most_bytes:
        raise ValueError(
            f"its header claims shape {shape}, or {claimed} bytes, which is more than it can hold"
        )
    content = _read_exactly(stream, claimed)
    if stream.read(1):  # Reaching the end also makes gzip verify its checksum.
        raise ValueError(f"it goes on after the {claimed} bytes of shape {shape} that its header claims")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read_exactly(stream: IO[bytes] | GzipFile, count: int) -> bytearray:
    """Memory grows with what is really there, and not with what a header claims."""
    content = bytearray()
    while len(content) < count:
        if not (chunk := stream.read(min(count - len(content), _CHUNK_BYTES))):
            raise EOFError(f"it ends {count - len(content)} bytes early")
        content += chunk
    return content
