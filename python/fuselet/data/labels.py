"""Maps the names of classes to numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LARGEST_INDEX = 2**16


def encode(labels: NDArray[Any], classes: Sequence[str] | None) -> tuple[NDArray[Any], list[str]]:
    """The position of each label in `classes`, which by default are the sorted names that occur."""
    import numpy as np

    names, inverse = np.unique(labels.astype(str), return_inverse=True)
    classes = [str(name) for name in (names if classes is None else classes)]
    positions = {name: position for position, name in enumerate(classes)}
    if unknown := [name for name in names.tolist() if name not in positions]:
        raise ValueError(f"the labels {unknown[:10]} are not among the classes {classes[:30]}")
    return np.array([positions[name] for name in names.tolist()], np.int64)[inverse], classes


def name_classes(labels: NDArray[Any]) -> list[str]:
    """Small natural numbers keep their values as labels. Other labels are numbered in sorted order."""
    import numpy as np

    values = np.unique(labels)
    if values.dtype.kind in "iu" and len(values) and values[0] >= 0 and values[-1] < _LARGEST_INDEX:
        values = np.arange(int(values[-1]) + 1)
    return [str(name) for name in values.astype(str)]
