"""Bridges to other libraries. Each submodule imports its library, so each is imported when first used."""

import importlib as _importlib
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from fuselet.interop import optuna as optuna, sklearn as sklearn


def __getattr__(name: str) -> _ModuleType:
    if name not in ("optuna", "sklearn"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
