"""Boltzmann machines in NumPy, with their exact distributions by enumeration."""

import itertools
from dataclasses import dataclass

import numpy as np

import fuselet as fl
from fuselet import _core

CATEGORIES = 3
QUADRATIC = ("gaussian", "relu")


def log_sum_exp(x, axis=None):
    top = x.max(axis, keepdims=True)
    return np.squeeze(top + np.log(np.exp(x - top).sum(axis, keepdims=True)), axis)


def values_of(kind):
    """The states of one site, and the logarithm of each one's measure. Real units get a quadrature."""
    if kind in QUADRATIC:
        low, high = (-9, 9) if kind == "gaussian" else (0, 9)
        nodes, weights = np.polynomial.legendre.leggauss(48)
        return (low + (nodes[:, None] + 1) * (high - low) / 2), np.log(weights * (high - low) / 2)
    values = {"bernoulli": [[0.0], [1.0]], "spin": [[-1.0], [1.0]], "categorical": np.eye(CATEGORIES)}[kind]
    return np.array(values), np.zeros(len(values))


def to_numpy(tensors):
    return [tensor.cpu().numpy().astype(np.float64) for tensor in tensors]


@dataclass
class Model:
    units: list
    biases: list
    weights: list

    @classmethod
    def random(cls, layers, scale=0.6, seed=0):
        """`layers` has a (kind, size) for each. The parameters are exact in float32."""
        rng = np.random.default_rng(seed)
        units, sizes = map(list, zip(*layers, strict=True))

        def normal(*shape):
            return np.round(rng.normal(size=shape) * scale * 4096) / 4096

        weights = [normal(a, b) for a, b in itertools.pairwise(sizes)]
        if len(sizes) == 1:
            upper = np.triu(normal(sizes[0], sizes[0]), 1)
            weights = [upper + upper.T]
        return cls(units, [normal(size) for size in sizes], weights)

    def on(self, device, dtype=fl.float32):
        parts = (tensors(part, device, dtype) for part in (self.biases, self.weights))
        return _core.Machine(self.units, *parts, CATEGORIES)

    def random_states(self, chains, seed=0):
        rng, states = np.random.default_rng(seed), []
        for kind, bias in zip(self.units, self.biases, strict=True):
            values = values_of(kind)[0] / (8 if kind in QUADRATIC else 1)
            sites = rng.integers(len(values), size=(chains, len(bias) // values.shape[1]))
            states.append(values[sites].reshape(chains, -1).astype(np.float32).astype(np.float64))
        return states

    def fields(self, states, layer):
        if len(self.units) == 1:
            return self.biases[0] + states[0] @ self.weights[0]
        below = states[layer - 1] @ self.weights[layer - 1] if layer > 0 else 0
        above = states[layer + 1] @ self.weights[layer].T if layer < len(self.weights) else 0
        return self.biases[layer] + below + above

    def log_weight(self, states, beta=1.0, base=None):
        total = 0
        for layer, (kind, x) in enumerate(zip(self.units, states, strict=True)):
            width = (x * x).sum(1) / 2 if kind in QUADRATIC else 0
            total += beta * ((x * (self.fields(states, layer) + self.biases[layer])).sum(1) / 2 - width)
            if base is not None:
                total += (1 - beta) * (x @ base[layer] - width)
        return total

    def enumerate(self, beta=1.0, base=None):
        """Every joint state, its probability, and log Z."""
        sites = [
            values_of(kind)
            for kind, bias in zip(self.units, self.biases, strict=True)
            for _ in range(len(bias) // values_of(kind)[0].shape[1])
        ]
        picks = np.indices([len(values) for values, _ in sites]).reshape(len(sites), -1)
        joint = np.hstack([values[pick] for (values, _), pick in zip(sites, picks, strict=True)])
        measure = sum(logs[pick] for (_, logs), pick in zip(sites, picks, strict=True))
        states = np.split(joint, np.cumsum([len(bias) for bias in self.biases])[:-1], axis=1)
        logs = self.log_weight(states, beta, base) + measure
        log_z = log_sum_exp(logs)
        return states, np.exp(logs - log_z), float(log_z)

    def exact_samples(self, chains, beta=1.0, base=None):
        states, probabilities, _ = self.enumerate(beta, base)
        rows = np.random.default_rng(1).choice(len(probabilities), chains, p=probabilities)
        return [layer[rows] for layer in states]

    def assert_distributed(self, samples, states, probabilities):
        """Holds the histogram of the discrete units, and the moments of all, to five standard errors."""
        drawn, exact, count = np.hstack(samples), np.hstack(states), len(samples[0])
        discrete = np.repeat([kind not in QUADRATIC for kind in self.units], [len(b) for b in self.biases])

        def cells(x):
            return (x[:, discrete] > 0) @ 2 ** np.arange(discrete.sum())

        assert np.isin(drawn[:, discrete], exact[:, discrete]).all()
        expected = count * np.bincount(cells(exact), probabilities, 2 ** discrete.sum())
        observed = np.bincount(cells(drawn), minlength=len(expected))
        assert not observed[expected == 0].any()
        common = expected > 10
        chi_square = ((observed - expected)[common] ** 2 / expected[common]).sum()
        assert chi_square < common.sum() + 5 * np.sqrt(2 * common.sum())

        def moments(x):
            return np.hstack([x, (x[:, :, None] * x[:, None]).reshape(len(x), -1)])

        mean = probabilities @ moments(exact)
        error = np.sqrt(probabilities @ (moments(exact) - mean) ** 2 / count)
        assert (np.abs(moments(drawn).mean(0) - mean) <= 5 * error + 1e-6).all()


def tensors(arrays, device, dtype=fl.float32):
    return [None if array is None else fl.tensor(array, dtype=dtype).to(device) for array in arrays]


SMALL_MODELS = {
    "binary": Model.random([("bernoulli", 4), ("bernoulli", 3)]),
    "spin": Model.random([("spin", 3), ("spin", 3)], 0.4),
    "gaussian": Model.random([("gaussian", 2), ("bernoulli", 3)]),
    "relu": Model.random([("spin", 3), ("relu", 2)], 0.4),
    "categorical": Model.random([("categorical", 6), ("bernoulli", 3)]),
    "deep": Model.random([("bernoulli", 2), ("spin", 2), ("bernoulli", 2), ("bernoulli", 1)]),
    "coupled": Model.random([("bernoulli", 6)]),
    "coupled spins": Model.random([("spin", 5)], 0.3),
}
