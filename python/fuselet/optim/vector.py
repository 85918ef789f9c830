"""Optimizers that treat all parameters as one vector, and evaluate the loss several times in a step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.nn.utils import parameters_to_vector, vector_to_parameters
from fuselet.optim.line_search import Trial, strong_wolfe
from fuselet.optim.optimizer import Group, Optimizer

Closure = Callable[[], Any]


class VectorOptimizer(Optimizer):
    """A subclass defines `_gradient` and `_iterate`. If a step raises, the parameters and state go back."""

    needs_closure = True

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError(
                f"{type(self).__name__} takes one parameter group, as its steps involve them all"
            )
        super().add_param_group(param_group)

    def step(self, closure: Closure | None = None) -> Any:
        """Returns the loss from before the step. The closure must compute the same function on each call."""
        if closure is None:
            raise TypeError(f"{type(self).__name__}.step needs a closure that computes and returns the loss")
        with no_grad(), self._undone_if_raising():
            return self._iterate(closure, self.param_groups[0], self.state[self._params[0]])

    def _iterate(self, closure: Closure, group: Group, state: dict[str, Any]) -> Any:
        """Replaces the entries of `state`, and never changes one in place."""
        raise NotImplementedError

    def _gradient(self, closure: Closure) -> tuple[Any, Tensor]:
        """The loss, and its gradient as a vector, at the present parameters."""
        raise NotImplementedError

    @property
    def _params(self) -> list[Tensor]:
        params: list[Tensor] = self.param_groups[0]["params"]
        return params

    def _as_vector(self, pieces: Sequence[Tensor | None]) -> Tensor:
        pairs = zip(self._params, pieces, strict=True)
        return parameters_to_vector(_core.zeros_like(p) if piece is None else piece for p, piece in pairs)

    def _move_to(self, position: Tensor) -> None:
        vector_to_parameters(position, self._params)
        _core.evaluate()  # In a plan of its own, so that the closure's is the same each time.

    def _search(
        self, closure: Closure, start: Trial, direction: Tensor, step: float, resolution: float, retries: int
    ) -> tuple[Trial, int]:
        """Moves to the step that a line search accepts. Returns it, and how often the closure was called."""
        origin, steps = parameters_to_vector(self._params), []

        def attempt(step: float) -> Trial:
            steps.append(step)
            self._move_to(origin.add(direction, alpha=step))
            loss, gradient = self._gradient(closure)
            slope = inner(gradient, direction)
            return Trial(step, float(loss), float(slope), gradient)

        accepted = strong_wolfe(attempt, start, step, resolution, retries)
        if accepted.step != steps[-1]:
            self._move_to(origin.add(direction, alpha=accepted.step) if accepted.step else origin)
        return accepted, len(steps)

    @contextmanager
    def _undone_if_raising(self) -> Iterator[None]:
        values, state = [p.clone() for p in self._params], dict(self.state[self._params[0]])
        try:
            yield
        except BaseException:
            for param, value in zip(self._params, values, strict=True):
                param.copy_(value)
            self.state[self._params[0]] = state
            raise


def inner(a: Tensor, b: Tensor) -> Tensor:
    """The dot product as a sum, which fuses with the arithmetic around it and ignores autocast."""
    return (a * b).sum()
