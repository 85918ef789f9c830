"""PyTorch's newer way to ask for a GPU without naming its maker."""

from fuselet import _core
from fuselet.cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> _core.device | None:
    """None without a GPU, whatever `check_available` says."""
    return _core.device("cuda") if is_available() else None
