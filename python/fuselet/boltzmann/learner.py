"""One update of a Boltzmann machine by stochastic maximum likelihood.

Centering (Montavon and Müller; Melchior, Fischer and Wiskott) measures each unit from its offset. The model
keeps plain parameters, so a centred step shows as this: when a weight moves, the biases move too, and each
layer's field at the offsets stays as it was.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from fuselet import _core, distributed
from fuselet._core import Tensor
from fuselet.boltzmann.chains import Chains
from fuselet.boltzmann.coding import Piece
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.penalties import Penalties
from fuselet.boltzmann.whitening import Whitening
from fuselet.optim import SGD, Optimizer

_OFFSET_RATE = 0.01
_TINY = 1e-30  # Lets a batch of no weight be averaged.


class Settings(NamedTuple):
    centering: bool
    whitening: bool
    init_biases: bool
    clamped_sweeps: int
    penalties: Penalties


class Learner:
    def __init__(self, model: Model, optimizer: Optimizer, chains: Chains, settings: Settings) -> None:
        settings.penalties.check(model)
        self.model, self.optimizer, self.chains, self.settings = model, optimizer, chains, settings
        self.started = False
        self.whitening = Whitening() if settings.whitening else None
        optimized = {id(p) for group in optimizer.param_groups for p in group["params"]}
        self._parameters = [*model.weights, *model.biases, *model.coding.parameters()]
        self._learned = [p.requires_grad and id(p) in optimized for p in self._parameters]
        if not any(self._learned):
            raise ValueError("the optimizer holds none of the model's parameters that require a gradient")
        # Centering moves weights and biases together, so it needs them all.
        self._centred = settings.centering and all(self._learned[: len(model.weights) + len(model.biases)])

    def start(self, pieces: Iterable[Piece]) -> None:
        """Takes the data's means. A model that has been trained or loaded keeps its parameters."""
        if (summary := self.model.coding.summarise(pieces)) is not None:
            self.model.start_from(summary, biases=self.settings.init_biases and self.model.is_fresh)
            self.started = True

    def update(self, v: Tensor, weights: Tensor | None) -> Tensor:
        """Returns the mean square of the last bias's gradient, which any NaN in the model soon reaches.

        `weights` are 1 on average over the data, so a batch of heavy samples takes a longer step.
        """
        model, settings, machine = self.model, self.settings, self.model.machine()
        if not self.started:
            pieces = distributed.gather([x if x is None else x.cpu() for x in (v, weights)])
            self.start((model.placed(x), w if w is None else model.placed(w)) for x, w in pieces)
            if not self.started:  # No sample has had any weight yet.
                return v.new_zeros(())
        positive, start = model.clamped_phase(machine, model.coding.forward(v), settings.clamped_sweeps)
        weights, worth = (None, None) if weights is None else (weights + _TINY, weights.mean())
        negative, negative_weights = self.chains.advance(machine, start, weights)
        scale_grads = [self._scale_gradient(positive, weights)] if model.coding.standardises else []

        offsets = model.offsets if self._centred else None
        if offsets is not None:
            drifts = [_mean(x, weights) - offset for x, offset in zip(positive, offsets, strict=True)]
            for offset, drift in zip(offsets, distributed.average(*_times(drifts, worth)), strict=True):
                offset.add_(drift, alpha=_OFFSET_RATE)
        if self.whitening is not None:
            self.whitening.observe(partial(_deviations, positive, weights))

        weight_grads, bias_grads = machine.gradients(
            positive, negative, offsets=offsets, sample_weights=weights, negative_weights=negative_weights
        )
        # The engine puts the biases' part of a centred step into their gradients. That is right only where
        # the step is one multiple of all gradients. Otherwise the biases follow once the weights have moved.
        following = offsets if offsets is not None and not self._steps_along_gradient() else None
        if following is not None:
            pairs = zip(positive, negative, strict=True)
            bias_grads = [_mean(free, negative_weights) - _mean(held, weights) for held, free in pairs]
        grads = [*weight_grads, *bias_grads]
        if settings.penalties.sparsity is not None:
            means = [_mean(x, weights) for x in positive]
            grads = settings.penalties.with_sparsity(model, means, offsets, grads)
        grads = settings.penalties.added(model, self._parameters, _times(grads + scale_grads, worth))
        if self.whitening is not None:
            grads[: len(weight_grads)] = map(self.whitening.apply, grads, range(len(weight_grads)))
        gap = bias_grads[-1].square().mean()
        self._descend(grads, following)
        return gap

    def _scale_gradient(self, positive: list[Tensor], weights: Tensor | None) -> Tensor:
        """Of the Gaussian units' log-scale. Z does not depend on it, so there is no model term."""
        x = positive[0]
        return 1 - _mean(x * (x - self.model.visible_means(positive)), weights)

    def _steps_along_gradient(self) -> bool:
        groups = self.optimizer.param_groups
        bends = self.whitening or self.settings.penalties.add_to_gradient or groups[0].get("weight_decay")
        return type(self.optimizer) is SGD and len(groups) == 1 and not bends

    def _descend(self, grads: list[Tensor], offsets: list[Tensor] | None) -> None:
        model, coding = self.model, self.model.coding
        for parameter, grad, learned in zip(self._parameters, grads, self._learned, strict=True):
            parameter.grad = grad if learned else None
        distributed.average_gradients(self._parameters)
        if len(model.layers) == 1 and self._learned[0]:
            # Penalties, whitening and MPI's sums may each treat a coupling's two copies differently.
            grad = model.weights[0].grad
            upper = (grad + grad.T).triu(1) / 2
            model.weights[0].grad = upper + upper.T
        before = None if offsets is None else model.inputs(offsets)
        self.optimizer.step()
        if offsets is not None and before is not None:
            for bias, old, new in zip(model.biases, before, model.inputs(offsets), strict=True):
                bias.add_(old - new)
        if coding.standardises and self._learned[-1]:
            coding.log_scale.clamp_min_(coding.least_log_scale)
        _core.evaluate()

    def state_dict(self) -> dict[str, Any]:
        state = {"started": self.started, "method": self.chains.method, "chains": self.chains.states}
        return state | ({"whitening": self.whitening.state_dict()} if self.whitening else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["method"] != self.chains.method:
            raise ValueError(f"it was trained with method={state['method']!r}, not {self.chains.method!r}")
        self.started = state["started"]
        self.chains.states = state["chains"] and [self.model.placed(x) for x in state["chains"]]
        if self.whitening and "whitening" in state:
            self.whitening.load_state_dict(state["whitening"], self.model.placed)


def _mean(x: Tensor, weights: Tensor | None) -> Tensor:
    return x.mean(0) if weights is None else (x * weights[:, None]).sum(0) / weights.sum()


def _deviations(layers: list[Tensor], weights: Tensor | None) -> list[Tensor]:
    return _times(
        [x - _mean(x, weights) for x in layers], None if weights is None else weights.sqrt()[:, None]
    )


def _times(tensors: list[Tensor], factor: Tensor | None) -> list[Tensor]:
    return tensors if factor is None else [tensor * factor for tensor in tensors]
