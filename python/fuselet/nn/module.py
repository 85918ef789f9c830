"""The base class of layers and networks."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd.gradients import zero_grads
from fuselet.nn import state
from fuselet.nn.hooks import Hook, RemovableHandle, call_with_hooks
from fuselet.nn.parameter import Parameter

Device = _core.device | str | int | None


class Module:
    """A function with state: the parameters, buffers and submodules that are assigned as its attributes.

    Members are ordinary instance attributes, so `forward` reads them at full speed. Assignment also enters
    them in `_parameters`, `_buffers` or `_modules`, which keep their kind and their order.
    """

    _optional_state: ClassVar[tuple[str, ...]] = ()  # Keys that a loaded state_dict may lack.

    def __init__(self) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._modules: dict[str, Any] = {}
        self._non_persistent_buffers_set: set[str] = set()
        self._hooks: list[Hook] = []
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not learned. It moves with the module, and is saved if `persistent`."""
        self._register("_buffers", Tensor, name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(
            name
        )

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", Module, name, module)

    register_module = add_module

    def _register(self, table: str, kind: type, name: str, value: object, *, replace: bool = False) -> None:
        if not hasattr(self, "_hooks"):
            raise AttributeError(f"cannot assign '{name}' before super().__init__() has been called")
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, but got {name!r}")
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain a dot, but got '{name}'")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"'{name}' must be a {kind.__name__} or None, but got {type(value).__name__}")
        members = getattr(self, table)
        if name not in members:
            if not replace and hasattr(self, name):
                raise KeyError(f"attribute '{name}' already exists")
            self._unregister(name)
        object.__setattr__(self, name, value)
        members[name] = value

    def _unregister(self, name: str) -> None:
        for members in (self._parameters, self._buffers, self._modules):
            members.pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter) or name in getattr(self, "_parameters", ()):
            self._register("_parameters", Parameter, name, value, replace=True)
        elif isinstance(value, Module) or name in getattr(self, "_modules", ()):
            self._register("_modules", Module, name, value, replace=True)
        elif name in getattr(self, "_buffers", ()):
            self._register("_buffers", Tensor, name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._unregister(name)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    # Traversal

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first."""
        seen = set()
        stack = [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if module is None or (remove_duplicate and module in seen):
                continue
            seen.add(module)
            yield path, module
            stack += [
                (f"{path}.{name}" if path else name, m) for name, m in reversed(module._modules.items())
            ]

    def _named_tensors(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in owners if recurse else [(prefix, self)]:
            for name, tensor in getattr(module, table).items():
                if tensor is not None and not (remove_duplicate and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = {None}
        for name, module in self._modules.items():
            if module not in seen:
                seen.add(module)
                yield name, module

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "features.0"."""
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(module := getattr(module, name), Module):
                raise AttributeError(f"'{name}' in '{target}' is not a Module")
        return module

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be True or False, but got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        zero_grads(list(self.parameters()), set_to_none)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` may return new arguments."""
        return RemovableHandle(self._hooks, Hook("forward_pre", hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args, output)` may return a new output."""
        return RemovableHandle(self._hooks, Hook("forward", hook, with_kwargs), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """`hook(module, grad_output)` may return a new `grad_output`."""
        return RemovableHandle(self._hooks, Hook("backward_pre", hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return a new `grad_input`."""
        return RemovableHandle(self._hooks, Hook("backward", hook), prepend)

    # State

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted name. They follow later updates of the module."""
        entries = OrderedDict() if destination is None else destination
        entries.update((prefix + name, value) for name, value in state.own_state(self, keep_vars))
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=entries, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return entries

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> state.IncompatibleKeys:
        """Copies values in. If a key or a shape is wrong, this raises and has changed nothing."""
        return state.load_state(self, state_dict, strict)

    def to(
        self,
        device: Device | _core.dtype | Tensor = None,
        dtype: _core.dtype | None = None,
        non_blocking: bool = False,
    ) -> Self:
        """Moves all state to a device, and its floating-point part to a dtype. Either may come first."""
        if isinstance(device, Tensor):
            return self.to(device.device, device.dtype)
        if isinstance(device, _core.dtype):
            device, dtype = None, device
        state.convert(self, _core.device("cuda", device) if isinstance(device, int) else device, dtype)
        return self

    def cuda(self, device: Device = None) -> Self:
        return self.to("cuda" if device is None else device)

    def cpu(self) -> Self:
        return self.to("cpu")

    def float(self) -> Self:
        return self.to(_core.float32)

    def double(self) -> Self:
        return self.to(_core.float64)

    def bfloat16(self) -> Self:
        return self.to(_core.bfloat16)

    # Printing

    def extra_repr(self) -> str:
        """The settings to show between the module's parentheses."""
        return ""

    def __repr__(self) -> str:
        settings = self.extra_repr().splitlines()
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        if not children and len(settings) <= 1:
            return f"{type(self).__name__}({''.join(settings)})"
        body = "\n".join(settings + children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"
