"""Extends a tensor past its edges."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import MAX_SIDE

PADDING_MODES = ("reflect", "replicate", "circular")
_LONGEST_SIDE = 4096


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
    pairs = zip(reversed(range(input.ndim)), pad[::2], pad[1::2], strict=False)
    axes = {axis: _extended(input.shape[axis], before, after, mode) for axis, before, after in pairs}
    if input.is_floating_point() and _is_image(input.shape, len(axes)):
        sources = [(*front, *kept, *back) for front, kept, back in reversed(axes.values())]
        return _core._select_pixels(input, sources)
    for axis, (front, kept, back) in axes.items():
        margins = [_gathered(input, axis, sources) for sources in (front, back)]
        input = _core.cat([margins[0], input.narrow(axis, kept.start, len(kept)), margins[1]], axis)
    return input


def _is_image(shape: Sequence[int], axes: int) -> bool:
    """Whether it is (N, C, ...) with sides short enough to list the source of every pixel."""
    return 1 <= axes == len(shape) - 2 <= 3 and max(shape[2:]) <= _LONGEST_SIDE


def _gathered(x: Tensor, axis: int, sources: list[int]) -> Tensor:
    return x.index_select(axis, _core.tensor(sources, dtype=_core.int64)) if sources else x.narrow(axis, 0, 0)


def _extended(size: int, before: int, after: int, mode: str) -> tuple[list[int], range, list[int]]:
    """The sources of the front margin, of what is kept, and of the back margin. Negative padding crops."""
    kept = range(max(-before, 0), size + min(after, 0))
    # A reflection may reach into what is cropped, while only what is left repeats.
    longest = {"reflect": size - 1, "circular": len(kept)}.get(mode, math.inf)
    if not kept or max(before, after) > longest:
        raise ValueError(
            f"pad: an axis of size {size} is too short to pad by {before, after} in mode '{mode}'"
        )
    if mode == "replicate":
        if max(before, after) > MAX_SIDE:
            raise ValueError(f"pad: mode 'replicate' adds at most 2^24 elements, not {before, after}")
        return [0] * before, kept, [size - 1] * after
    if mode == "circular":
        return list(range(kept.stop - before, kept.stop)), kept, list(range(kept.start, kept.start + after))
    return list(range(before, 0, -1)), kept, list(range(size - 2, size - 2 - after, -1))
