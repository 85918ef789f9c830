"""Names an argument of a wrong type, by the annotations of the function that it was given to.

A function's arguments are looked at only once it has failed. A constructor's are also looked at first, since
it would keep a wrong one for later. That look is lenient: it lets through whatever may well work.
"""

from __future__ import annotations

import functools
import reprlib
from collections import abc
from collections.abc import Callable, Iterator
from types import FunctionType, NoneType, UnionType
from typing import IO, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from fuselet import _core
from fuselet._core import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

_HAS_STAR_ARGS = 0x04  # Of a code object's flags.
_COLLECTIONS = (abc.Iterable, abc.Sequence, list, tuple)
_WITHOUT_LOOKALIKES = (NoneType, Tensor, _core.Generator, abc.Callable, abc.Sized)
_NOUNS: dict[object, str] = {
    int: "integer",
    float: "number",
    str: "string",
    Tensor: "fuselet tensor",
    abc.Callable: "function",
    abc.Sized: "collection",
    **dict.fromkeys(_COLLECTIONS, "sequence"),
}


def name_wrong_types(namespace: dict[str, Any]) -> None:
    """Applies this to the public functions and classes of the module whose `globals()` these are."""
    module = namespace["__name__"]
    own = [name for name, value in namespace.items() if getattr(value, "__module__", None) == module]
    for name in namespace.get("__all__") or [name for name in own if not name.startswith("_")]:
        value: Any = namespace[name]
        if isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            namespace[name] = naming_wrong_types(value)
            # Pickle finds a function by these.
            namespace[name].__module__, namespace[name].__qualname__ = module, name
        elif isinstance(value, type) and len(getattr(init := _init_of(value), "__annotations__", ())) > 1:
            cast(Any, value).__init__ = naming_wrong_types(init, name, at_once=True)


def naming_wrong_types(function: _Function, name: str = "", at_once: bool = False) -> _Function:
    """Without a `name`, a method goes by that of its object's class."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        if at_once:
            _check(name, function, arguments, named, strict=False)
        try:
            return function(*arguments, **named)
        except Exception as error:
            is_method = function.__code__.co_varnames[:1] == ("self",) and arguments
            caller = name or (type(arguments[0]) if is_method else function).__name__
            _check(caller, function, arguments, named, strict=False)
            if isinstance(error, AttributeError | TypeError):
                _check(caller, function, arguments, named, strict=True)
            raise

    return cast(_Function, call)


def explain_native(function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    """Raises for the argument that a function of the engine refused. Its own message only lists them all."""
    twin = python_twin(function)
    twin(*arguments, **named)  # Raises for a missing or unknown argument.
    name = type(arguments[0]).__name__ if function.__name__ == "__init__" else function.__name__
    for strict in (False, True):
        _check(name, twin, arguments, named, strict)


def python_twin(native: Any) -> Any:
    """A function that does nothing, with the signature that opens the docstring of `native`."""
    signature = native.__doc__.partition("\n")[0].replace(" from:", " from_:")
    for protocol, plain in {"SupportsInt": "int", "SupportsFloat": "float"}.items():
        signature = signature.replace(f"typing.{protocol} | typing.SupportsIndex", plain)
    for prefix in ("fuselet._core.", "collections.abc."):
        signature = signature.replace(prefix, "")
    names = {name: getattr(_core, name) for name in ("Tensor", "Generator", "dtype", "device")}
    names |= {name: getattr(abc, name) for name in ("Callable", "Iterable", "Sequence")}
    exec(f"def {signature}: ...", names)
    return names[native.__name__]


def _init_of(kind: Any) -> Any:
    return getattr(kind.__init__, "__wrapped__", kind.__init__)


def _check(name: str, function: Any, arguments: tuple[Any, ...], named: dict[str, Any], strict: bool) -> None:
    hints = _hints(function)
    for parameter, value in _bound(function.__code__, arguments, named):
        if not _fits(value, hint := hints.get(parameter, Any), strict):
            raise TypeError(f"{name}: {parameter} must be {_words(hint)}, but got {shown(value)}")


def _bound(code: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from zip(code.co_varnames[: code.co_argcount], arguments, strict=False)
    if code.co_flags & _HAS_STAR_ARGS:
        rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
        yield from ((rest, value) for value in arguments[code.co_argcount :])
    yield from named.items()


@functools.lru_cache(maxsize=1024)
def _hints(function: Any) -> dict[str, Any]:
    """Leaves out what only a type checker can resolve."""
    hints = {}
    for name, hint in function.__annotations__.items():
        try:
            hints[name] = eval(hint, function.__globals__) if isinstance(hint, str) else hint
        except NameError:
            continue
    return hints


def _fits(value: Any, hint: Any, strict: bool) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(kind, TypeVar) and kind.__bound__:
        return _fits(value, kind.__bound__, strict)
    if kind is Literal:
        return isinstance(value, type(parts[0]))
    if kind in (Union, UnionType):
        return any(_fits(value, part, strict) for part in parts)
    if kind in (bool, int, float):
        return _is_plain(value, kind) if strict else _may_stand_for(value, kind)
    if kind in _COLLECTIONS:
        return _is_collection(value, kind, strict) and _has_items(value, _item_hint(hint), strict)
    if kind in (Any, IO) or not isinstance(kind, type) or getattr(kind, "_is_protocol", False):
        return True
    if kind is _core.dtype and not strict:  # Python's own number types name dtypes too.
        return isinstance(value, kind | type)
    if issubclass(kind, str):  # A member of an enumeration may go by its value or its code.
        return isinstance(value, str if kind is str else str | int)
    return isinstance(value, kind) or not (strict or kind in _WITHOUT_LOOKALIKES)


def _is_collection(value: Any, kind: type, strict: bool) -> bool:
    if isinstance(value, bytes) or getattr(value, "ndim", 1) == 0:
        return False
    is_lookalike = not strict and isinstance(value, abc.Iterable) and not isinstance(value, dict)
    return isinstance(value, list | tuple | kind) or is_lookalike


def _has_items(value: Any, hint: Any, strict: bool) -> bool:
    """Uses up no iterator. The first row of an array stands for all."""
    if isinstance(value, list | tuple):
        return all(_fits(item, hint, strict) for item in value)
    if isinstance(value, str):
        return _fits(value, hint, strict)
    return not hasattr(value, "ndim") or all(_fits(item, hint, strict) for item in value[:1])


def _item_hint(hint: Any) -> Any:
    kinds = set(get_args(hint)) - {...}
    return kinds.pop() if len(kinds) == 1 else Any


def _may_stand_for(value: Any, kind: type) -> bool:
    is_single = all(size == 1 for size in getattr(value, "shape", ()))
    return is_single and (kind is bool or hasattr(value, "__float__"))


def _is_plain(value: Any, kind: type) -> bool:
    """One value of that kind, which the engine can hold."""
    if getattr(value, "ndim", None) == 0:
        return kind is float or kind.__name__ in str(value.dtype)
    if isinstance(value, int):
        return -(2**63) <= value < 2**63 and (kind is float or isinstance(value, bool) == (kind is bool))
    return isinstance(value, kind)


def _words(hint: Any, plural: bool = False) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(_words(part, plural) for part in parts))
    if isinstance(kind, TypeVar) and kind.__bound__:
        return _words(kind.__bound__, plural)
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if kind is NoneType:
        return "None"
    noun = _NOUNS.get(kind) or getattr(kind, "__name__", str(kind))
    item = _item_hint(hint) if kind in _COLLECTIONS else Any
    items = "" if item is Any else f" of {_words(item, plural=True)}"
    return f"{noun}s{items}" if plural else f"{'an' if noun[0] in 'aeiouAEIOU' else 'a'} {noun}{items}"


def shown(value: Any, depth: int = 0) -> str:
    """A short description. It has no elements of a tensor, which reading would evaluate."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "an integer of more than 64 bits"
    kind = type(value)
    title = f"the {kind.__name__} " * (depth == 0 and value is not None)
    if kind in (bool, int, float, str, NoneType):
        return title + reprlib.repr(value)
    if kind in (list, tuple) and depth < 2:
        items = ", ".join([*(shown(item, depth + 1) for item in value[:4]), *["..."] * (len(value) > 4)])
        return title + (f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})")
    if isinstance(value, Tensor):
        return f"a tensor of shape {value.shape}"
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
