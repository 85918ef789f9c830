"""Jacobians and Hessians of a function, and their products with vectors.

`inputs` is a tensor or a tuple of them, and so are the function's result and `v`. With `create_graph` the
results can be differentiated. With `strict`, an output that does not depend on an input is an error, and
otherwise that block is zero. `vectorize` is a hint without effect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd.grad_mode import enable_grad, set_grad_enabled
from fuselet.autograd.gradients import grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | tuple[Tensor, ...]


def jacobian(
    func: Callable[..., Any],
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """Block [i][j] has the shape of output i followed by that of input j. It takes a pass for each row."""
    sources, result = _call(func, inputs, create_graph)
    blocks = [_blocks(output, sources, create_graph, strict) for output in _as_tuple(result, "the result")]
    return _like(result, tuple(_like(inputs, row) for row in blocks))


def hessian(
    func: Callable[..., Tensor],
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """The Jacobian of the gradient of a function that returns one number."""

    def gradient(*sources: Tensor) -> Any:
        return _like(inputs, _gradient(func(*sources), sources, strict))

    return jacobian(gradient, inputs, create_graph, strict)


def vjp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's result, and `v` times its Jacobian. `v` is shaped like the result."""
    sources, result = _call(func, inputs, create_graph)
    outputs = _as_tuple(result, "the result")
    products = _pull_back(outputs, sources, _vectors(v, outputs), create_graph, strict)
    return _finished(result, outputs, create_graph), _finished(inputs, products, create_graph)


def jvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's result, and its Jacobian times `v`. `v` is shaped like the inputs."""
    sources, result = _call(func, inputs, create_graph)
    outputs = _as_tuple(result, "the result")
    # The backward pass is linear in its cotangents, so differentiating it by them transposes it.
    cotangents = tuple(_core.zeros_like(output, requires_grad=True) for output in outputs)
    pulled = _pull_back(outputs, sources, cotangents, True, strict)
    products = _pull_back(pulled, cotangents, _vectors(v, sources), create_graph, strict)
    return _finished(result, outputs, create_graph), _finished(result, products, create_graph)


def vhp(
    func: Callable[..., Tensor],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """The function's one number, and `v` times its Hessian."""
    sources, result = _call(func, inputs, create_graph)
    gradient = _gradient(result, sources, strict)
    products = _pull_back(gradient, sources, _vectors(v, sources), create_graph, strict)
    return _finished(result, (result,), create_graph), _finished(inputs, products, create_graph)


hvp = vhp  # A Hessian is symmetric.


def _call(func: Callable[..., Any], inputs: Tensors, create_graph: bool) -> tuple[tuple[Tensor, ...], Any]:
    """Calls the function on stand-ins, so that a tensor which it also reaches another way counts once."""
    with enable_grad():
        sources = tuple(
            x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _as_tuple(inputs, "inputs")
        )
        return sources, func(*sources)


def _gradient(value: Any, sources: tuple[Tensor, ...], strict: bool) -> tuple[Tensor, ...]:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
        raise RuntimeError(f"a Hessian needs a function that returns one number, but got {found}")
    return _pull_back((value,), sources, (_core.ones_like(value),), True, strict)


def _blocks(
    output: Tensor, sources: tuple[Tensor, ...], create_graph: bool, strict: bool
) -> tuple[Tensor, ...]:
    if not output.numel():
        return tuple(x.new_zeros(output.shape + x.shape) for x in sources)
    positions, rows = _core.arange(output.numel(), device=output.device).reshape(output.shape), []
    for position in range(output.numel()):
        rows.append(
            _pull_back((output,), sources, ((positions == position).to(output.dtype),), create_graph, strict)
        )
        _core.evaluate()  # The position is an argument, so from the second row on this is one cached plan.
    with set_grad_enabled(create_graph):
        columns = zip(sources, zip(*rows, strict=True), strict=True)
        return tuple(_core.stack(column).reshape(output.shape + x.shape) for x, column in columns)


def _pull_back(
    outputs: tuple[Tensor, ...],
    sources: tuple[Tensor, ...],
    cotangents: tuple[Tensor, ...],
    create_graph: bool,
    strict: bool,
) -> tuple[Tensor, ...]:
    tracked = [i for i, output in enumerate(outputs) if output.requires_grad]
    grads: tuple[Tensor | None, ...] = (None,) * len(sources)
    if tracked:
        roots, seeds = [outputs[i] for i in tracked], [cotangents[i] for i in tracked]
        grads = grad(roots, sources, seeds, True, create_graph, allow_unused=True)
    if strict and (len(tracked) < len(outputs) or any(dx is None for dx in grads)):
        raise RuntimeError("an output does not depend on an input, which strict=True forbids")
    return tuple(_core.zeros_like(x) if dx is None else dx for x, dx in zip(sources, grads, strict=True))


def _vectors(v: Tensors | None, like: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if v is None and len(like) == 1 and like[0].numel() == 1:
        return (_core.ones_like(like[0]),)
    vectors = () if v is None else _as_tuple(v, "v")
    if (shapes := [x.shape for x in vectors]) != (expected := [x.shape for x in like]):
        raise RuntimeError(f"v must have the shapes {expected}, but has {shapes}")
    return vectors


def _as_tuple(value: Any, role: str) -> tuple[Tensor, ...]:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, Tensor) for item in items):
        raise TypeError(f"{role} must be a tensor or a tuple of tensors, but got {type(value).__name__}")
    return items


def _like(pattern: Any, items: tuple[Any, ...]) -> Any:
    return items if isinstance(pattern, tuple) else items[0]


def _finished(pattern: Any, items: tuple[Tensor, ...], create_graph: bool) -> Any:
    return _like(pattern, items if create_graph else tuple(item.detach() for item in items))
