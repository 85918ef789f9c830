"""Extends a tensor past its edges."""

from __future__ import annotations

import math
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
        input = _pad_axis(input, input.ndim - 1 - pair, before, after, mode)
    return input


def _pad_axis(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Copies x whole, and gathers only the margins. Negative padding crops."""
    size = x.shape[axis]
    start, stop = max(-before, 0), size + min(after, 0)
    # A reflection may reach into what is cropped, while only what is left repeats.
    longest = {"reflect": size - 1, "circular": stop - start}.get(mode, math.inf)
    if stop <= start or max(before, after) > longest:
        raise ValueError(
            f"pad: an axis of size {size} is too short to pad by {before, after} in mode '{mode}'"
        )

    def margin(edge: int, reflected: int, repeated: int, width: int) -> list[Tensor]:
        if width <= 0:
            return []
        if mode == "replicate":
            return [x.narrow(axis, edge, 1).expand(*x.shape[:axis], width, *x.shape[axis + 1 :])]
        if mode == "circular":
            return [x.narrow(axis, repeated, width)]
        return [x.narrow(axis, reflected, width).flip(axis) if width > 1 else x.narrow(axis, reflected, 1)]

    front, back = margin(0, 1, stop - before, before), margin(size - 1, size - 1 - after, start, after)
    return _core.cat([*front, x.narrow(axis, start, stop - start), *back], axis)
