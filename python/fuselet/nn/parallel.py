"""`DataParallel`, for scripts that wrap their model in it. `fuselet.distributed` uses several GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet._core import Tensor
from fuselet.nn.module import Device, Module


class DataParallel(Module):
    """Runs `module` on the one device that it is on, and moves tensor arguments there.

    The keys of its `state_dict` start with "module.", as in PyTorch.
    """

    def __init__(self, module: Module, device_ids: Sequence[Device] | None = None) -> None:
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError("DataParallel uses one device; for several, see fuselet.distributed")
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel: expected a Module, but got {type(module).__name__}")
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        first = next(self.module.parameters(), None)

        def moved(value: Any) -> Any:
            return value.to(first.device) if first is not None and isinstance(value, Tensor) else value

        return self.module(*map(moved, args), **{name: moved(value) for name, value in kwargs.items()})
