"""Prints tensors in PyTorch's notation."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._arrays import host_array
from fuselet._core import Tensor
from fuselet._counts import at_least

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PREFIX = "tensor("
_options: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    *,
    sci_mode: bool | None = None,
) -> None:
    """Tensors of more than `threshold` elements show only `edgeitems` from each end of each axis."""
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    for name in ("precision", "edgeitems", "linewidth"):
        if given[name] is not None:
            at_least(name, given[name], 0)
    if not (threshold is None or threshold >= 0):
        raise ValueError(f"threshold must be at least 0, but got {threshold}")
    _options.update({name: value for name, value in given.items() if value is not None}, sci_mode=sci_mode)


def format_tensor(tensor: Tensor) -> str:
    return f"{_PREFIX}{', '.join([_format_values(host_array(tensor)), *_attributes(tensor)])})"


def _format_values(array: NDArray[Any]) -> str:
    import numpy as np

    if array.size == 0:
        return "[]"
    shown, edge = array, _options["edgeitems"]
    if array.size > _options["threshold"]:
        shown = array[np.ix_(*(np.r_[:edge, -edge:0] if n > 2 * edge else np.r_[:n] for n in array.shape))]
    format_number = _float_format(shown) if array.dtype.kind == "f" else str
    width = max((len(format_number(value)) for value in shown[np.isfinite(shown)]), default=0)
    return np.array2string(
        array,
        max_line_width=_options["linewidth"] + array.ndim,
        separator=", ",
        prefix=_PREFIX,
        formatter={"all": lambda value: format_number(value).rjust(width)},
        threshold=min(_options["threshold"], sys.maxsize),
        edgeitems=edge,
    )


def _float_format(values: NDArray[Any]) -> Callable[[Any], str]:
    """One notation for all the values, so that their columns line up."""
    import numpy as np

    sizes = np.abs(values[np.isfinite(values) & (values != 0)]).astype(np.float64)
    scientific = _options.get("sci_mode")
    if scientific is None:
        scientific = sizes.size > 0 and not (
            max(1e-4, sizes.max() / 1000) <= sizes.min() <= sizes.max() <= 1e8
        )
    if not scientific and (sizes == sizes.round()).all():
        return "{:#.0f}".format
    return f"{{:.{_options['precision']}{'e' if scientific else 'f'}}}".format


def _attributes(tensor: Tensor) -> list[str]:
    """What the printed values do not tell."""
    empty = tensor.numel() == 0
    implied = (_core.float32,) if empty else (_core.float32, _core.int64, _core.bool)
    attributes = []
    if tensor.is_cuda:
        attributes.append(f"device='{tensor.device}'")
    if empty and tensor.ndim != 1:
        attributes.append(f"size={tensor.shape}")
    if tensor.dtype not in implied:
        attributes.append(f"dtype={tensor.dtype!r}")
    if tensor.grad_fn is not None:
        attributes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        attributes.append("requires_grad=True")
    return attributes
