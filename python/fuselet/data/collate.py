"""Merges samples into a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first axis, field by field within containers."""
    import numpy as np

    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        return _core.stack(list(batch))
    if isinstance(first, np.ndarray):
        return _core.from_numpy(np.stack(batch))
    if isinstance(first, np.generic | int | float):
        return _core.from_numpy(np.array(batch))
    if not isinstance(first, Mapping | Sequence):
        raise TypeError(f"cannot make a batch of {type(first).__name__}; give the DataLoader a collate_fn")
    if len(lengths := {len(sample) for sample in batch}) > 1:
        raise ValueError(f"the samples of a batch must have one length, but have {sorted(lengths)}")
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    fields = [default_collate(field) for field in zip(*batch, strict=True)]
    return first._make(fields) if hasattr(first, "_make") else fields
