"""Functions that run around a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd.function import replaced

if TYPE_CHECKING:
    from fuselet.nn.module import Module

Stage = Literal["forward_pre", "forward", "backward_pre", "backward"]


class Hook(NamedTuple):
    stage: Stage
    function: Callable[..., Any]
    with_kwargs: bool = False


class RemovableHandle:
    """Keeps a hook registered until `remove` is called, or its `with` block ends."""

    def __init__(self, hooks: list[Hook], hook: Hook, prepend: bool) -> None:
        hooks.insert(0 if prepend else len(hooks), hook)
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        self._hooks[:] = [hook for hook in self._hooks if hook is not self._hook]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    for hook in _hooks_at(module, "forward_pre"):
        if hook.with_kwargs:
            args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
        elif (result := hook.function(module, args)) is not None:
            args = _as_tuple(result)

    taps = None
    if _core.is_grad_enabled() and any(hook.stage.startswith("backward") for hook in module._hooks):
        taps = _GradientTaps(module)
        args = taps.on_inputs(args)

    output = module.forward(*args, **kwargs)
    for hook in _hooks_at(module, "forward"):
        passed = (args, kwargs) if hook.with_kwargs else (args,)
        if (result := hook.function(module, *passed, output)) is not None:
            output = result
    return output if taps is None else taps.on_output(output)


class _GradientTaps:
    """Shows the backward hooks the gradients that flow into and out of one call of a module."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._grad_output: tuple[Any, ...] = ()

    def on_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._input_count, self._inputs_need_grad = len(args), bool(_tracked(args))
        return _tap(args, self._after_backward)

    def on_output(self, output: Any) -> Any:
        tapped = _tap(_as_tuple(output), self._before_backward)
        return tapped if isinstance(output, tuple) else tapped[0]

    def _before_backward(self, grad_output: tuple[Any, ...]) -> tuple[Any, ...]:
        self._grad_output = grad_output = self._run("backward_pre", grad_output)
        if not self._inputs_need_grad:
            self._after_backward((None,) * self._input_count)
        return grad_output

    def _after_backward(self, grad_input: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self._grad_output = self._grad_output, ()
        return self._run("backward", grad_input, grad_output) if grad_output else grad_input

    def _run(self, stage: Stage, grads: tuple[Any, ...], *others: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in _hooks_at(self._module, stage):
            if (result := hook.function(self._module, grads, *others)) is None:
                continue
            if len(_as_tuple(result)) != len(grads):
                raise RuntimeError(f"a backward hook must return None or a tuple of {len(grads)} gradients")
            grads = _as_tuple(result)
        return grads


def _tap(values: tuple[Any, ...], observe: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> tuple[Any, ...]:
    """Returns the same values, whose gradients will pass through `observe` together."""
    positions, count = _tracked(values), len(values)
    if not positions:
        return values

    def backward(saved: list[Tensor | None], grads: list[Tensor]) -> list[Tensor | None]:
        observed = observe(tuple(replaced([None] * count, positions, grads)))
        return [observed[i] for i in positions]

    tensors = [values[i] for i in positions]
    tapped = _core.attach_function(
        "BackwardHook", tensors, [t.detach().clone() for t in tensors], [], backward
    )
    return tuple(replaced(values, positions, tapped))


def _tracked(values: tuple[Any, ...]) -> list[int]:
    return [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]


def _hooks_at(module: Module, stage: Stage) -> list[Hook]:
    return [hook for hook in module._hooks if hook.stage == stage]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
