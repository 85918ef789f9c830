"""Reads, loads and converts the tensors of a tree of modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad

if TYPE_CHECKING:
    from fuselet.nn.module import Module

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return (
                f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"
            )
        return "<All keys matched successfully>"


def own_state(module: Module, keep_vars: bool) -> Iterator[tuple[str, Any]]:
    """The entries of `module` itself, without its children's."""
    for name, tensor in _persistent_tensors(module):
        yield name, tensor if keep_vars else tensor.detach()
    if hasattr(module, "get_extra_state"):
        yield _EXTRA_STATE, module.get_extra_state()


def load_state(root: Module, state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict expects a dictionary, but got {type(state).__name__}")
    targets: dict[str, Tensor] = {}
    extra_setters = {}
    for path, module in root.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        for name, tensor in _persistent_tensors(module):
            if prefix + name in state or name not in module._optional_state:
                targets[prefix + name] = tensor
        if hasattr(module, "set_extra_state"):
            extra_setters[prefix + _EXTRA_STATE] = module.set_extra_state

    expected = targets | extra_setters
    keys = IncompatibleKeys([k for k in expected if k not in state], [k for k in state if k not in expected])
    targets = {key: tensor for key, tensor in targets.items() if key in state}
    if problems := list(_problems(state, targets, keys if strict else IncompatibleKeys([], []))):
        raise RuntimeError(
            "\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *problems])
        )

    with no_grad():
        # All are read before any is written, because `state` may share its tensors with the module.
        values = [state[key].to(tensor.device, tensor.dtype).clone() for key, tensor in targets.items()]
        for key, set_extra_state in extra_setters.items():
            if key in state:
                set_extra_state(state[key])
        for tensor, value in zip(targets.values(), values, strict=True):
            tensor.copy_(value)
    return keys


def convert(root: Module, device: _core.device | str | None, dtype: _core.dtype | None) -> None:
    """Parameters stay the same objects, so optimizers and tied weights keep working."""
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"a module's dtype must be a floating-point one, but got {dtype!r}")

    def converted(tensor: Tensor) -> Tensor:
        new_dtype = dtype if dtype is not None and tensor.dtype.is_floating_point else tensor.dtype
        return tensor.to(tensor.device if device is None else device, new_dtype)

    with no_grad():
        parameters = [
            (p, converted(p), p.grad if p.grad is None else converted(p.grad)) for p in root.parameters()
        ]
        buffers = {id(buffer): converted(buffer) for buffer in root.buffers()}
    _core.evaluate()  # If memory runs out, it does so before the module has changed.
    for parameter, value, grad in parameters:
        if value is not parameter:
            parameter.grad = None
            parameter.data = value
            parameter.grad = grad
    for module in root.modules():
        for name, buffer in module._members["buffer"].items():
            if buffer is not None:
                setattr(module, name, buffers[id(buffer)])


def _problems(state: Mapping[str, Any], targets: dict[str, Tensor], keys: IncompatibleKeys) -> Iterator[str]:
    for kind, names in zip(("Missing", "Unexpected"), keys, strict=True):
        if names:
            yield f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}."
    for key, tensor in targets.items():
        value = state[key]
        if not isinstance(value, Tensor):
            yield f"{key} must be a fuselet.Tensor, but is a {type(value).__module__}.{type(value).__name__}."
        elif value.shape != tensor.shape:
            yield f"size mismatch for {key}: {value.shape} in the state_dict, {tensor.shape} in the model."


def _persistent_tensors(module: Module) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in (*module._members["parameter"].items(), *module._members["buffer"].items()):
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield name, tensor
