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

from fuselet import _core
from fuselet.data.dataset import ImageDataset

if TYPE_CHECKING:
    from gzip import GzipFile

    from numpy.typing import NDArray

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_SPLIT_PREFIXES = {"train": "train", "test": "t10k|test"}
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_DEFLATE_RATIO = 1032
_CHUNK_BYTES = 1 << 20


def load(path: str | os.PathLike[str], split: str = "train") -> ImageDataset:
    """Reads the "train" or "test" split from a folder of IDX files that are named as MNIST's are."""
    if split not in _SPLIT_PREFIXES:
        raise ValueError(f"split must be 'train' or 'test', but got {split!r}")
    folder = Path(path).expanduser()
    images_file, labels_file = _find(folder, split, "images"), _find(folder, split, "labels")
    images, labels = read_idx(images_file), read_idx(labels_file)
    if images.ndim != 3 or images.dtype != "uint8":
        raise ValueError(f"{images_file} must hold bytes (N, H, W), but holds {images.dtype} {images.shape}")
    if labels.shape != images.shape[:1] or labels.dtype.kind == "f":
        raise ValueError(
            f"{labels_file} must hold {len(images)} integers, but holds {labels.dtype} {labels.shape}"
        )
    return ImageDataset(_core.from_numpy(images[:, None]), _core.from_numpy(labels.astype("int64")))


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
                return _read_array(unzipped, size * _MAX_DEFLATE_RATIO)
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


def _find(folder: Path, split: str, content: str) -> Path:
    pattern = re.compile(rf"(?!\.)(.*[-_])?({_SPLIT_PREFIXES[split]})-{content}[-.]idx\d-ubyte(\.gz)?", re.I)
    files = sorted(file for file in folder.iterdir() if pattern.fullmatch(file.name) and file.is_file())
    if not files:
        example = (
            f"{_SPLIT_PREFIXES[split].split('|')[0]}-{content}-idx{3 if content == 'images' else 1}-ubyte"
        )
        raise FileNotFoundError(f"{folder} has no {split} {content}: expected a file such as {example}.gz")
    # A file beside its own gzipped or renamed copy is one candidate.
    if len({file.name.lower().removesuffix(".gz").replace(".", "-") for file in files}) > 1:
        raise ValueError(f"{folder} has several files of {split} {content}: {[file.name for file in files]}")
    return files[0]
