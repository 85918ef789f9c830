"""Writes a tree of Fuselet's own layers as JSON, and builds it again.

A layer is its class's name, its plain attributes, the shapes of its tensors, and its children. So a net
that was edited after it was made, such as a ResNet with a new head, is described as it now is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fuselet import _core, models  # noqa: F401  Importing the models is what makes their classes known.
from fuselet._arrays import dtype_name
from fuselet._core import Tensor
from fuselet.nn import Module, Parameter

_PACKAGES = ("fuselet.nn.", "fuselet.models.")
_BOOKKEEPING = vars(Module()).keys()
_DTYPES = {dtype_name(value): value for value in vars(_core).values() if isinstance(value, _core.dtype)}


class _UndescribableError(Exception):
    pass


def describe_layers(model: Module) -> dict[str, Any] | None:
    """None if the model depends on code of the user's, such as a class or a hook."""
    try:
        return _describe(model, _known_classes())
    except _UndescribableError:
        return None


def build_layers(layers: dict[str, Any]) -> Module:
    """Its tensors are zero until a `state_dict` is loaded."""
    return _build(layers, _known_classes())


def rebuild(description: dict[str, Any]) -> Module:
    return build_layers(description["layers"])


def _known_classes() -> dict[str, type[Module]]:
    def family(kind: type[Module]) -> Iterator[type[Module]]:
        if kind.__module__.startswith(_PACKAGES):
            yield kind
            for child in kind.__subclasses__():
                yield from family(child)

    return {kind.__name__: kind for kind in family(Module)}


def _describe(module: Module, known: dict[str, type[Module]]) -> dict[str, Any]:
    name, members = type(module).__name__, module._members
    if known.get(name) is not type(module) or module._hooks:
        raise _UndescribableError
    settings = {k: v for k, v in vars(module).items() if k not in _BOOKKEEPING and not module._kind_of(k)}
    unsaved = module._non_persistent_buffers_set
    tables = {
        "settings": {key: _plain(value) for key, value in settings.items()},
        "parameters": {key: _layout(tensor) for key, tensor in members["parameter"].items()},
        "buffers": {key: _layout(tensor) for key, tensor in members["buffer"].items()},
        # The weights' file lacks these buffers.
        "constants": {k: b.tolist() for k, b in members["buffer"].items() if k in unsaved and b is not None},
        "children": {k: None if m is None else _describe(m, known) for k, m in members["module"].items()},
    }
    return {"class": name} | {key: table for key, table in tables.items() if table}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    if hasattr(value, "item") and not isinstance(value, Tensor) and value.ndim == 0:  # A NumPy scalar.
        return value.item()
    raise _UndescribableError


def _layout(tensor: Tensor | None) -> list[Any] | None:
    return None if tensor is None else [dtype_name(tensor.dtype), *tensor.shape]


def _build(layer: dict[str, Any], known: dict[str, type[Module]]) -> Module:
    if layer["class"] not in known:
        raise ValueError(f"'{layer['class']}' is not one of Fuselet's layers")
    module = object.__new__(known[layer["class"]])
    Module.__init__(module)
    for name, value in layer.get("settings", {}).items():
        if name in _BOOKKEEPING or name.startswith("__") or callable(getattr(type(module), name, None)):
            raise ValueError(f"'{name}' is not a setting of {layer['class']}")
        vars(module)[name] = _tupled(value)
    for name, layout in layer.get("parameters", {}).items():
        module.register_parameter(name, None if layout is None else Parameter(_zeros(*layout)))
    for name, layout in layer.get("buffers", {}).items():
        module.register_buffer(name, None if layout is None else _zeros(*layout))
    for name, values in layer.get("constants", {}).items():
        like = module._members["buffer"][name]
        module.register_buffer(name, _core.tensor(values, dtype=like.dtype), persistent=False)
    for name, child in layer.get("children", {}).items():
        module.add_module(name, None if child is None else _build(child, known))
    return module


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def _zeros(dtype: str, *shape: int) -> Tensor:
    return _core.zeros(shape, dtype=_DTYPES[dtype])
