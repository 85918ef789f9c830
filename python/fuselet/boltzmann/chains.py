"""The Markov chains that estimate the gradient's model term."""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet.boltzmann.energy import States
from fuselet.boltzmann.model import Model

_METHODS = ("cd", "pcd", "noise", "pt")
_USUAL_CHAINS = 100


class Chains:
    """Runs `k` sweeps for each update. The method says from where.

    "cd" starts at the batch, "noise" at the base model, and "pcd" where the last update ended. "pt" does too,
    with a ladder of tempered copies for each chain, and a round of swaps for each sweep.
    """

    def __init__(self, model: Model, method: str, k: int, chains: int | None, temperatures: Any) -> None:
        if method not in _METHODS:
            raise ValueError(f"method must be one of {_METHODS}, but got {method!r}")
        if temperatures is not None and method != "pt":
            raise ValueError(f"temperatures is for method='pt', but the method is {method!r}")
        self.model, self.method, self.k = model, method, positive("k", k)
        self.count = None if chains is None else positive("chains", chains)
        self.betas = model.ladder(10 if temperatures is None else temperatures) if method == "pt" else None
        self.states: States | None = None  # Kept from one update to the next, by "pcd" and "pt".
        self.latest: list[Tensor] | None = None
        self.swap_rates: Tensor | None = None

    def advance(
        self, machine: _core.Machine, start: States, weights: Tensor | None
    ) -> tuple[list[Tensor], Tensor | None]:
        """Takes the batch's states and weights. Returns what stands for each layer, and the rows' weights."""
        model, chains = self.model, self.count or _USUAL_CHAINS
        if self.betas is not None:
            states = self._temper(machine, self.betas, chains)
            evens = [None if i % 2 else state for i, state in enumerate(states)]
            means = machine.conditional(evens)[1] if len(states) > 1 else states
        elif self.method == "cd":
            if self.count is not None:
                weights, *start = _cycled([weights, *start], chains)
            states, means = machine.sample(list(start), self.k)
        elif self.method == "noise":
            states, means = machine.sample(list(model.noise(chains)), self.k)
        else:
            states, means = machine.sample(list(self.states or _cycled(start, chains)), self.k)
            self.states = states
        # The odd layers were drawn last, so their means can stand in for them, with less variance.
        self.latest = [means[i] if i % 2 else state for i, state in enumerate(states)]
        return self.latest, weights if self.method == "cd" else None

    def _temper(self, machine: _core.Machine, betas: Tensor, chains: int) -> list[Tensor]:
        base = self.model.base_biases()
        start = self.states or self.model.ladders(chains, len(betas))
        states, self.swap_rates = machine.temper(list(start), self.model.placed(betas), self.k, base=base)
        self.states = states
        return [state[:, 0] for state in states]


def _cycled(tensors: States, rows: int) -> list[Tensor | None]:
    return [x if x is None else x[_core.arange(rows, device=x.device) % len(x)] for x in tensors]
