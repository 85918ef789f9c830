"""One layer of threshold units, with the two learning rules that came before backpropagation."""

from __future__ import annotations

from typing import Any, Literal

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.autograd import no_grad

Rule = Literal["perceptron", "delta"]


class Perceptron(nn.Linear):
    """One unit for two classes, or else one for each class. Calling it gives the units' weighted sums.

    With targets t of +1 and -1 and sums a, both rules add `lr * error * x` to a unit's weights:

    - "perceptron" (Rosenblatt): the error is t if a has the wrong sign or is zero, and otherwise 0;
    - "delta" (Widrow and Hoff): the error is t - a, which descends the squared error.
    """

    bias: nn.Parameter

    def __init__(self, in_features: int, classes: int = 2, rule: Rule = "perceptron") -> None:
        if classes < 2:
            raise ValueError(f"a perceptron needs at least 2 classes, but got {classes}")
        if rule not in ("perceptron", "delta"):
            raise ValueError(f"rule must be 'perceptron' or 'delta', but got {rule!r}")
        super().__init__(in_features, 1 if classes == 2 else classes)
        self.rule = rule
        targets = 2 * _core.eye(classes)[:, -self.out_features :] - 1
        self.register_buffer("targets", targets, persistent=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 2:
            raise ValueError(f"expected a batch (N, {self.in_features}), but got shape {input.shape}")
        return super().forward(input.flatten(1))

    @no_grad()
    def predict(self, x: Any) -> Tensor:
        """The class of each sample."""
        sums = self.forward(self._samples(x))
        return (sums[:, 0] > 0).long() if self.out_features == 1 else sums.argmax(1)

    @no_grad()
    def step(self, x: Tensor, labels: Tensor, lr: float = 0.01) -> Tensor:
        """Applies the rule once, averaged over a batch. Returns how many samples some unit had wrong."""
        if labels.shape != x.shape[:1]:
            raise ValueError(f"expected a label for each of {len(x)} samples, but got shape {labels.shape}")
        targets, sums = self.targets.index_select(0, labels), self.forward(x)
        wrong = targets * sums <= 0
        error = (targets * wrong if self.rule == "perceptron" else targets - sums) * (lr / len(x))
        self.weight.add_(error.T @ x.flatten(1))
        self.bias.add_(error.sum(0))
        return _core.sum(wrong.any(1))

    def fit(self, x: Any, labels: Any, epochs: int = 10, lr: float = 0.01, batch_size: int = 1) -> list[int]:
        """Goes through arrays or tensors in random order, and returns the mistakes of each epoch.

        The perceptron rule stops after an epoch without mistakes, since nothing more would change.
        """
        from fuselet.data import DataLoader, TensorDataset

        classes = _core.as_tensor(labels, device=self.weight.device)
        if not ((classes == classes.long()) & (classes >= 0) & (classes < len(self.targets))).all():
            raise ValueError(f"labels must be whole numbers from 0 to {len(self.targets) - 1}")
        loader = DataLoader(TensorDataset(self._samples(x), classes.long()), batch_size, shuffle=True)
        mistakes: list[int] = []
        for epoch in range(1, epochs + 1):
            count = classes.new_zeros((), dtype=_core.int64)
            for samples, answers in loader:
                count += self.step(samples, answers, lr)
                _core.evaluate()
            if not self.weight.isfinite().all():
                raise FloatingPointError(f"the weights are not finite in epoch {epoch}: check x, or lower lr")
            mistakes.append(int(count))
            if self.rule == "perceptron" and mistakes[-1] == 0:
                break
        return mistakes

    def _samples(self, x: Any) -> Tensor:
        return _core.as_tensor(x, dtype=self.weight.dtype, device=self.weight.device)
