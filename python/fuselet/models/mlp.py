"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from fuselet import nn


class MLP(nn.Sequential):
    """Dense layers of `sizes`, from the inputs to the outputs. Each sample is flattened first.

    `batch_norm`, `activation` and `dropout` follow each hidden layer. `input_dropout` acts on the inputs.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Callable[[], nn.Module] = nn.ReLU,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        batch_norm: bool = False,
    ) -> None:
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"an MLP needs positive sizes for its inputs and its outputs, but got {sizes}")
        # Dropout layers are there at any rate, so that the keys of the weights do not depend on it.
        super().__init__(nn.Flatten(), nn.Dropout(input_dropout))
        for inputs, outputs in pairwise(sizes[:-1]):
            self.append(nn.Linear(inputs, outputs, bias=not batch_norm))
            if batch_norm:
                self.append(nn.BatchNorm1d(outputs))
            self.extend([activation(), nn.Dropout(dropout)])
        self.append(nn.Linear(sizes[-2], sizes[-1]))
