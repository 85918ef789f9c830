"""An approximate natural gradient for the weights.

The Fisher matrix of a weight between two layers is near the Kronecker product of the layers' covariances. So
its gradient is multiplied, on each side, by the inverse of that layer's damped covariance. That shortens the
step along the few directions in which many units move together, and all others can then take a longer one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor

_DAMPING = 2.5  # In mean variances of a unit.
_UPDATES_PER_LOOK, _UPDATES_PER_INVERSE = 8, 128
_ITERATIONS = 6  # Each divides the condition number by about 4.
_TINY = 1e-30


class Whitening:
    def __init__(self) -> None:
        self.updates = 0
        self.scatters: list[Tensor] = []  # Of each layer, summed since the last inverse.
        self.inverses: list[Tensor] = []

    def observe(self, deviations: Callable[[], Sequence[Tensor]]) -> None:
        """Counts an update. `deviations` gives each layer's rows less their mean, and is seldom called."""
        if self.updates % _UPDATES_PER_LOOK == 0:
            scatters = [x.T @ x for x in deviations()]
            self.scatters = [*map(Tensor.add, scatters, self.scatters)] or scatters
        if self.updates % _UPDATES_PER_INVERSE == 0:
            self.inverses, self.scatters = [_damped_inverse(scatter) for scatter in self.scatters], []
        self.updates += 1

    def apply(self, grad: Tensor, layer: int) -> Tensor:
        """To the gradient of the weight from `layer` to the next, or to itself if it is the only one."""
        return self.inverses[layer] @ grad @ self.inverses[(layer + 1) % len(self.inverses)]

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates, "scatters": self.scatters, "inverses": self.inverses}

    def load_state_dict(self, state: dict[str, Any], place: Callable[[Tensor], Tensor]) -> None:
        self.updates = state["updates"]
        self.scatters, self.inverses = ([*map(place, state[name])] for name in ("scatters", "inverses"))


def _damped_inverse(scatter: Tensor) -> Tensor:
    """Of 1 + scatter / damping, by Newton's iteration with Chebyshev's scaling. It is positive definite."""
    identity = _core.eye(len(scatter), device=scatter.device, dtype=scatter.dtype)
    relative = scatter / ((scatter * identity).sum() * (_DAMPING / len(scatter)) + _TINY)
    matrix, inverse = identity + relative, identity
    # The eigenvalues of inverse @ matrix lie in [low, high].
    low, high = scatter.new_ones(()), 1 + relative.square().sum().sqrt()
    for iteration in range(_ITERATIONS):
        scale = 2 / (low + high)
        product = inverse @ matrix @ inverse if iteration else matrix
        inverse = scale * (2 * inverse - scale * product)
        low, high = scale * low * (2 - scale * low), scatter.new_ones(())
    return inverse
