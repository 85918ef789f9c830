"""Runs backward passes, into `.grad` or into returned tensors, and resets `.grad`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, overload

from fuselet import _core
from fuselet._core import Tensor

_Tensors = Tensor | Iterable[Tensor]
_Cotangents = Tensor | Iterable[Tensor | None] | None


def backward(
    tensors: _Tensors,
    grad_tensors: _Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: _Tensors | None = None,
) -> None:
    """Adds the gradient of `tensors` to the `.grad` of `inputs`, or else of each leaf that they depend on."""
    roots = _as_list(tensors)
    _core.run_backward(roots, _cotangents(grad_tensors, len(roots)), retain_graph, create_graph, inputs)


@overload
def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: Literal[False] | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]: ...
@overload
def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = ...,
    *,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]: ...
def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """Returns the gradient of `outputs` for each of `inputs`, and leaves every `.grad` alone.

    With `create_graph` the results can be differentiated again. An input that the outputs do not depend on
    is an error, unless `allow_unused` makes its gradient None or `materialize_grads` makes it zero.
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; use backward() to fill .grad")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True contradicts allow_unused=False")
    roots, wanted = _as_list(outputs), _as_list(inputs)
    cotangents = _cotangents(grad_outputs, len(roots))
    retain = create_graph if retain_graph is None else retain_graph
    grads = _core.run_grad(roots, cotangents, wanted, retain, create_graph, allow_unused or materialize_grads)
    if not materialize_grads:
        return tuple(grads)
    return tuple(
        _core.zeros_like(x, requires_grad=create_graph) if dx is None else dx
        for x, dx in zip(wanted, grads, strict=True)
    )


def zero_grads(tensors: list[Any], set_to_none: bool) -> None:
    if set_to_none:
        _core.clear_grads(tensors)
        return
    for tensor in tensors:
        if tensor.grad is not None:
            tensor.grad = tensor.grad.detach().zero_()


def _as_list(tensors: _Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _cotangents(given: _Cotangents, count: int) -> list[Tensor | None]:
    if given is None:
        return [None] * count
    cotangents: list[Tensor | None] = [given] if isinstance(given, Tensor) else list(given)
    if len(cotangents) != count:
        raise RuntimeError(f"got {len(cotangents)} gradients for {count} tensors")
    return cotangents
