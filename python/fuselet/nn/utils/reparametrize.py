"""Replaces a module's weight by a formula of other parameters, which a hook records before each call."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from fuselet import _core
from fuselet._composed._common import axis_of
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.nn.functional._common import assign_state
from fuselet.nn.functional.normalization import normalize
from fuselet.nn.module import Module
from fuselet.nn.parameter import Parameter

ModuleT = TypeVar("ModuleT", bound=Module)


def spectral_norm(
    module: ModuleT,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> ModuleT:
    """Divides the weight by its largest singular value (Miyato et al.), estimated by power iteration.

    The parameter becomes `weight_orig`, and the buffers `weight_u` and `weight_v` hold the singular vectors,
    which each call in training mode refines. `dim` is the axis of outputs: 1 if transposed, and else 0.
    """
    if n_power_iterations < 1:
        raise ValueError(f"n_power_iterations must be at least 1, but got {n_power_iterations}")
    weight = _parameter_of(module, name)
    axis = int(getattr(module, "transposed", False)) if dim is None else dim
    hook = _SpectralNorm(name, n_power_iterations, eps, axis)
    sizes = hook.as_matrix(weight).shape
    module.register_parameter(f"{name}_orig", weight)
    for suffix, size in zip("uv", sizes, strict=True):
        start = _core.randn(size, dtype=weight.dtype, device=weight.device)
        module.register_buffer(f"{name}_{suffix}", normalize(start, dim=0, eps=eps))
    hook.install(module, weight)
    return module


def weight_norm(module: ModuleT, name: str = "weight", dim: int | None = 0) -> ModuleT:
    """Splits the weight into a length `weight_g` and a direction `weight_v` (Salimans and Kingma).

    There is one length for each index of `dim`, or with None or -1, one in all.
    """
    weight = _parameter_of(module, name)
    hook = _WeightNorm(name, None if dim in (None, -1) else axis_of("weight_norm", dim, weight.ndim))
    module.register_parameter(f"{name}_g", Parameter(hook.lengths(weight.detach()), weight.requires_grad))
    module.register_parameter(f"{name}_v", weight)
    hook.install(module, weight)
    return module


def remove_spectral_norm(module: ModuleT, name: str = "weight") -> ModuleT:
    """Makes the normalised weight an ordinary parameter again."""
    _SpectralNorm.remove(module, name)
    return module


def remove_weight_norm(module: ModuleT, name: str = "weight") -> ModuleT:
    _WeightNorm.remove(module, name)
    return module


class _Reparametrization:
    """The hook. It refers to no module, so it survives `copy.deepcopy` and `pickle`."""

    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, name: str) -> None:
        self.name = name

    def weight(self, training: bool, *members: Tensor) -> Tensor:
        raise NotImplementedError

    def members(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{suffix}") for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        vars(module)[self.name] = self.weight(module.training, *self.members(module))

    def install(self, module: Module, weight: Tensor) -> None:
        delattr(module, self.name)
        # Until the first call, `nn.init` on it reaches the source.
        setattr(module, self.name, weight.detach())
        module.register_forward_pre_hook(self)

    @classmethod
    def remove(cls, module: Module, name: str) -> None:
        for hook in module._hooks:
            if isinstance(formula := hook.function, cls) and formula.name == name:
                with no_grad():
                    weight = Parameter(formula.weight(False, *formula.members(module)))
                for suffix in cls.suffixes:
                    delattr(module, f"{name}_{suffix}")
                setattr(module, name, weight)
                module._hooks.remove(hook)
                return
        raise ValueError(f"'{name}' of this {type(module).__name__} has no {cls.__name__.lstrip('_')}")


class _SpectralNorm(_Reparametrization):
    suffixes = ("orig", "u", "v")

    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        super().__init__(name)
        self.iterations, self.eps, self.dim = iterations, eps, dim

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def weight(self, training: bool, *members: Tensor) -> Tensor:
        # Sums over the weight in its own shape fuse, need no copy as a matrix, and are exact under autocast.
        weight, saved_u, saved_v = members
        w = weight.movedim(self.dim, 0)
        w = w.unsqueeze(1) if w.ndim == 1 else w
        inputs = list(range(1, w.ndim))
        u, v = saved_u.reshape(-1, *[1] * len(inputs)), saved_v.reshape(1, *w.shape[1:])
        if training:
            for _ in range(self.iterations):
                v = normalize((w.detach() * u).sum(0, True), dim=inputs, eps=self.eps)
                u = normalize((w.detach() * v).sum(inputs, True), dim=0, eps=self.eps)
            assign_state([saved_u, saved_v], [u.flatten(), v.flatten()])
        return weight * (1 / ((w * v).sum(inputs, True) * u).sum())


class _WeightNorm(_Reparametrization):
    suffixes = ("g", "v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def lengths(self, direction: Tensor) -> Tensor:
        if self.dim is None:
            return direction.norm()
        others = [axis for axis in range(direction.ndim) if axis != self.dim]
        return direction.norm(2, others, True) if others else direction.abs()

    def weight(self, training: bool, *members: Tensor) -> Tensor:
        length, direction = members
        return direction * (length / self.lengths(direction))


def _parameter_of(module: Module, name: str) -> Parameter:
    if not isinstance(weight := getattr(module, name, None), Parameter):
        raise ValueError(
            f"this {type(module).__name__} has no parameter '{name}', or it is normalised already"
        )
    return weight
