"""PyTorch's requests for what Fuselet always does. They let a script that makes them run as it is."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

from fuselet import _core


class memory_format(Enum):
    """A layout to ask `to` or `contiguous` for. None has an effect, since the planner chooses."""

    contiguous_format, preserve_format, channels_last, channels_last_3d = range(4)


contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format


def compile(model: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Returns the model itself, since every step is fused. Its `state_dict` keys gain no prefix."""
    return compile if model is None else model


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Changes nothing: runs always repeat."""


def get_default_dtype() -> _core.dtype:
    """Always float32."""
    return _core.float32
