"""Splits a nested object into named arrays and a JSON outline, and joins them again.

In the outline, numbers, strings, None and lists stand for themselves. All else is an object of one key:
{"tuple": [...]}, {"dict": [[key, value], ...]}, {"tensor": name} or {"array": name}. A tensor's name is its
path with dots between the keys, so other programs see a flat state_dict under its own keys.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from fuselet import _core
from fuselet._arrays import dtype_name, host_array, memory_order, tensor_in_order
from fuselet._core import Tensor
from fuselet.serialization.container import METADATA_KEY, Entry, own_metadata

FORMAT_VERSION = "1"
MAX_DEPTH = 100
MAX_ITEMS = 5_000_000

_VERSION_KEY, _OUTLINE_KEY, _ORDERS_KEY = "fuselet.version", "fuselet.outline", "fuselet.orders"
# Files of other programs may hold dtypes that tensors lack. These hold all of their values.
_WIDER = {"float16": "float32", "int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}


def flatten(obj: Any) -> tuple[dict[str, Entry], dict[str, str]]:
    """Returns the arrays and the metadata of a safetensors file."""
    writer = _OutlineWriter()
    outline = json.dumps(writer.outline(obj, ()), separators=(",", ":"))
    metadata = {"format": "pt", _VERSION_KEY: FORMAT_VERSION, _OUTLINE_KEY: outline}
    return writer.entries, metadata | ({_ORDERS_KEY: json.dumps(writer.orders)} if writer.orders else {})


def unflatten(entries: dict[str, Entry], metadata: dict[str, str], device: _core.device) -> Any:
    own_keys = own_metadata(metadata).keys()
    if not own_keys:
        return {name: _tensor(name, entry, device) for name, entry in entries.items()}
    if (version := metadata.get(_VERSION_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this Fuselet reads version {FORMAT_VERSION}")
    # Damage to the keys may have taken the checksum with it.
    if own_keys - {_ORDERS_KEY} != {_VERSION_KEY, _OUTLINE_KEY}:
        raise ValueError("it is damaged: its metadata has the wrong keys")

    def rebuild(node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise RecursionError
        match node:
            case None | int() | float() | str():
                return node
            case list():
                return [rebuild(item, depth + 1) for item in node]
            case {"tuple": list(items)}:
                return tuple(rebuild(items, depth))
            case {"dict": list(pairs)}:
                return {rebuild(key, depth + 1): rebuild(value, depth + 1) for key, value in pairs}
            # Each is used once, so that the result cannot be much larger than the file.
            case {"tensor": name}:
                return _tensor(name, entries.pop(name), device, orders.get(name))
            case {"array": name}:
                return entries.pop(name).array
        raise TypeError(f"unknown item {str(node)[:80]}")

    try:
        orders = dict(json.loads(metadata.get(_ORDERS_KEY, "{}")))
        return rebuild(json.loads(metadata[_OUTLINE_KEY]), 0)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"its outline is damaged ({error!r})") from error


class _OutlineWriter:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.orders: dict[str, list[int]] = {}
        self._items = 0

    def outline(self, value: Any, path: tuple[Any, ...]) -> Any:
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, list | tuple):
            self._enter(value, path)
            items = [self.outline(item, (*path, i)) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            self._enter(value, path)
            return {
                "dict": [[self.outline(x, (*path, key)) for x in (key, item)] for key, item in value.items()]
            }
        if isinstance(value, Tensor):
            host = value.detach().cpu()
            name = self._add(Entry(dtype_name(host.dtype), host_array(host)), path)
            if order := memory_order(host):
                self.orders[name] = order
            return {"tensor": name}
        if type(value) in (np.ndarray, np.memmap):
            return {"array": self._add(Entry(value.dtype.name, value), path)}
        if isinstance(value, np.bool | np.integer | np.float16 | np.float32):
            return value.item()
        hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
        where = f" at '{_dotted(path)}'" if path else ""
        raise TypeError(f"cannot save the {type(value).__module__}.{type(value).__name__}{where}{hint}")

    def _enter(self, container: Sized, path: tuple[Any, ...]) -> None:
        if len(path) >= MAX_DEPTH:
            raise ValueError(
                f"cannot save an object that contains itself or is nested more than {MAX_DEPTH} deep"
            )
        self._items += len(container)
        if self._items > MAX_ITEMS:
            raise ValueError(f"cannot save more than {MAX_ITEMS} separate items; put long lists into tensors")

    def _add(self, entry: Entry, path: tuple[Any, ...]) -> str:
        name = _dotted(path) if path else "tensor"
        while name in self.entries or name == METADATA_KEY:
            name += f"~{len(self.entries)}"
        self.entries[name] = entry
        return name


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path)).encode(errors="replace").decode()


def _tensor(name: str, entry: Entry, device: _core.device, order: Any = None) -> Tensor:
    if entry.dtype == "uint64":
        raise ValueError(f"'{name}' has the unsupported dtype U64")
    if order is not None and sorted(order) != list(range(entry.array.ndim)):
        raise ValueError(f"'{name}' has {entry.array.ndim} axes, but the order {str(order)[:80]}")
    array = entry.array.astype(_WIDER.get(entry.dtype, entry.array.dtype), copy=False)
    return tensor_in_order(array, order, _core.bfloat16 if entry.dtype == "bfloat16" else None, device)
