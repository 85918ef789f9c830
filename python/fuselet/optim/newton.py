"""Newton's method, made safe for losses that are not convex."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fuselet import _core
from fuselet._composed import finfo
from fuselet._core import Tensor
from fuselet._counts import at_least
from fuselet.autograd import enable_grad, grad
from fuselet.optim.elementwise import require_non_negative
from fuselet.optim.line_search import Trial
from fuselet.optim.optimizer import Group, Params
from fuselet.optim.vector import Closure, VectorOptimizer, inner

_AUTO_EXPLICIT_SIZE = 200
_MAX_EXPLICIT_SIZE = 10_000
_SEARCH_RETRIES = 25

Product = Callable[[Tensor], Tensor]


class Newton(VectorOptimizer):
    """Each `step` solves `(H + damping * I) d = -g` and searches along d, from `lr`, for a strong Wolfe step.

    Its closure returns the loss and does not call `backward`. `method` is one of:

    - "explicit": builds H, with one backward pass for each parameter, and takes the absolute values of its
      eigenvalues, so that saddle points repel (Dauphin et al.);
    - "cg": at most `max_cg_iter` conjugate gradients on products with H, ended by negative curvature;
    - "auto": explicit up to 200 parameters.
    """

    calls_backward = True

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        damping: float = 0.0,
        method: str = "auto",
        max_cg_iter: int = 50,
        tolerance_grad: float = 1e-7,
    ) -> None:
        defaults = {
            "lr": lr,
            "damping": damping,
            "method": method,
            "max_cg_iter": max_cg_iter,
            "tolerance_grad": tolerance_grad,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "damping", "tolerance_grad")
        at_least("max_cg_iter", group["max_cg_iter"], 0)
        if group["method"] not in ("auto", "explicit", "cg"):
            raise ValueError(f"method must be 'auto', 'explicit' or 'cg', but got {group['method']!r}")
        size = sum(param.numel() for param in group["params"])
        if group["method"] == "explicit" and size > _MAX_EXPLICIT_SIZE:
            raise ValueError(f"an explicit Hessian is for up to {_MAX_EXPLICIT_SIZE} parameters, not {size}")

    def _gradient(self, closure: Closure, create_graph: bool = False) -> tuple[Any, Tensor]:
        self.zero_grad()
        with enable_grad():
            loss = closure()
            if not isinstance(loss, Tensor) or any(param.grad is not None for param in self._params):
                raise RuntimeError("the closure of Newton must return the loss, without calling backward()")
            return loss.detach(), self._derivative(loss, None, create_graph)

    def _derivative(self, output: Tensor, cotangent: Tensor | None, create_graph: bool = False) -> Tensor:
        """Zero for the parameters that are frozen, or that `output` does not depend on."""
        free = [param for param in self._params if param.requires_grad]
        retain = create_graph or cotangent is not None
        found = dict(
            zip(free, grad(output, free, cotangent, retain, create_graph, allow_unused=True), strict=True)
        )
        return self._as_vector([found.get(param) for param in self._params])

    def _iterate(self, closure: Closure, group: Group, state: dict[str, Any]) -> Any:
        loss, tracked = self._gradient(closure, create_graph=True)
        gradient = tracked.detach()
        if not math.isfinite(float(loss) + (steepest := float(gradient.abs().max()))):
            raise FloatingPointError(
                f"Newton cannot start from a loss of {float(loss)} and a slope of {steepest}"
            )
        if steepest <= group["tolerance_grad"]:
            return loss

        def product(vector: Tensor) -> Tensor:
            return self._derivative(tracked, vector) if tracked.requires_grad else _core.zeros_like(vector)

        if group["method"] == "explicit" or (
            group["method"] == "auto" and len(gradient) <= _AUTO_EXPLICIT_SIZE
        ):
            direction = _solve_explicitly(product, gradient, group["damping"])
        else:
            direction = _conjugate_gradients(product, gradient, group["damping"], group["max_cg_iter"])
        if not -math.inf < float(inner(gradient, direction)) < 0:  # No curvature to go by.
            direction = -gradient
        start = Trial(0.0, float(loss), float(inner(gradient, direction)), gradient)
        self._search(
            closure, start, direction, group["lr"], 1e-9 / float(direction.abs().max()), _SEARCH_RETRIES
        )
        return loss


def _solve_explicitly(product: Product, gradient: Tensor, damping: float) -> Tensor:
    """The rows of H come from the device, and LAPACK decomposes it on the host."""
    import numpy as np

    positions = _core.arange(len(gradient), device=gradient.device)
    hessian = np.stack(
        [product((positions == i).to(gradient.dtype)).double().cpu().numpy() for i in range(len(gradient))]
    )
    if not (np.isfinite(hessian).all() and hessian.any()):
        return _core.zeros_like(gradient)
    curvatures, axes = np.linalg.eigh(hessian)
    # A curvature within rounding error of zero would give a vast step along its axis.
    noise = np.abs(curvatures).max() * min(finfo(gradient.dtype).eps, finfo().eps)
    lengths = gradient.double().cpu().numpy() @ axes / np.maximum(np.abs(curvatures) + damping, noise)
    return _core.from_numpy(-axes @ lengths).to(gradient.device, gradient.dtype)


def _conjugate_gradients(product: Product, gradient: Tensor, damping: float, iterations: int) -> Tensor:
    """Nocedal and Wright's algorithm 7.1. The tolerance shrinks with g, for superlinear convergence."""
    solution, residual, search = _core.zeros_like(gradient), -gradient, -gradient
    error = float(inner(residual, residual))
    allowed = error * min(0.01, math.sqrt(error))
    for _ in range(iterations):
        bent = product(search).add(search, alpha=damping)
        if not (curvature := float(inner(search, bent))) > 0:
            break
        solution, residual = (
            solution.add(search, alpha=error / curvature),
            residual.add(bent, alpha=-error / curvature),
        )
        previous, error = error, float(inner(residual, residual))
        if error <= allowed:
            break
        search = residual.add(search, alpha=error / previous)
    return solution
