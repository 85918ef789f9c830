"""Mixed precision."""

import threading
from contextlib import ContextDecorator
from typing import Any, Self

from fuselet import _core

__all__ = ["GradScaler", "autocast"]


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


class GradScaler:
    """Lets a loop that was written for float16 run. bfloat16 needs no scaling, so the scale is always 1.

    A step is never skipped, also where a gradient is not finite.
    """

    def __init__(self, device: str = "cuda", *, enabled: bool = True) -> None:
        self._enabled = enabled

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
