"""The layouts on disk that `load` reads. Each module has `find(path)`, which gives a `Source` or None."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}
MAX_DEFLATE_RATIO = 1032


class Contents(NamedTuple):
    inputs: Any  # An array, which may be mapped from a file, or `ImageFiles`.
    labels: NDArray[Any] | None = None  # Names, numbers that stand for names, or floats to regress on.
    classes: list[str] | None = None
    divisor: int = 1


class Source(Protocol):
    splits: list[str]

    def read(self, split: str) -> Contents: ...


def in_order(splits: Any) -> list[str]:
    return [split for split in ("train", "val", "test") if split in splits]
