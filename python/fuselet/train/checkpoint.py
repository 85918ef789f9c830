"""The format of checkpoints, which `fl.save` writes as safetensors with a JSON outline."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from fuselet._core import Tensor
from fuselet.nn import Module
from fuselet.serialization import load

VERSION = 1
VERSION_KEY = "checkpoint_version"

_KINDS: dict[str, type] = {
    **dict.fromkeys(("seed", "epoch", "batch", "updates", "updates_of_run"), int),
    **dict.fromkeys(("length", "history", "ranks"), list),
    "seconds": float,
}


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    state = load(path)
    if not isinstance(state, dict) or VERSION_KEY not in state:
        raise ValueError(f"{path} is not a trainer's checkpoint")
    if state[VERSION_KEY] != VERSION:
        raise ValueError(
            f"{path} has checkpoint version {state[VERSION_KEY]}, and this Fuselet reads {VERSION}"
        )
    for name, kind in _KINDS.items():
        if not isinstance(value := state.get(name), kind) or (isinstance(value, int) and value < 0):
            raise ValueError(f"{path} is damaged: its '{name}' is {value!r:.80}")
    return state


def snapshot(state: Any) -> Any:
    """A copy on the host, which later updates leave alone."""
    if isinstance(state, Tensor):
        return state.detach().cpu().clone()
    if isinstance(state, Mapping):
        return {key: snapshot(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(snapshot, state))
    return state


def require_same(saved: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    for name, value in present.items():
        if saved[name] != value:
            raise ValueError(f"it has {name} {saved[name]}, and this run has {value}")


def broken_tensor(parts: Mapping[str, Any], states: Mapping[str, Any]) -> str | None:
    """Names a tensor of the modules that holds NaN, or an infinite parameter. A buffer may be a mask."""
    faults = {}
    for part_name, part in parts.items():
        if isinstance(part, Module):
            parameters = dict(part.named_parameters())
            for name, value in states[part_name].items():
                if isinstance(value, Tensor) and value.dtype.is_floating_point:
                    faults[f"{part_name}.{name}"] = (
                        ~value.isfinite() if name in parameters else value.isnan()
                    ).any()
    return next((name for name, fault in faults.items() if fault), None)
