"""Small Boltzmann machines, and their distributions by brute force in NumPy.

Every model is written as one vector of units s with the energy -b.s - sJs/2 + (s^2/2 for continuous units). A
continuous unit takes its values from a fine grid.
"""

import itertools

import numpy as np

import fuselet as fl
from fuselet.boltzmann import DBM, RBM, BoltzmannMachine

_STEP = 0.05
_GRIDS = {"gaussian": np.arange(-9, 9, _STEP), "relu": np.arange(_STEP / 2, 9, _STEP)}
_VALUES = {"bernoulli": np.array([0.0, 1.0]), "spin": np.array([-1.0, 1.0])} | _GRIDS

MODELS = {
    "rbm": lambda: RBM(4, 3),
    "spin rbm": lambda: RBM(3, 3, "spin", "spin"),
    "potts rbm": lambda: RBM(2, 3, "categorical", categories=3),
    "gaussian hidden": lambda: RBM(3, 1, hidden="gaussian"),
    "relu hidden": lambda: RBM(3, 1, hidden="relu"),
    "gaussian visible": lambda: RBM(1, 3, "gaussian"),
    "fully visible": lambda: BoltzmannMachine(4),
    "general": lambda: BoltzmannMachine(3, 2, "spin"),
    "dbm": lambda: DBM([3, 2, 3]),
    "deeper dbm": lambda: DBM([3, 2, 2, 2], hidden="spin"),
}
DISCRETE = [name for name in MODELS if name != "gaussian visible"]


def random_model(name, device="cpu", scale=0.7):
    model, random = MODELS[name](), np.random.default_rng(1)
    with fl.no_grad():
        for parameter in (*model.weights, *model.biases):
            values = random.normal(0, scale, parameter.shape)
            if isinstance(model, BoltzmannMachine) and parameter.ndim == 2:
                values = np.triu(values, 1) + np.triu(values, 1).T
            parameter.copy_(fl.tensor(values))
    return model.to(device)


class Exact:
    """All `states` (count, units) of a model with their `probabilities`. The visible columns come first."""

    def __init__(self, model, temperature=1.0):
        self.edges = np.cumsum([0, *(layer.width for layer in model.layers)])
        self.width, self.is_general = model.coding.layer.width, len(model.layers) == 1
        options, continuous = [], []
        for units, size in model.layers:
            one_hot = units.name == "categorical"
            options += [np.eye(units.categories) if one_hot else _VALUES[units.name][:, None]] * size
            continuous += [units.name in _GRIDS] * (size * units.categories)
        self.states = s = np.array([np.concatenate(parts) for parts in itertools.product(*options)])

        self.couplings = np.zeros((s.shape[1], s.shape[1]))
        for block, weight in zip(self._blocks(), model.weights, strict=True):
            self.couplings[block] = array(weight)
            self.couplings.T[block] = array(weight)
        self.bias = np.concatenate([array(bias) for bias in model.biases])
        energy = s**2 @ np.array(continuous) / 2 - s @ self.bias - (s @ self.couplings * s).sum(1) / 2
        weights = np.exp(-energy / temperature) * _STEP ** sum(continuous)
        self.log_z, self.probabilities = np.log(weights.sum()), weights / weights.sum()
        self.visible, self.pattern = np.unique(s[:, : self.width], axis=0, return_inverse=True)
        self.marginal = np.bincount(self.pattern, self.probabilities)

    def _blocks(self):
        spans = [slice(*pair) for pair in itertools.pairwise(self.edges)]
        return [(spans[0], spans[0])] if self.is_general else list(itertools.pairwise(spans))

    def index_of(self, x):
        """Of the nearest visible pattern."""
        return np.abs(x[:, None] - self.visible).sum(2).argmin(1)

    def histogram(self, x):
        return np.bincount(self.index_of(x), minlength=len(self.visible)) / len(x)

    def posterior(self, x, sample_weights=None):
        """The probability of each state when the visible units follow the data `x`."""
        frequencies = np.bincount(self.index_of(x), sample_weights, len(self.visible))
        return self.probabilities * (frequencies / frequencies.sum() / self.marginal)[self.pattern]

    def mean_field(self, x):
        """The same, but with the product of two-valued hidden units that is nearest to each posterior."""
        hidden, total = self.states[:, self.width :], 0
        low, high = hidden.min(0), hidden.max(0)
        for index, frequency in enumerate(self.histogram(x)):
            means = np.concatenate([self.visible[index], (low + high) / 2])
            for _ in range(100):
                on = 1 / (1 + np.exp(-(high - low) * (self.bias + means @ self.couplings)[self.width :]))
                means[self.width :] = (means[self.width :] + low + (high - low) * on) / 2
            total += frequency * (self.pattern == index) * np.where(hidden == high, on, 1 - on).prod(1)
        return total

    def gradients(self, clamped, offsets=0.0):
        """The weights' and then the biases', given each state's probability in the clamped phase."""
        excess, s = self.probabilities - clamped, self.states - offsets
        pairs = (s.T * excess) @ s * (1 - np.eye(s.shape[1]))
        return [pairs[block] for block in self._blocks()] + np.split(excess @ s, self.edges[1:-1])


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def assert_frequencies(found, expected, samples):
    """Pearson's statistic must be within 5 deviations of its mean. Rare cells are pooled."""
    rare = expected * samples < 5
    found, expected = (np.append(p[~rare], p[rare].sum() + 1e-4) for p in (found, expected))
    statistic, freedom = samples * ((found - expected) ** 2 / expected).sum(), len(found) - 1
    assert statistic < freedom + 5 * np.sqrt(2 * freedom), (statistic, found, expected)
