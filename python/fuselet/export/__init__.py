"""Writes a net as an ONNX model, from the graph that a call of it records."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fuselet._counts import at_least
from fuselet._extras import needs_extra
from fuselet.export.tracing import ExportError, trace
from fuselet.serialization import atomic

__all__ = ["ExportError", "export_onnx"]


def export_onnx(
    net: Callable[..., Any],
    example: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_batch: bool = True,
    batch_axis: int | Sequence[int] = 0,
) -> None:
    """Saves what `net` computes in evaluation mode. `example` is its argument, or a tuple of them.

    Only the example's shape and type matter. With `dynamic_batch`, the `batch_axis`, which is one for all
    arguments or one for each, may have any size in the model. The net returns a tensor, or a tuple, list or
    dictionary of them. Needs the `onnx` package.
    """
    with needs_extra("onnx", "export to ONNX"):
        from fuselet.export.convert import to_onnx
        from fuselet.export.layers import LAYERS

    arguments = example if isinstance(example, tuple) else (example,)
    given = batch_axis if isinstance(batch_axis, Sequence) else [batch_axis] * len(arguments)
    if len(axes := [at_least("batch_axis", axis, 0) for axis in given]) != len(arguments):
        raise ValueError(
            f"export_onnx: expected a batch_axis for each of {len(arguments)} inputs, got {axes}"
        )
    graph = trace(net, arguments, axes if dynamic_batch else None, LAYERS)
    model = to_onnx(graph, type(net).__name__, input_names, output_names)
    atomic.write(Path(path), model.SerializeToString())
