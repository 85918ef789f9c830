"""Extends a tensor past its edges."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet import _core
from fuselet._core import Tensor

PADDING_MODES = ("reflect", "replicate", "circular")


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` holds a (before, after) pair for the last axis, then for the one before it, and so on."""
    if mode == "constant":
        return _core.constant_pad(input, pad, value or 0.0)
    if mode not in PADDING_MODES:
        raise ValueError(f"pad: mode must be 'constant' or one of {PADDING_MODES}, but got {mode!r}")
    if value:
        raise ValueError(f"pad: mode '{mode}' takes no value, but got {value}")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"pad: expected pairs for at most {input.ndim} axes, but got {pad}")
    for pair, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = -1 - pair
        input = input.index_select(axis, _sources(input.shape[axis], before, after, mode, input.device))
    return input


def _sources(size: int, before: int, after: int, mode: str, device: _core.device) -> Tensor:
    """For each position along the padded axis, the position that it copies."""
    last = size - 1
    if size == 0 or max(before, after) > {"reflect": last, "circular": size}.get(mode, float("inf")):
        raise ValueError(
            f"pad: an axis of size {size} is too short to pad by {before, after} in mode '{mode}'"
        )
    positions = _core.arange(-before, size + after, device=device)
    if mode == "reflect":
        return last - (last - positions.abs()).abs()
    if mode == "replicate":
        return positions.clamp(0, last)
    start, stop = max(-before, 0), size + min(after, 0)  # Negative padding crops, and what is left repeats.
    return start + (positions - start) % (stop - start)
