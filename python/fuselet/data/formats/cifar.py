"""The binary version of CIFAR-10 and CIFAR-100, unpacked or in its archive.

A record is a label byte (a coarse and a fine one in CIFAR-100), then red, green and blue planes of 32 x 32.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from fuselet.data.formats import Contents, in_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PIXELS = 3 * 32 * 32
_RECORDS = {"train": r"data_batch_\d+\.bin|train\.bin", "test": r"test_batch\.bin|test\.bin"}
_NAMES = r"batches\.meta\.txt|fine_label_names\.txt"
_FOLDERS = ("", "cifar-10-batches-bin", "cifar-100-binary")
_ARCHIVES = ("cifar-10-binary.tar.gz", "cifar-100-binary.tar.gz")


def find(path: Path) -> CifarFiles | None:
    if path.is_file():
        return CifarFiles(path, ["train", "test"]) if re.search(r"(?i)cifar.*\.t(ar|gz)", path.name) else None
    for folder in (path / name for name in _FOLDERS if (path / name).is_dir()):
        names = [name for name in os.listdir(folder) if name.endswith(".bin")]  # noqa: PTH208
        if splits := [s for s in _RECORDS if any(re.fullmatch(_RECORDS[s], name) for name in names)]:
            return CifarFiles(folder, in_order(splits))
    return next((find(path / name) for name in _ARCHIVES if (path / name).is_file()), None)


class CifarFiles:
    def __init__(self, path: Path, splits: list[str]) -> None:
        self.path, self.splits = path, splits

    def read(self, split: str) -> Contents:
        import numpy as np

        files = dict(self._files(f"{_RECORDS[split]}|{_NAMES}"))
        names_file = next((name for name in files if re.fullmatch(_NAMES, name)), "")
        text = files.pop(names_file, b"").decode("utf-8-sig", "replace")
        if not files:
            raise ValueError(
                f"{self.path} has no {split} records of CIFAR's binary version. "
                "Its Python version is made of pickles, which Fuselet does not read."
            )
        label_bytes, count = (2, 100) if f"{split}.bin" in files else (1, 10)
        classes = text.split() if names_file else [str(label) for label in range(count)]
        if len(set(classes)) != count or len(classes) != count or not "".join(classes).isprintable():
            raise ValueError(f"{self.path / names_file} must list {count} names in UTF-8: {classes[:12]}")
        records = [self._records(name, files[name], label_bytes, count) for name in sorted(files)]
        images = np.concatenate([part[:, label_bytes:] for part in records]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([part[:, label_bytes - 1] for part in records])
        return Contents(images, np.array(classes)[labels], classes, 255)

    def _records(self, name: str, content: bytes, label_bytes: int, classes: int) -> NDArray[Any]:
        import numpy as np

        size = label_bytes + _PIXELS
        if not content or len(content) % size:
            raise ValueError(f"{self.path / name} has {len(content)} bytes, not whole records of {size}")
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        if (label := records[:, label_bytes - 1].max()) >= classes:
            raise ValueError(f"{self.path / name} has the label {label}, but there are {classes} classes")
        return records

    def _files(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        """An archive is read where it is, so nothing in it can name a place to write."""
        import tarfile
        import zlib

        if self.path.is_dir():
            yield from (
                (f.name, f.read_bytes()) for f in self.path.iterdir() if re.fullmatch(pattern, f.name)
            )
            return
        try:
            with tarfile.open(self.path) as archive:
                for member in archive:
                    name = PurePosixPath(member.name).name
                    if (
                        member.isfile()
                        and re.fullmatch(pattern, name)
                        and (file := archive.extractfile(member))
                    ):
                        yield name, b"".join(iter(lambda: file.read(1 << 24), b""))
                # Reaching the end makes gzip verify its checksum. To tarfile, a damaged header is an end too.
                rest = [any(part) for part in iter(lambda: archive.fileobj.read(1 << 16), b"")]
                if not rest or any(rest):
                    raise tarfile.ReadError("its list of files breaks off")
        except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{self.path} is not a valid archive: {error}") from error
