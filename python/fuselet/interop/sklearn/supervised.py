"""A net and its trainer as a classifier or a regressor."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fuselet import _core, models, optim
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.data import Batches, as_dataset
from fuselet.data.seeds import seeded
from fuselet.nn import Module
from fuselet.train import Trainer

FLOATS = (np.float64, np.float32)
_ROWS_PER_PREDICTION = 256


class _Net(BaseEstimator):  # type: ignore[misc]
    """`model` is None for dense layers of `hidden_layer_sizes`, a name or pattern for `fl.models.classifier`,
    a module to start from a copy of, or a function (sample shape, outputs) that returns a module.

    `input_shape` unfolds each row, for instance to (1, 28, 28). `optimizer` is called with the parameters,
    `lr` and `weight_decay`, and is AdamW by default. With `patience`, a share `validation_fraction` of the
    rows decides when to stop. `loss`, `schedule` and `augment` are as for `fl.Trainer`. Inputs of float32 are
    computed in float32, which is the fastest, and all others in float64.
    """

    def __init__(
        self,
        model: str | Module | Callable[[tuple[int, ...], int], Module] | None = None,
        *,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        dropout: float = 0.0,
        input_shape: Sequence[int] | None = None,
        epochs: int = 50,
        batch_size: int = 64,
        learning_rate: float = 0.003,
        weight_decay: float = 0.0,
        optimizer: Callable[..., optim.Optimizer] | None = None,
        loss: Callable[..., Tensor] | None = None,
        schedule: Any = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        patience: int | None = None,
        validation_fraction: float = 0.1,
        device: str = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.model, self.hidden_layer_sizes, self.dropout = model, hidden_layer_sizes, dropout
        self.input_shape, self.epochs, self.batch_size = input_shape, epochs, batch_size
        self.learning_rate, self.weight_decay, self.optimizer = learning_rate, weight_decay, optimizer
        self.loss, self.schedule, self.augment = loss, schedule, augment
        self.patience, self.validation_fraction = patience, validation_fraction
        self.device, self.random_state, self.verbose = device, random_state, verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _validated(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        return validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS, allow_nd=True, **options)

    def _train(self, X: Any, y: NDArray[Any], weights: NDArray[Any] | None, outputs: int) -> Self:
        shape = tuple(X.shape[1:] if self.input_shape is None else self.input_shape)
        if math.prod(shape) != math.prod(X.shape[1:]):
            raise ValueError(f"input_shape {shape} does not fit samples of shape {X.shape[1:]}")
        random, validation = check_random_state(self.random_state), None
        dtype = _core.float32 if X.dtype == np.float32 else _core.float64
        if self.patience is not None:
            kept, held = train_test_split(
                np.arange(len(y)), test_size=self.validation_fraction, random_state=random
            )
            validation = _dataset(
                shape, dtype, X[held], y[held], *([] if weights is None else [weights[held]])
            )
            X, y, weights = X[kept], y[kept], None if weights is None else weights[kept]
        with seeded(random.randint(2**31)):
            model = self._build(shape, outputs).to(self.device, dtype)
            rule = self.optimizer or optim.AdamW
            optimizer = rule(model.parameters(), lr=self.learning_rate, weight_decay=self.weight_decay)
            self.history_ = Trainer(model, optimizer, self.loss, (), schedule=self.schedule).fit(
                _dataset(shape, dtype, X, y, *([] if weights is None else [weights])),
                self.epochs,
                batch_size=self.batch_size,
                augment=self.augment,
                validation=validation,
                patience=self.patience,
                progress=bool(self.verbose),
            )
        model.zero_grad()
        self.model_, self.input_shape_, self.n_outputs_ = model.eval(), shape, outputs
        self.n_iter_ = len(self.history_.rows)
        return self

    def _build(self, shape: tuple[int, ...], outputs: int) -> Module:
        if self.model is None:
            hidden = np.atleast_1d(self.hidden_layer_sizes).tolist()
            return models.MLP([math.prod(shape), *hidden, outputs], dropout=self.dropout)
        if isinstance(self.model, str):
            return models.classifier(self.model, shape, outputs)
        return copy.deepcopy(self.model) if isinstance(self.model, Module) else self.model(shape, outputs)

    def _outputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        X, like, outputs = self._validated(X, reset=False), next(self.model_.parameters()), []
        if math.prod(X.shape[1:]) != math.prod(self.input_shape_):
            raise ValueError(f"samples must have shape {self.input_shape_}, but have {X.shape[1:]}")
        with no_grad():
            for (x,) in Batches(
                _dataset(self.input_shape_, like.dtype, X), _ROWS_PER_PREDICTION, device=like.device
            ):
                outputs.append(self.model_(x).reshape(len(x), -1).cpu())
                _core.evaluate()
        if outputs[0].shape[1] != self.n_outputs_:
            raise ValueError(f"the model must have {self.n_outputs_} outputs, but has {outputs[0].shape[1]}")
        return _core.cat(outputs)


class Classifier(ClassifierMixin, _Net):  # type: ignore[misc]
    __doc__ = f"""Trains a net with one output for each class, by cross-entropy.\n\n    {_Net.__doc__}"""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a fresh net on rows `X` and labels `y` of any kind."""
        X, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return self._train(X, labels, _normalised(sample_weight, len(y)), len(self.classes_))

    def predict(self, X: Any) -> Any:
        """The likeliest of `classes_` for each row."""
        labels = self._outputs(X).argmax(1).numpy()
        return self.classes_[labels]

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(rows, classes), in the order of `classes_`."""
        return np.array(self._outputs(X).softmax(1))

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """The logarithm of `predict_proba`."""
        return np.array(self._outputs(X).log_softmax(1))


class Regressor(MultiOutputMixin, RegressorMixin, _Net):  # type: ignore[misc]
    __doc__ = f"""Trains a net on standardised targets, by their mean squared error.\n\n    {_Net.__doc__}"""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a fresh net on rows `X` and targets (rows) or (rows, targets)."""
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        y, weights = check_array(y, ensure_2d=False, dtype=np.float64), _normalised(sample_weight, len(y))
        self.target_mean_ = np.average(y, 0, weights)
        spread = np.sqrt(np.average((y - self.target_mean_) ** 2, 0, weights))
        self.target_scale_ = np.where(spread > 0, spread, 1)
        targets = ((y - self.target_mean_) / self.target_scale_).reshape(len(y), -1)
        return self._train(X, targets, weights, targets.shape[1])

    def predict(self, X: Any) -> Any:
        """In the units of the targets."""
        outputs = self._outputs(X).numpy().reshape(-1, *self.target_mean_.shape)
        return outputs * self.target_scale_ + self.target_mean_


def _dataset(shape: tuple[int, ...], dtype: _core.dtype, *arrays: Any) -> Any:
    dataset = as_dataset(arrays, dtype=dtype)
    return (
        dataset if dataset.sample_shape == shape else dataset.with_transform(lambda x: x.reshape(-1, *shape))
    )


def _normalised(sample_weight: Any, samples: int) -> NDArray[Any] | None:
    """With a mean of 1, a weight of 2 counts as the same row twice."""
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (samples,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight must be {samples} weights of at least 0, not all zero, but is {weights}"
        )
    normalised: NDArray[Any] = weights / weights.mean()
    return normalised
