"""Recurrent layers. Each layer and direction runs over all times as one step of the plan."""

from __future__ import annotations

import math
import warnings
from typing import Any

from fuselet import _core
from fuselet._core import Tensor, _recurrent_layer
from fuselet._signatures import naming_wrong_types
from fuselet.nn import init
from fuselet.nn._arguments import listed, settings
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter
from fuselet.nn.utils.rnn import PackedSequence

# In the engine's order, with the number of gates.
_MODES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}
_MAX_LAYERS = 10_000
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', but got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class Recurrent(Module):
    """What layers and cells share: the weights of some passes, and the form of the state."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {tuple(_MODES)}, but got {mode!r}")
        if input_size < 1 or hidden_size < 1:
            raise ValueError(
                f"input_size and hidden_size must be positive, but got {input_size, hidden_size}"
            )
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        self._cell = list(_MODES).index(mode)
        self._passes: list[list[str | None]] = []  # For each, the names of the `_WEIGHTS` that it has.

    def _add_pass(
        self, suffix: str, features: int, projected: int, device: Device, dtype: _core.dtype | None
    ) -> None:
        rows = _MODES[self.mode] * self.hidden_size
        bias = (rows,) if self.bias else None
        projection = (projected, self.hidden_size) if projected else None
        shapes = [(rows, features), (rows, projected or self.hidden_size), bias, bias, projection]
        self._passes.append(
            [name + suffix if shape else None for name, shape in zip(_WEIGHTS, shapes, strict=True)]
        )
        for name, shape in zip(self._passes[-1], shapes, strict=True):
            if name and shape:
                self.register_parameter(name, Parameter(_core.empty(shape, device=device, dtype=dtype)))

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _weights(self, index: int) -> list[Tensor | None]:
        return [getattr(self, name) if name else None for name in self._passes[index]]

    def _state_parts(self, hx: Any, rank: int) -> list[Tensor]:
        """[h], an LSTM's [h, c], or nothing for zeros."""
        if hx is None:
            return []
        is_lstm = self.mode == "LSTM"
        parts = list(hx) if isinstance(hx, tuple | list) else [hx]
        if len(parts) != 1 + is_lstm or not all(isinstance(part, Tensor) for part in parts):
            raise TypeError(
                f"{type(self).__name__}: the state must be {'a pair (h, c)' if is_lstm else 'a tensor'}"
            )
        if any(part.ndim != rank for part in parts):
            shapes = " and ".join(str(part.shape) for part in parts)
            raise RuntimeError(
                f"{type(self).__name__}: this input needs a {rank}-d state, but got shape {shapes}"
            )
        return parts


class RNNBase(Recurrent):
    """From (times, batch, input_size) to (times, batch, directions * hidden_size), and the last state.

    The input may also lack the batch, or be a `PackedSequence`. States are (layers * directions, batch,
    hidden_size) even with `batch_first`. `dropout` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        if not 1 <= num_layers <= _MAX_LAYERS:
            raise ValueError(f"num_layers must lie between 1 and {_MAX_LAYERS}, but got {num_layers}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must lie in [0, 1], but got {dropout}")
        if dropout and num_layers == 1:
            warnings.warn("dropout falls between layers, so with num_layers=1 there is none", stacklevel=3)
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(f"proj_size needs an LSTM, and must be below hidden_size, but got {proj_size}")
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        directions = ("", "_reverse")[: 1 + bidirectional]
        for layer in range(num_layers):
            features = len(directions) * (proj_size or hidden_size) if layer else input_size
            for direction in directions:
                self._add_pass(f"_l{layer}{direction}", features, proj_size, device, dtype)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[w for w in self._weights(index) if w is not None] for index in range(len(self._passes))]

    def flatten_parameters(self) -> None:
        """A speed hint for PyTorch. Here the weights need no common buffer."""

    @naming_wrong_types
    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            state = _reordered(self._state_parts(hx, 3), input.sorted_indices)
            data, state = self._run(input.data, state, input.batch_sizes.tolist())
            output, state = input._replace(data=data), _reordered(state, input.unsorted_indices)
        elif input.ndim == 3:
            x = input.transpose(0, 1) if self.batch_first else input
            y, state = self._run(x, self._state_parts(hx, 3), [])
            output = y.transpose(0, 1) if self.batch_first else y
        elif input.ndim == 2:
            y, state = self._run(
                input.unsqueeze(1), [part.unsqueeze(1) for part in self._state_parts(hx, 2)], []
            )
            output, state = y.squeeze(1), [part.squeeze(1) for part in state]
        else:
            raise ValueError(
                f"{type(self).__name__}: expected a 2-d or 3-d input, but got shape {input.shape}"
            )
        return output, tuple(state) if len(state) > 1 else state[0]

    def _run(self, x: Tensor, first: list[Tensor], batch_sizes: list[int]) -> tuple[Tensor, list[Tensor]]:
        for part in first:
            if len(part) != len(self._passes):
                raise RuntimeError(
                    f"{type(self).__name__}: expected a state for {len(self._passes)} layers and directions, "
                    f"but got shape {part.shape}"
                )
        lasts: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            if layer:
                x = _core.dropout(x, self.dropout, self.training)
            outputs = []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                index = len(lasts)
                state = [part[index] for part in first]
                y, *last = _recurrent_layer(self._cell, x, self._weights(index), state, batch_sizes, reverse)
                outputs.append(y)
                lasts.append(last)
            x = _core.cat(outputs, -1) if self.bidirectional else y
        return x, [_core.stack(parts) for parts in zip(*lasts, strict=True)]

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}
        options = settings(self, proj_size=0, **defaults)
        return listed(f"{self.input_size}, {self.hidden_size}", options)


def _reordered(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    if order is None:
        return state
    if any(part.shape[1] != len(order) for part in state):
        raise RuntimeError(f"expected a state for {len(order)} sequences, but got shape {state[0].shape}")
    return [part.index_select(1, order) for part in state]


class RNN(RNNBase):
    """h = tanh(W_ih x + b_ih + W_hh h + b_hh), or the same with ReLU. `RNNBase` has the other options."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *options: Any,
        **named: Any,
    ) -> None:
        super().__init__(plain_mode(nonlinearity), input_size, hidden_size, num_layers, *options, **named)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, whose state is a pair (h, c). `RNNBase` has the options."""

    def __init__(self, input_size: int, hidden_size: int, *options: Any, **named: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *options, **named)


class GRU(RNNBase):
    """Gated recurrent units. `RNNBase` has the options."""

    def __init__(self, input_size: int, hidden_size: int, *options: Any, **named: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *options, **named)
