"""Keeps a module's parameters, buffers and submodules."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, Literal

from fuselet._core import Tensor
from fuselet.nn.parameter import Parameter

Kind = Literal["parameter", "buffer", "module"]


class Registry:
    """The part of `Module` that notices assignments.

    Members are ordinary instance attributes, so `forward` reads them at full speed. Assignment also enters
    them in `_members`, which keeps their kind and their order.
    """

    def __init__(self) -> None:
        self._members: dict[Kind, dict[str, Any]] = {"parameter": {}, "buffer": {}, "module": {}}
        self._non_persistent_buffers_set: set[str] = set()

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("parameter", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not learned. It moves with the module, and is saved if `persistent`."""
        self._register("buffer", name, tensor)
        self._non_persistent_buffers_set.discard(name)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Registry | None) -> None:
        self._register("module", name, module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self._register("parameter", name, value, replace=True)
        elif (kind := self._kind_of(name)) != "parameter" and isinstance(value, Registry):
            self._register("module", name, value, replace=True)
        elif kind is not None:
            self._register(kind, name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._unregister(name)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _kind_of(self, name: str) -> Kind | None:
        for kind, members in self._members.items() if hasattr(self, "_members") else ():
            if name in members:
                return kind
        return None

    def _register(self, kind: Kind, name: str, value: object, *, replace: bool = False) -> None:
        if not hasattr(self, "_members"):
            raise AttributeError(f"cannot assign '{name}' before super().__init__() has been called")
        if not isinstance(name, str):
            raise TypeError(f"a {kind}'s name must be a string, but got {name!r}")
        if not name or "." in name:
            raise KeyError(f"a {kind}'s name cannot be empty or contain a dot, but got '{name}'")
        if value is not None and not isinstance(value, _TYPES[kind]):
            expected = "Tensor" if kind == "buffer" else kind.capitalize()
            raise TypeError(f"{kind} '{name}' must be a {expected} or None, but got {type(value).__name__}")
        if name not in self._members[kind]:
            if not replace and hasattr(self, name):
                raise KeyError(f"attribute '{name}' already exists")
            self._unregister(name)
        object.__setattr__(self, name, value)
        self._members[kind][name] = value

    def _unregister(self, name: str) -> None:
        for members in self._members.values():
            members.pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    # PyTorch's own tables, which scripts use to edit a model.
    _parameters = property(lambda self: _Table(self, "parameter"))
    _buffers = property(lambda self: _Table(self, "buffer"))
    _modules = property(lambda self: _Table(self, "module"))


_TYPES: dict[Kind, type] = {"parameter": Parameter, "buffer": Tensor, "module": Registry}


class _Table(MutableMapping[str, Any]):
    """The members of one kind. Changing an entry changes the attribute too."""

    def __init__(self, owner: Registry, kind: Kind) -> None:
        self._owner, self._kind, self._members = owner, kind, owner._members[kind]

    def __getitem__(self, name: str) -> Any:
        return self._members[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner._register(self._kind, name, value, replace=True)

    def __delitem__(self, name: str) -> None:
        if name not in self._members:
            raise KeyError(name)
        delattr(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
