"""Context managers and decorators that switch the recording of gradients, for the calling thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from fuselet import _core

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _GradMode:
    _enabled: bool

    @overload
    def __new__(cls, mode: bool = ...) -> Self: ...
    @overload
    def __new__(cls, mode: _Function) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, mode: Any = None) -> Any:
        # `@no_grad` works without its parentheses too.
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self) -> None:
        self._outer_modes: list[bool] = []

    def __enter__(self) -> None:
        self._outer_modes.append(_core.is_grad_enabled())
        _core.set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _core.set_grad_enabled(self._outer_modes.pop())

    def __call__(self, function: _Function) -> _Function:
        import inspect

        run = _run_generator if inspect.isgeneratorfunction(function) else _run

        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            return run(self._enabled, function, *args, **kwargs)

        return cast(_Function, decorated)


def _run(enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with set_grad_enabled(enabled):
        return function(*args, **kwargs)


def _run_generator(
    enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Generator[Any, Any, Any]:
    """The mode holds while the generator runs, and not while its consumer does."""
    generator = function(*args, **kwargs)
    resume, message = generator.send, None
    while True:
        try:
            value = _run(enabled, resume, message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield value)
        except BaseException as error:
            resume, message = generator.throw, error


class no_grad(_GradMode):
    """Results computed inside have no history."""

    _enabled = False


class enable_grad(_GradMode):
    """Records history again inside `no_grad`."""

    _enabled = True


class inference_mode(_GradMode):
    """The same as `no_grad`, which already costs nothing. Its results are ordinary tensors."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self._enabled = not mode


class set_grad_enabled(_GradMode):
    """Sets the mode at once, so it also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        self._enabled = mode
        self._outer_modes = [_core.is_grad_enabled()]
        _core.set_grad_enabled(mode)

    def __enter__(self) -> None:
        if not self._outer_modes:
            super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self.__exit__()
        return super().__call__(function)
