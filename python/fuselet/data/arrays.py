"""Turns whatever a user hands to a trainer into a data set."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.dataset import IterableDataset, check_indexable
from fuselet.data.labels import encode
from fuselet.data.loading import load
from fuselet.data.stored import ArrayDataset, StreamedDataset
from fuselet.data.streams import with_epochs

if TYPE_CHECKING:
    from numpy.typing import NDArray


def as_dataset(
    data: Any,
    targets: Any = None,
    *,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    dtype: _core.dtype = _core.float32,
) -> Any:
    """Accepts a path or name for `load`, an array, a tuple (inputs, targets, ...) of arrays, or a data set.

    An array is a tensor, a NumPy or sparse array, a DataFrame or Series, or nested lists of numbers. Floats
    become `dtype`, and nothing is rescaled. Labels that are not numbers become positions in `classes`, which
    by default are their sorted values. `columns` puts a DataFrame's named columns in that order. An
    `IterableDataset` gets a length. Any other object with `__len__` and `__getitem__` is returned as is.
    """
    if targets is not None:
        if isinstance(data, str | os.PathLike) or not (_is_array(data) or isinstance(data, list)):
            raise TypeError(f"targets go with an array of inputs, but the data is a {type(data).__name__}")
        data = (data, targets)
    if isinstance(data, str | os.PathLike):
        return load(data, classes=classes)
    if isinstance(data, IterableDataset):
        return with_epochs(data)
    if _is_array(data):
        data = (data,)
    if not (isinstance(data, tuple) and data and not isinstance(data[0], tuple | dict)):
        if isinstance(data, dict) and 0 not in data:
            raise TypeError("a dictionary is not a data set: pass a tuple (inputs, targets)")
        check_indexable(data)
        return data

    table, names = _in_order(data[0], columns)
    inputs, fields = _inputs(table), []
    for field in data[1:]:
        values, classes = _targets(field, classes)
        fields.append(values)
    dataset: ArrayDataset | StreamedDataset
    if _stays_where_it_is(inputs):
        arrays = [field.cpu().numpy() if isinstance(field, Tensor) else field for field in fields]
        dataset = StreamedDataset(inputs, *arrays, dtype=dtype)
    else:
        dataset = ArrayDataset(*(_tensor(field, dtype) for field in (inputs, *fields)))
    dataset.classes = None if classes is None else [str(name) for name in classes]
    dataset._columns = names
    return dataset


def _is_array(data: Any) -> bool:
    if not isinstance(data, list):
        return hasattr(data, "__array__") or hasattr(data, "tocsr")
    while isinstance(data, list) and data:
        if len({isinstance(item, list) for item in data[:2]}) > 1:
            return False  # A sample such as [[0.5, 1.5], 3].
        data = data[0]
    return isinstance(data, int | float)


def _stays_where_it_is(inputs: Any) -> bool:
    """Mapped files and sparse matrices may be far too large to hold as one dense tensor."""
    import numpy as np

    return isinstance(inputs, np.memmap) or hasattr(inputs, "tocsr")


def _in_order(data: Any, columns: Sequence[str] | None) -> tuple[Any, list[str] | None]:
    """The data, and the names of its columns if it has any."""
    names = list(getattr(data, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return data, None
    if columns is None or names == list(columns):
        return data, names
    if sorted(names) != sorted(set(columns)):
        raise ValueError(f"the columns must be {list(columns)}, but are {names}")
    return data[list(columns)], list(columns)


def _inputs(data: Any) -> Any:
    import numpy as np

    if hasattr(data, "tocsr"):
        return data.tocsr().astype(np.float64 if data.dtype == np.float64 else np.float32, copy=False)
    if isinstance(data, Tensor | np.memmap):
        return data
    if hasattr(data, "iloc"):
        return _table(data)
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"inputs must be numbers, but have dtype {array.dtype}")
    return array


def _table(frame: Any) -> NDArray[Any]:
    """A DataFrame's columns are measurements, so integers among them become floats too."""
    frame = frame if frame.ndim == 2 else frame.to_frame()
    if wrong := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise TypeError(f"the columns {wrong} are not numbers: encode or drop them")
    if gaps := list(frame.columns[frame.isna().any()]):
        raise ValueError(f"the columns {gaps} have missing values: fill them in or drop those rows")
    values: NDArray[Any] = frame.to_numpy(dtype="float64")
    return values


def _targets(data: Any, classes: Sequence[str] | None) -> tuple[Any, Sequence[str] | None]:
    import numpy as np

    if isinstance(data, Tensor):
        return data, classes
    if hasattr(data, "iloc"):
        if data.ndim == 2 and (data.shape[1] > 1 or data.dtypes.iloc[0].kind == "f"):
            return _table(data), classes
        data = data.iloc[:, 0] if data.ndim == 2 else data
        if data.isna().any():
            raise ValueError(f"{data.isna().sum()} of the targets are missing: drop those rows")
        if hasattr(data, "cat"):  # Its categories are the same in every slice of the column.
            return encode(data.to_numpy(), classes or [str(name) for name in data.cat.categories])
    array = np.asarray(data)
    return (array, classes) if array.dtype.kind in "biuf" else encode(array, classes)


def _tensor(values: Any, dtype: _core.dtype) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().to(dtype if values.is_floating_point() else values.dtype)
    return _core.tensor(values, dtype=dtype if values.dtype.kind == "f" else None)
