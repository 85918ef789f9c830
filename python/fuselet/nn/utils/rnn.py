"""Batches of sequences of unequal length: padded to one length, or packed without padding."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import name_wrong_types, naming_wrong_types


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """`data` has the first element of every sequence, then the second of those that have one, and so on.

    Within a time, sequences run from longest to shortest, and `sorted_indices` tells which those are, unless
    they were given in that order. `batch_sizes` counts the sequences at each time, and stays on the CPU.
    """

    @partial(naming_wrong_types, name="PackedSequence", at_once=True)
    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if sorted_indices is not None and unsorted_indices is None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    def to(self, *target: Any, **named: Any) -> PackedSequence:
        data = self.data.to(*target, **named)
        orders = (
            None if order is None else order.to(data.device)
            for order in (self.sorted_indices, self.unsorted_indices)
        )
        return PackedSequence(data, self.batch_sizes, *orders)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self) -> PackedSequence:
        return self.to("cuda")

    def float(self) -> PackedSequence:
        return self.to(_core.float32)

    def double(self) -> PackedSequence:
        return self.to(_core.float64)


def _padded_rows(batch_sizes: list[int], order: list[int], times: int, batch_first: bool) -> Tensor:
    """For each packed row, its position among the flattened first two axes of the padded batch."""
    import numpy as np

    time, rank = np.nonzero(np.arange(len(order)) < np.array(batch_sizes)[:, None])
    sequence = np.array(order)[rank]
    return _core.from_numpy(sequence * times + time if batch_first else time * len(order) + sequence)


def _listed_lengths(
    op: str, lengths: Tensor | Sequence[int], batch: int, times: int, least: int
) -> list[int]:
    given = lengths.long().flatten().tolist() if isinstance(lengths, Tensor) else lengths
    sizes = list(map(operator.index, given))
    if len(sizes) != batch or not all(least <= size <= times for size in sizes):
        raise RuntimeError(f"{op}: expected {batch} lengths from {least} to {times}, but got {sizes}")
    return sizes


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drops the padding of (times, batch, ...). With `enforce_sorted`, lengths must not rise."""
    if input.ndim < 2 or input.numel() == 0:
        raise RuntimeError(
            f"pack_padded_sequence: expected a batch of sequences, but got shape {input.shape}"
        )
    times, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    sizes = _listed_lengths("pack_padded_sequence", lengths, batch, times, least=1)
    order = sorted(range(batch), key=sizes.__getitem__, reverse=True)
    if enforce_sorted and order != list(range(batch)):
        raise RuntimeError(
            f"pack_padded_sequence: lengths {sizes} rise; sort them, or pass enforce_sorted=False"
        )

    rising = sorted(sizes)
    batch_sizes = [batch - bisect.bisect_right(rising, time) for time in range(rising[-1])]
    data = input.flatten(0, 1).index_select(0, _padded_rows(batch_sizes, order, times, batch_first))
    if enforce_sorted:
        return PackedSequence(data, _core.tensor(batch_sizes))
    inverse = sorted(range(batch), key=order.__getitem__)
    return PackedSequence(
        data, _core.tensor(batch_sizes), *(_core.tensor(o, device=data.device) for o in (order, inverse))
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch in its first order, and the lengths, on the CPU."""
    import numpy as np

    data, counts = sequence.data, sequence.batch_sizes.numpy()
    batch, longest = int(counts[0]), len(counts)
    if total_length is not None and total_length < longest:
        raise ValueError(
            f"pad_packed_sequence: total_length {total_length} is below the longest length, {longest}"
        )
    ranks = (
        _core.arange(batch, device=data.device)
        if sequence.unsorted_indices is None
        else sequence.unsorted_indices
    )
    starts = np.concatenate([[0], counts.cumsum(), np.full((total_length or longest) - longest, len(data))])
    bounds = _core.tensor(starts, dtype=_core.int64, device=data.device)
    if batch_first:
        ranks = ranks[:, None]
    else:
        bounds = bounds[:, None]
    rows = bounds[:-1] + ranks
    filled = _core.cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    padded = filled[_core.where(rows < bounds[1:], rows, len(data))]
    lengths = _core.from_numpy((counts > np.arange(batch)[:, None]).sum(1))
    return padded, lengths if sequence.unsorted_indices is None else lengths[sequence.unsorted_indices.cpu()]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors (length, ...) into (longest, batch, ...)."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side must be 'left' or 'right', but got {padding_side!r}")
    given = list(sequences)
    if not given:
        raise RuntimeError("pad_sequence: expected at least one sequence")
    longest, pieces = max(map(len, given)), []
    for item in given:
        padding = item.new_full((longest - len(item), *item.shape[1:]), padding_value)
        pieces += [item, padding] if padding_side == "right" else [padding, item]
    padded = _core.cat(pieces).unflatten(0, (len(given), longest))
    return padded if batch_first else padded.transpose(0, 1).clone()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    padded = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    sizes = _listed_lengths("unpad_sequence", lengths, padded.size(0), padded.size(1), least=0)
    return [item[:size] for item, size in zip(padded, sizes, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(
        pad_sequence(sequences, True), list(map(len, sequences)), True, enforce_sorted
    )


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)


name_wrong_types(globals())
