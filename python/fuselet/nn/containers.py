"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from itertools import islice
from typing import Any, ClassVar, Generic, Self, SupportsIndex, TypeVar, overload

from fuselet._core import Tensor
from fuselet.nn.members import Kind
from fuselet.nn.module import Module
from fuselet.nn.parameter import Parameter

_Item = TypeVar("_Item")


class _Container(Module, Generic[_Item]):
    """Its items are its members of one kind."""

    _kind: ClassVar[Kind] = "module"

    @property
    def _items(self) -> dict[str, Any]:
        return self._members[self._kind]

    def _put(self, name: str, item: Any) -> None:
        self._register(self._kind, name, item)

    def __len__(self) -> int:
        return len(self._items)


class _OfParameters(_Container[Parameter]):
    _kind = "parameter"

    def _put(self, name: str, item: Any) -> None:
        is_plain_tensor = isinstance(item, Tensor) and not isinstance(item, Parameter)
        super()._put(name, Parameter(item) if is_plain_tensor else item)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): {None if p is None else f'Parameter of {p.dtype!r}, size {p.shape}'}"
            for name, p in self._items.items()
        )


class _List(_Container[_Item]):
    def _name_at(self, index: SupportsIndex) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(self)}")
        return self._name_of(operator.index(index) % len(self))

    def _name_of(self, position: int) -> str:
        return str(position) if str(position) in self._items else list(self._items)[position]

    def _renumber(self, items: list[_Item]) -> None:
        for name in list(self._items):
            delattr(self, name)
        self.extend(items)

    def _slice(self, items: dict[str, _Item]) -> Self:
        part = type(self)()
        return part.extend(items.values())

    @overload
    def __getitem__(self, index: SupportsIndex) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return self._slice(dict(list(self._items.items())[index]))
        return self._items[self._name_at(index)]

    def __setitem__(self, index: SupportsIndex, item: _Item) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._items.values())

    def append(self, item: _Item, /) -> Self:
        position = len(self)
        while str(position) in self._items:  # A slice of a Sequential keeps its numbers.
            position += 1
        self._put(str(position), item)
        return self

    def extend(self, items: Iterable[_Item], /) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: _Item, /) -> Self:
        """Puts `item` before position `index`, and renumbers all items."""
        *items, added = self.append(item)  # Appending first rejects a wrong item before anything moves.
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, key: int = -1) -> _Item:
        """Removes and returns an item, and renumbers the rest."""
        item = self[key]
        del self[key]
        return item

    def __iadd__(self, items: Iterable[_Item]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[_Item]) -> Self:
        return self._slice({}).extend(self).extend(items)


class _Dict(_Container[_Item], MutableMapping[str, _Item]):
    # Modules compare and hash by identity, unlike other mappings.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, key: str) -> _Item:
        item: _Item = self._items[key]
        return item

    def __setitem__(self, key: str, item: _Item) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        if key not in self._items:
            raise KeyError(key)
        delattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)


class Sequential(_List[Module]):
    """Calls its modules in turn. A single dictionary in place of the modules gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if any(module is None for module in modules):
            raise TypeError("Sequential: None cannot be called; nn.Identity() stands for no layer")
        first = modules[0] if len(modules) == 1 else None
        for name, module in first.items() if isinstance(first, dict) else enumerate(modules):
            self._put(str(name), module)

    def _name_of(self, position: int) -> str:
        """A slice keeps its numbers, so they need not be positions."""
        return next(islice(self._items, position, None))

    def _slice(self, items: dict[str, Module]) -> Any:
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        for module in self._members["module"].values():
            input = module.__call__(input)  # Python inlines this call, but not `module(input)`.
        return input


class ModuleList(_List[Module]):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ModuleDict(_Dict[Module]):
    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_OfParameters, _List[Parameter]):
    """Plain tensors become parameters as they are added."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict[Parameter]):
    """Plain tensors become parameters as they are added."""

    def __init__(self, parameters: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        super().__init__()
        parameters = () if parameters is None else parameters
        # PyTorch sorts a plain dict, and an optimizer's saved state goes by the order of the parameters.
        self.update(sorted(parameters.items()) if type(parameters) is dict else parameters)
