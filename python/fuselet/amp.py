"""Mixed precision."""

import threading
from contextlib import ContextDecorator
from typing import Self

from fuselet import _core


class _Outer(threading.local):
    """The settings that this thread's open `autocast` blocks will restore."""

    def __init__(self) -> None:
        self.dtypes: list[_core.dtype | None] = []


_outer = _Outer()


class autocast(ContextDecorator):
    """Runs convolutions and products in bfloat16, while parameters, statistics and losses stay float32.

    bfloat16 has the range of float32, so gradients need no scaling. `cache_enabled` is a speed hint that
    changes nothing.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _core.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if enabled and dtype not in (None, _core.bfloat16):
            raise ValueError(f"autocast: the only lower precision is bfloat16, got {dtype}")
        self._device_type = _core.device(device_type).type
        self._dtype = _core.bfloat16 if enabled else None

    def __enter__(self) -> Self:
        _outer.dtypes.append(_core.autocast_dtype(self._device_type))
        _core.set_autocast_dtype(self._device_type, self._dtype)
        return self

    def __exit__(self, *exception: object) -> None:
        _core.set_autocast_dtype(self._device_type, _outer.dtypes.pop())
