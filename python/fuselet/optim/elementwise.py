"""Optimizers that are one formula over the elements of a parameter, its gradient and its state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from typing import Any

from fuselet import _core
from fuselet._core import Tensor, evaluate, undo_on_failure, update_each, with_grads
from fuselet.autograd import enable_grad
from fuselet.optim.optimizer import Group, Optimizer

Formula = Callable[..., tuple[Tensor, ...]]


class ElementwiseOptimizer(Optimizer, evaluates=True):
    """A subclass names its state and gives its formula, which is recorded once for a whole group.

    State tensors have their parameter's shape and start at zero. Beside them, "step" counts their updates.
    """

    def _state_names(self, group: Group) -> tuple[str, ...]:
        raise NotImplementedError

    def _formula(self, group: Group, step: int) -> Formula:
        """Update number `step`, from 1, which maps (param, *state, grad) to the new (param, *state)."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        updated = []
        for group in self.param_groups:
            updated += self._record_update(group)
        evaluate()
        for state in updated:  # Only now, because a failed step does not count.
            state["step"] += 1
        undo_on_failure(partial(_uncount, updated))  # A GPU may report the failure some steps later.
        return loss

    def _record_update(self, group: Group) -> list[dict[str, Any]]:
        """Returns the states that take part."""
        params, names = with_grads(group["params"]), self._state_names(group)
        if not names:
            update_each(self._formula(group, 1), [params])
            return []
        states = [self.state[param] or self._start_state(param, group) for param in params]
        # The formula depends on the count of steps, which differs if some parameters have missed some.
        counts = {state["step"] for state in states}
        for done in sorted(counts):
            columns = [params, *[[state[name] for state in states] for name in names]]
            if len(counts) > 1:
                chosen = [state["step"] == done for state in states]
                columns = [list(compress(column, chosen)) for column in columns]
            update_each(self._formula(group, done + 1), columns)
        return states

    def _start_state(self, param: Tensor, group: Group) -> dict[str, Any]:
        self.state[param] = {"step": 0} | {name: _core.zeros_like(param) for name in self._state_names(group)}
        return self.state[param]

    def _restored_state(self, saved: Mapping[str, Any], param: Tensor, group: Group) -> dict[str, Any]:
        for name in self._state_names(group):
            if (shape := getattr(saved.get(name), "shape", None)) != param.shape:
                found = "none" if shape is None else f"one of shape {shape}"
                raise ValueError(
                    f"a parameter of shape {param.shape} needs '{name}', but the saved state has {found}"
                )
        # PyTorch keeps the count in a tensor, and its SGD keeps none: having state means having stepped.
        return super()._restored_state(saved, param, group) | {"step": int(saved.get("step", 1))}


def _uncount(states: list[dict[str, Any]], device: _core.device) -> None:
    for state in states:
        if any(isinstance(value, Tensor) and value.device == device for value in state.values()):
            state["step"] -= 1


def require_non_negative(group: Group, *names: str) -> None:
    for name in names:
        if not group[name] >= 0:
            raise ValueError(f"{name} must be at least 0, but got {group[name]}")


def penalised_gradient(group: Group, param: Tensor, grad: Tensor) -> Tensor:
    """The gradient of what is minimised: the objective (negated to maximize) plus the L2 penalty."""
    if group["maximize"]:
        grad = -grad
    if group["weight_decay"] and not group.get("decoupled_weight_decay"):
        grad = grad.add(param, alpha=group["weight_decay"])
    return grad


def running_square(square: Tensor, value: Tensor, decay: float) -> Tensor:
    return (square * decay).addcmul(value, value, value=1 - decay)
