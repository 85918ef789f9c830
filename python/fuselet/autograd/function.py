"""Operations whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd.grad_mode import no_grad


class FunctionCtx:
    """Carries values from `forward` to `backward`. Anything but a tensor may be stored as an attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """`backward` finds them in `saved_tensors`, with the values that they have now."""
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """These outputs get no history, and their gradients in `backward` are zeros."""
        self._non_differentiable = outputs

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class Function:
    """Subclasses define the static methods `forward(ctx, *args)` and `backward(ctx, *grad_outputs)`.

    `backward` returns a gradient, or None, for each argument. If it is written in tensor ops, second
    derivatives work too. A subclass that defines `setup_context(ctx, inputs, output)` takes no `ctx` in
    `forward`. Call the function through `apply`.
    """

    forward: Any
    backward: Any
    setup_context: Any = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        recording = _core.is_grad_enabled()
        ctx = FunctionCtx(tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        with no_grad():
            if cls.setup_context is None:
                result = cls.forward(ctx, *args)
            else:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
        if not (recording and any(ctx.needs_input_grad)):
            return result
        if isinstance(result, tuple):
            return tuple(_attach(cls, ctx, args, result))
        return _attach(cls, ctx, args, (result,))[0]


def _attach(
    function: type[Function], ctx: FunctionCtx, args: Sequence[Any], outputs: Sequence[Any]
) -> list[Any]:
    """Returns the outputs, the differentiable ones with a history that leads to `function.backward`."""
    sources = [i for i, needed in enumerate(ctx.needs_input_grad) if needed]
    differentiable = [
        i
        for i, output in enumerate(outputs)
        if isinstance(output, Tensor)
        and output.dtype.is_floating_point
        and not any(output is marked for marked in ctx._non_differentiable)
    ]
    idle_grads = [
        _core.zeros_like(output) if isinstance(output, Tensor) and i not in differentiable else None
        for i, output in enumerate(outputs)
    ]

    def backward(saved: list[Tensor | None], grads: list[Tensor]) -> list[Tensor | None]:
        ctx.saved_tensors = tuple(saved)
        try:
            result = function.backward(ctx, *replaced(idle_grads, differentiable, grads))
        finally:
            ctx.saved_tensors = ()
        results = result if isinstance(result, tuple | list) else (result,)
        expected = len(ctx.needs_input_grad)
        if len(results) < expected or any(extra is not None for extra in results[expected:]):
            raise RuntimeError(
                f"{function.__name__}.backward returned {len(results)} gradients for {expected} arguments"
            )
        return [results[i] for i in sources]

    # The tape owns the saved values from here on, so that it can release them.
    saved, ctx.saved_tensors, ctx._non_differentiable = list(ctx.saved_tensors), (), ()
    inputs, results = [args[i] for i in sources], [outputs[i] for i in differentiable]
    attached = _core.attach_function(f"{function.__name__}Backward", inputs, results, saved, backward)
    return replaced(outputs, differentiable, attached)


def replaced(values: Sequence[Any], positions: Sequence[int], replacements: Sequence[Any]) -> list[Any]:
    result = list(values)
    for position, replacement in zip(positions, replacements, strict=True):
        result[position] = replacement
    return result
