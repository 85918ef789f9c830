"""scikit-learn's restricted Boltzmann machine on Fuselet's Gibbs kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from numbers import Integral, Real
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.seeds import seeded
from fuselet.nn.functional import softplus

_FLOATS = (np.float64, np.float32)
_UNITS = ["bernoulli", "bernoulli"]
_PRIME = 2**31 - 1
_ELEMENTS_PER_PIECE = 2**20


class BernoulliRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Takes the place of `sklearn.neural_network.BernoulliRBM`: PCD with one sweep an update, in data order.

    It learns in float32. Its attributes are ordinary arrays in the input's type, which may be changed or set,
    and `transform` and `score_samples` compute in that type.
    """

    components_: NDArray[Any]
    intercept_visible_: NDArray[Any]
    intercept_hidden_: NDArray[Any]
    h_samples_: NDArray[Any]

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float = 0.1,
        batch_size: int = 10,
        n_iter: int = 10,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.learning_rate, self.batch_size = n_components, learning_rate, batch_size
        self.n_iter, self.verbose, self.random_state = n_iter, verbose, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Makes `n_iter` passes over the rows of `X`, from fresh weights."""
        self._check_parameters()
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS)
        random = check_random_state(self.random_state)
        self.__dict__.update(self._first_state(X, X.dtype, random))
        for iteration in range(1, self.n_iter + 1):
            start = perf_counter()
            self._learn(X, self.batch_size, random)
            if self.verbose:
                seconds, score = perf_counter() - start, self._scores(X, check_random_state(0)).mean()
                print(
                    f"[{type(self).__name__}] Iteration {iteration}, "
                    f"pseudo-likelihood = {score:.2f}, time = {seconds:.2f}s"
                )
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Makes one update from all of `X`."""
        self._check_parameters()
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=not hasattr(self, "components_"))
        if not hasattr(self, "h_samples_"):
            self.__dict__.update(self._first_state(X, np.float64, self._stream()) | self.__dict__)
        self._learn(X, X.shape[0], self._stream())
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """The probability of each hidden unit."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        machine = _machine(*(parameters := self._parameters(X)))
        return _by_pieces(X, parameters[0], lambda v: machine.conditional([v, None])[1][1])

    def gibbs(self, v: Any) -> NDArray[Any]:
        """The visible units, as booleans, after one sweep from `v`."""
        check_is_fitted(self)
        single = np.ndim(v) == 1
        rows = check_array(np.asarray(v)[None] if single else v, accept_sparse="csr", dtype=_FLOATS)
        machine = _machine(*(parameters := self._parameters(rows)))
        with seeded(self._stream().randint(2**31)):
            drawn = _by_pieces(rows, parameters[0], lambda v: machine.sample([v, None], 1)[0][0].bool())
        return drawn[0] if single else drawn

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Each row's pseudo-log-likelihood, estimated from one unit.

        A random hash of the row chooses that unit, so a score does not depend on the rows around it.
        """
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        return self._scores(X, check_random_state(self.random_state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_parameters(self) -> None:
        for name, least in (("n_components", 1), ("batch_size", 1), ("n_iter", 0)):
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")

    def _stream(self) -> np.random.RandomState:
        if not hasattr(self, "random_state_"):
            self.random_state_: np.random.RandomState = check_random_state(self.random_state)
        return self.random_state_

    def _first_state(self, X: Any, dtype: Any, random: np.random.RandomState) -> dict[str, NDArray[Any]]:
        hidden, visible = self.n_components, X.shape[1]
        return {
            "components_": random.normal(0, 0.01, (hidden, visible)).astype(dtype, order="F"),
            "intercept_visible_": np.zeros(visible, dtype),
            "intercept_hidden_": np.zeros(hidden, dtype),
            "h_samples_": np.zeros((self.batch_size, hidden), dtype),
        }

    def _arrays(self) -> list[NDArray[Any]]:
        return [self.components_.T, self.intercept_visible_, self.intercept_hidden_]

    def _parameters(self, X: Any) -> list[Tensor]:
        """The weights (visible, hidden) and the two biases, in the type to compute `X` in."""
        dtype = np.result_type(X.dtype, self.components_.dtype)
        return [_core.from_numpy(np.asarray(array, dtype)) for array in self._arrays()]

    def _learn(self, X: Any, batch_size: int, random: np.random.RandomState) -> None:
        arrays = [*self._arrays(), self.h_samples_]
        *parameters, chains = (_core.tensor(array, dtype=_core.float32) for array in arrays)
        machine, rate = _machine(*parameters), float(self.learning_rate)
        with seeded(random.randint(2**31)):
            for piece in _pieces(X, _core.float32, batch_size):
                for start in range(0, len(piece), batch_size):
                    chains = _update(machine, parameters, piece[start : start + batch_size], chains, rate)
                    _core.evaluate()
        dtype = np.result_type(self.components_.dtype, np.float32)
        weight, *others = (np.array(tensor, dtype) for tensor in (*parameters, chains))
        self.components_ = weight.T
        self.intercept_visible_, self.intercept_hidden_, self.h_samples_ = others

    def _scores(self, X: Any, random: np.random.RandomState) -> NDArray[Any]:
        weight, visible_bias, hidden_bias = self._parameters(X)
        offset, *factors = random.randint(_PRIME, size=X.shape[1] + 1).tolist()
        hashing = _core.tensor(factors)

        def score(v: Tensor) -> Tensor:
            unit = (((v.clamp(-256, 256) * 255).long() * hashing).sum(1) + offset) % _PRIME % X.shape[1]
            change, fields = 1 - 2 * v.gather(1, unit[:, None]), v @ weight + hidden_bias
            before, after = (
                _core.unit_log_partition(_UNITS[1], f) for f in (fields, fields + change * weight[unit])
            )
            gain = change[:, 0] * visible_bias[unit] + after - before  # Of log-probability, by the flip.
            return softplus(gain) * -v.shape[1]

        return _by_pieces(X, weight, score)


def _machine(weight: Tensor, *biases: Tensor) -> _core.Machine:
    return _core.Machine(_UNITS, biases, [weight])


def _update(
    machine: _core.Machine, parameters: list[Tensor], v: Tensor, chains: Tensor, rate: float
) -> Tensor:
    """Records one step up the likelihood, and returns the chains' next hidden states."""
    positive = v, machine.conditional([v, None])[1][1]
    (fantasy, chains), (_, means) = machine.sample([None, chains], 1)
    weights, biases = machine.gradients(positive, (fantasy, means))
    for parameter, gradient in zip(parameters, weights + biases, strict=True):
        parameter.sub_(gradient, alpha=rate)
    return chains


def _pieces(X: Any, dtype: _core.dtype, multiple: int = 1) -> Iterator[Tensor]:
    """A few rows at a time, so that a sparse matrix is never dense as a whole."""
    size = max(1, _ELEMENTS_PER_PIECE // (X.shape[1] * multiple)) * multiple
    for start in range(0, X.shape[0], size):
        piece = X[start : start + size]
        yield _core.tensor(piece if isinstance(piece, np.ndarray) else piece.toarray(), dtype=dtype)


def _by_pieces(X: Any, like: Tensor, function: Callable[[Tensor], Tensor]) -> NDArray[Any]:
    return np.concatenate([function(piece).numpy() for piece in _pieces(X, like.dtype)])
