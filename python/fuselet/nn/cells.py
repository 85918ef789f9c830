"""Recurrent cells, which take one time at each call."""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor, _recurrent_layer
from fuselet._signatures import naming_wrong_types
from fuselet.nn._arguments import listed, settings
from fuselet.nn.module import Device
from fuselet.nn.recurrent import Recurrent, plain_mode


class RNNCellBase(Recurrent):
    """From (batch, input_size) and a state (batch, hidden_size) to the next state. The batch is optional."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        bias: bool,
        device: Device,
        dtype: _core.dtype | None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_pass("", input_size, 0, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    @naming_wrong_types
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: expected a 1-d or 2-d input, but got shape {input.shape}"
            )
        state = self._state_parts(hx, input.ndim)
        if input.ndim == 2:
            state = self._advance(input, state)
        else:
            state = [part[0] for part in self._advance(input[None], [part[None] for part in state])]
        return tuple(state) if len(state) > 1 else state[0]

    def _advance(self, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        y, _, *c = _recurrent_layer(self._cell, x, self._weights(0), state, [], False)
        return [y, *c]

    def extra_repr(self) -> str:
        return listed(f"{self.input_size}, {self.hidden_size}", settings(self, bias=True))


class RNNCell(RNNCellBase):
    """One time of an `RNN`: from (N, input_size) and h (N, hidden_size) to the next h."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__(plain_mode(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return listed(super().extra_repr(), settings(self, nonlinearity="tanh"))


class LSTMCell(RNNCellBase):
    """One time of an `LSTM`: from (N, input_size) and a pair (h, c) of (N, hidden_size) to the next."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One time of a `GRU`: from (N, input_size) and h (N, hidden_size) to the next h."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)
