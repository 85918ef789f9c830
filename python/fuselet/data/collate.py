"""Merges samples into a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first axis, field by field within containers."""
    import numpy as np

    if not len(batch):
        raise ValueError("cannot make a batch of no samples")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.generic | int | float):
        return _core.from_numpy(np.array(batch))
    if hasattr(first, "__array__"):
        if len(shapes := {tuple(np.shape(sample)) for sample in batch}) > 1:
            raise ValueError(f"the samples of a batch must have one shape, but have {sorted(shapes)[:4]}")
        return _core.stack(list(batch)) if isinstance(first, Tensor) else _core.from_numpy(np.stack(batch))
    if not isinstance(first, Mapping | Sequence):
        remedy = "transforms.ToTensor()" if hasattr(first, "getpixel") else "a collate_fn"
        raise TypeError(f"cannot make a batch of {type(first).__name__}; use {remedy}")
    if len(lengths := {len(sample) for sample in batch}) > 1:
        raise ValueError(f"the samples of a batch must have one length, but have {sorted(lengths)}")
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    fields = [default_collate(field) for field in zip(*batch, strict=True)]
    return first._make(fields) if hasattr(first, "_make") else fields


def move(batch: Any, device: _core.device | None) -> Any:
    """The batch with every tensor in it on `device`, or as it is for None."""
    if device is None:
        return batch
    if isinstance(batch, Tensor):
        return batch.to(device)
    if isinstance(batch, dict):
        return {key: move(field, device) for key, field in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    fields = [move(field, device) for field in batch]
    return batch._make(fields) if hasattr(batch, "_make") else type(batch)(fields)
