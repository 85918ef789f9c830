"""The base class of layers and networks."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd.gradients import zero_grads
from fuselet.nn import state
from fuselet.nn.hooks import Hook, RemovableHandle, call_with_hooks
from fuselet.nn.members import Kind, Registry
from fuselet.nn.parameter import Parameter

Device = _core.device | str | int | None


class Module(Registry):
    """A function with state: the parameters, buffers and submodules that are assigned as its attributes."""

    _optional_state: ClassVar[tuple[str, ...]] = ()  # Keys that a loaded state_dict may lack.

    def __init__(self) -> None:
        super().__init__()
        self._hooks: list[Hook] = []
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    @property
    def __call__(self) -> Callable[..., Any]:
        # As a property, this lets the arguments go straight to `forward`. A method would repack them.
        return partial(call_with_hooks, self) if self._hooks else self.forward

    # Traversal

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, except those in `memo`."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._members["module"].items():
            if child is not None:
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def _named_tensors(
        self, kind: Kind, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in owners if recurse else [(prefix, self)]:
            for name, tensor in module._members[kind].items():
                if tensor is not None and not (remove_duplicate and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors("parameter", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("buffer", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = {None}
        for name, module in self._members["module"].items():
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

    def set_submodule(self, target: str, module: Module) -> None:
        """Puts `module` at a dotted path, whose parent must exist."""
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        found: Parameter = self._member_at("parameter", target)
        return found

    def get_buffer(self, target: str) -> Tensor:
        found: Tensor = self._member_at("buffer", target)
        return found

    def _member_at(self, kind: Kind, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (members := self.get_submodule(path)._members[kind]):
            raise AttributeError(f"'{target}' is not a {kind} of this {type(self).__name__}")
        return members[name]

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
        zero_grads([p for p in self._collect_parameters([]) if p is not None], set_to_none)

    def _collect_parameters(self, found: list[Parameter | None]) -> list[Parameter | None]:
        """Several times quicker than `parameters`, as it builds no names and keeps duplicates."""
        found += self._members["parameter"].values()
        for child in self._members["module"].values():
            if child is not None:
                child._collect_parameters(found)
        return found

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
        for name, child in self._members["module"].items():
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
        *,
        memory_format: object = None,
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
        children = [f"({name}): {child!r}" for name, child in self._members["module"].items()]
        if not children and len(settings) <= 1:
            return f"{type(self).__name__}({''.join(settings)})"
        body = "\n".join(settings + children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"
