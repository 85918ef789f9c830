"""Partition functions: exact sums over small layers, and annealed importance sampling (Neal)."""

from __future__ import annotations

import math
from typing import NamedTuple

from fuselet import _core
from fuselet._core import Tensor
from fuselet.boltzmann.energy import LayeredEnergy
from fuselet.boltzmann.units import Gaussian, Layer

_MOST_BITS = 26  # Of the states of an exact log Z.
_MOST_HIDDEN_BITS = 16  # Of those of an exact free energy, for each sample.
_QUICK_WORK = 2**30  # States times units that take a few seconds.
_WEIGHTS_LIKE_A_UNIT = 256  # In what they cost.
_BLOCK = 2**20  # Elements of the states that are scored at once.
_SETTLING_SWEEPS = 100
_BASE_ROWS, _PRIOR_ROWS = 2000, 10


class Estimate(NamedTuple):
    """A figure in nats. `stderr` is that of the annealing, and 0 if `method` is "exact"."""

    value: float
    stderr: float
    method: str

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        error = f" +- {self.stderr:.2f}" if self.stderr else ""
        return f"{self.value:.2f}{error} ({self.method})"


class Enumeration:
    """Lists the states of the even layers or of the odd ones, whichever are fewer, and sums out the rest."""

    def __init__(self, model: LayeredEnergy, *, visible_given: bool) -> None:
        self.model, self.most_bits = model, _MOST_HIDDEN_BITS if visible_given else _MOST_BITS
        layers = dict(enumerate(model.layers))
        if visible_given:
            layers[0] = Layer(layers[0].units, layers[0].size - model.coding.layer.size)
        sides = [
            {i: layer for i, layer in layers.items() if i % 2 == parity and layer.size}
            for parity in range(min(2, len(layers)))
        ]
        self.listed = min(sides, key=_bits)
        self.bits = _bits(self.listed)

    def is_quick(self, rows: int = 1) -> bool:
        units = sum(layer.width for layer in self.model.layers)
        work = units + sum(weight.numel() for weight in self.model.weights) / _WEIGHTS_LIKE_A_UNIT
        return not self.listed or self.bits <= min(self.most_bits, math.log2(_QUICK_WORK / (rows * work)))

    def require_fit(self, purpose: str, remedy: str) -> None:
        if self.bits > self.most_bits:
            needs = f"needs 2^{self.bits:.4g}" if self.bits < math.inf else "has no discrete layer"
            raise ValueError(f"{purpose} can list 2^{self.most_bits} states, but the model {needs}: {remedy}")

    def log_sum(self, x: Tensor | None = None) -> Tensor:
        """log sum exp(-energy), over all states or over those that agree with each row of `x`."""
        model = self.model
        if x is not None and not self.listed:
            return model.log_marginal([x, *[None] * (len(model.layers) - 1)])
        total = math.prod(int(layer.units.values) ** layer.size for layer in self.listed.values())
        rows = 1 if x is None else len(x)
        block = max(1, _BLOCK // max(1, rows * sum(layer.width for layer in model.layers)))
        sums = _core.full((rows,), -math.inf, dtype=_core.float64, device=model.offset_0.device)
        for start in range(0, total, block):
            numbers = _core.arange(min(block, total - start), device=sums.device) + start
            scores = model.log_marginal(self._states(numbers, x)).reshape(rows, len(numbers))
            sums = _core.stack([sums, scores.logsumexp(1).double()]).logsumexp(0)
            _core.evaluate()
        return sums

    def _states(self, numbers: Tensor, x: Tensor | None) -> list[Tensor | None]:
        """The states that have these numbers, once for each row of `x`."""
        states: list[Tensor | None] = [None] * len(self.model.layers)
        place = 1
        for i, (units, size) in self.listed.items():
            radix = int(units.values)
            places = numbers.new_tensor([place * radix**digit for digit in range(size)])
            listed = units.from_digits((numbers[:, None] // places % radix).to(self.model.offset_0.dtype))
            states[i] = listed if x is None else listed.repeat(len(x), 1)
            place *= radix**size
        if x is not None:
            visible = x[:, None].expand(-1, len(numbers), -1).flatten(0, 1)
            states[0] = visible if states[0] is None else _core.cat([visible, states[0]], 1)
        return states


def _bits(layers: dict[int, Layer]) -> float:
    return sum(layer.size * math.log2(layer.units.values) for layer in layers.values())


def is_gaussian(model: LayeredEnergy) -> bool:
    return all(isinstance(layer.units, Gaussian) for layer in model.layers)


def exact(model: LayeredEnergy) -> Estimate:
    if is_gaussian(model):
        return Estimate(_gaussian_integral(model), 0.0, "exact")
    enumeration = Enumeration(model, visible_given=False)
    enumeration.require_fit("an exact log Z", "use method='ais'")
    return Estimate(enumeration.log_sum().item(), 0.0, "exact")


def _gaussian_integral(model: LayeredEnergy) -> float:
    import numpy as np

    edges = np.cumsum([0, *(layer.width for layer in model.layers)])
    upper = np.zeros((edges[-1], edges[-1]))
    for i, weight in enumerate(model.weights):
        upper[edges[i] : edges[i + 1], edges[i + 1] : edges[i + 2]] = weight.numpy(force=True)
    precisions, axes = np.linalg.eigh(np.eye(len(upper)) - upper - upper.T)
    if precisions.min() <= 0:
        return math.inf
    bias = _core.cat(list(model.biases)).numpy(force=True) @ axes
    return float((np.log(2 * np.pi / precisions) + bias**2 / precisions).sum() / 2)


def annealed(
    model: LayeredEnergy, x: Tensor | None, betas: Tensor, chains: int, *, reverse: bool
) -> Estimate:
    """Anneals from the base model to `model`, or in reverse from chains that start at rows of `x`."""
    machine, base = model.machine(), _base_for(model, x)
    if not reverse:
        states = model.noise(chains, base)
    elif x is None:
        raise ValueError("reverse AIS starts its chains at samples: pass data")
    else:
        start = model.start_at(x[_core.randint(len(x), (chains,), device=x.device)])
        states, _ = machine.sample(start, _SETTLING_SWEEPS)
    # The larger side is summed out, which leaves the least to chance.
    widths = [sum(layer.width for layer in model.layers[parity::2]) for parity in (0, 1)]
    kept = int(0 < widths[1] < widths[0])
    given = [state if i % 2 == kept else None for i, state in enumerate(states)]
    _, log_weights = machine.anneal(given, betas.flip(0) if reverse else betas, base)

    log_mean = log_weights.logsumexp(0) - math.log(chains)
    stderr = ((log_weights - log_mean).exp().var() / chains).sqrt().item()
    pairs = zip(model.layers, base, strict=True)
    log_base = sum(layer.units.log_partition(bias[None].double()).item() for layer, bias in pairs)
    value = log_base + (-log_mean if reverse else log_mean).item()
    return Estimate(value, stderr, "reverse_ais" if reverse else "ais")


def _base_for(model: LayeredEnergy, x: Tensor | None) -> list[Tensor]:
    """Any base gives a valid estimate, and one near the data gives a close one."""
    if x is None:
        return model.base_biases()
    x = x[:: -(-len(x) // _BASE_ROWS)]
    pairs = zip(model.infer(x, sweeps=5), model.offsets, strict=True)
    return model.base_biases(
        (mean.sum(0) + _PRIOR_ROWS * old) / (len(x) + _PRIOR_ROWS) for mean, old in pairs
    )
