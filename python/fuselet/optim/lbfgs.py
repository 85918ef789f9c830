"""Limited-memory BFGS (Nocedal), with PyTorch's settings, stopping rules and state."""

from __future__ import annotations

import math
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import at_least, positive
from fuselet.autograd import enable_grad
from fuselet.optim.elementwise import require_non_negative
from fuselet.optim.line_search import Trial
from fuselet.optim.optimizer import Group, Params
from fuselet.optim.vector import Closure, VectorOptimizer, inner

_PAIRS_PER_PLAN = 8  # So that a history of any length is served by a few cached plans.


class LBFGS(VectorOptimizer):
    """Each `step` makes up to `max_iter` iterations. Its closure clears the gradients, computes the loss,
    calls `backward` and returns the loss. With `line_search_fn="strong_wolfe"`, the loss never rises.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "max_eval", "tolerance_grad", "tolerance_change")
        at_least("max_iter", group["max_iter"], 0)
        positive("history_size", group["history_size"])
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                f"line_search_fn must be None or 'strong_wolfe', but got {group['line_search_fn']!r}"
            )

    def _gradient(self, closure: Closure) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = closure()
        grads = [param.grad for param in self._params]
        if loss is None or all(grad is None for grad in grads):
            raise RuntimeError("the closure of LBFGS must call backward() on the loss, and return the loss")
        return loss, self._as_vector(grads)

    def _iterate(self, closure: Closure, group: Group, state: dict[str, Any]) -> Any:
        first_loss, gradient = self._gradient(closure)
        steepest, loss, calls = float(gradient.abs().max()), float(first_loss), 1
        least_change = group["tolerance_change"]
        for iteration in range(1, group["max_iter"] + 1):
            if steepest <= group["tolerance_grad"]:
                break
            direction, step = self._propose(gradient, group, state)
            state.update(d=direction, t=0.0, prev_flat_grad=gradient, prev_loss=loss)
            slope, reach = map(float, (inner(gradient, direction), direction.abs().max()))
            if slope > -least_change:
                break
            if group["line_search_fn"]:
                if not math.isfinite(loss + slope):
                    raise FloatingPointError(
                        f"LBFGS cannot search from a loss of {loss} and a slope of {slope}"
                    )
                start, retries = Trial(0.0, loss, slope, gradient), max(group["max_eval"] - calls, 0)
                (step, loss, _, gradient), used = self._search(
                    closure, start, direction, step, 1e-9 / reach, retries
                )
            else:
                self._move_to(self._as_vector(self._params).add(direction, alpha=step))
                if used := iteration < group["max_iter"]:  # Otherwise the next step will call it.
                    loss, gradient = self._gradient(closure)
            state["t"], calls = step, calls + used
            steepest, loss = float(gradient.abs().max()), float(loss)
            stalled = abs(step) * reach <= least_change or abs(loss - state["prev_loss"]) < least_change
            if stalled or calls >= group["max_eval"]:
                break
        state["func_evals"] = state.get("func_evals", 0) + calls
        return first_loss

    def _propose(self, gradient: Tensor, group: Group, state: dict[str, Any]) -> tuple[Tensor, float]:
        """Learns from the last move, and returns the next direction and a step along it."""
        state["n_iter"] = state.get("n_iter", 0) + 1
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        else:
            change, move = gradient - state["prev_flat_grad"], state["d"] * float(state["t"])
            curvature, size = map(float, (inner(change, move), inner(change, change)))
            if curvature > 1e-10:  # Any other pair would make the estimate indefinite.
                for name, value in {"old_dirs": change, "old_stps": move, "ro": 1 / curvature}.items():
                    state[name] = [*state[name], value][-group["history_size"] :]
                state["H_diag"] = curvature / size
        if state["n_iter"] == 1:
            return -gradient, group["lr"] * min(1.0, 1 / float(gradient.abs().sum()))
        return _two_loops(-gradient, state), float(group["lr"])


def _two_loops(vector: Tensor, state: dict[str, Any]) -> Tensor:
    """The estimate of the inverse Hessian times `vector`. Each update shares its sweep with the next sum."""
    pairs: list[tuple[Tensor, Tensor, float]] = [
        *zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True)
    ]
    shares = []
    for count, (move, change, weight) in enumerate(reversed(pairs), 1):
        shares.append(inner(move, vector) * weight)
        vector = vector - shares[-1] * change
        if count % _PAIRS_PER_PLAN == 0:
            _core.evaluate()
    vector = vector.mul(state["H_diag"])
    _core.evaluate()
    for count, (move, change, weight) in enumerate(pairs, 1):
        vector = vector + (shares.pop() - inner(change, vector) * weight) * move
        if count % _PAIRS_PER_PLAN == 0:
            _core.evaluate()
    return vector
