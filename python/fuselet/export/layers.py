"""Layers that Python composes from many ops, and that ONNX has one op for.

A rule that returns None leaves the layer to be written op by op, as its `nn.functional` twin always is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.export.tracing import Node
from fuselet.export.writer import Writer

Rule = Callable[[Writer, Any, Node], str | None]


def _affine(w: Writer, layer: nn.Module, shape: Any) -> list[str]:
    weight: Tensor = _core.ones(shape) if layer.weight is None else layer.weight.detach()
    bias: Tensor = _core.zeros(shape) if layer.bias is None else layer.bias.detach()
    return [w.constant(weight, "weight"), w.constant(bias, "bias")]


def _layer_norm(w: Writer, layer: nn.LayerNorm, x: Node) -> str:
    shape = layer.normalized_shape
    return w.op(
        "LayerNormalization", x, *_affine(w, layer, shape), axis=-len(shape), epsilon=float(layer.eps)
    )


def _instance_norm(w: Writer, layer: nn.InstanceNorm2d, x: Node) -> str | None:
    if layer.track_running_stats or len(x.shape) != layer._ranks[1]:
        return None
    return w.op("InstanceNormalization", x, *_affine(w, layer, x.shape[1]), epsilon=float(layer.eps))


def _group_norm(w: Writer, layer: nn.GroupNorm, x: Node) -> str:
    """ONNX's own op changes its meaning between versions. Runtimes know this form."""
    groups = [w.constant(fill(layer.num_groups)) for fill in (_core.ones, _core.zeros)]
    grouped = w.op("Reshape", x, w.integers([0, layer.num_groups, -1]))
    y = w.reshape(w.op("InstanceNormalization", grouped, *groups, epsilon=float(layer.eps)), x.shape)
    for op, vector in (("Mul", layer.weight), ("Add", layer.bias)):
        if vector is not None:
            y = w.op(op, y, w.constant(vector.detach().reshape(-1, *[1] * (len(x.shape) - 2))))
    return y


def _local_response_norm(w: Writer, layer: nn.LocalResponseNorm, x: Node) -> str | None:
    if layer.size % 2 == 0 or len(x.shape) != 4 or min(layer.alpha, layer.beta) <= 0:
        return None
    return w.op(
        "LRN", x, size=layer.size, alpha=float(layer.alpha), beta=float(layer.beta), bias=float(layer.k)
    )


def _prelu(w: Writer, layer: nn.PReLU, x: Node) -> str:
    shape = (-1, *[1] * (len(x.shape) - 2)) if layer.num_parameters > 1 else ()
    return w.op("PRelu", x, w.constant(layer.weight.detach().reshape(shape), "slope"))


def _in_float32(rule: Rule) -> Rule:
    """Runtimes have these kernels for no other type."""
    return lambda w, layer, x: rule(w, layer, x) if x.value.dtype == _core.float32 else None


_RULES: dict[type, Rule] = {
    nn.ReLU6: lambda w, _, x: w.op("Clip", x, w.number(0, x), w.number(6, x)),
    nn.Hardtanh: lambda w, layer, x: w.op("Clip", x, w.number(layer.min_val, x), w.number(layer.max_val, x)),
    nn.Hardsigmoid: lambda w, _, x: w.op("HardSigmoid", x, alpha=1 / 6),
    nn.Hardswish: lambda w, _, x: w.op("HardSwish", x),
    nn.ELU: lambda w, layer, x: w.op("Elu", x, alpha=float(layer.alpha)),
    nn.SELU: lambda w, _, x: w.op("Selu", x),
    nn.GELU: lambda w, layer, x: w.op("Gelu", x, approximate=layer.approximate),
    nn.Mish: lambda w, _, x: w.op("Mish", x),
    nn.Softplus: lambda w, layer, x: (
        w.op("Softplus", x) if layer.beta == 1 and layer.threshold >= 20 else None
    ),
    nn.PReLU: _prelu,
    nn.LayerNorm: _layer_norm,
    nn.GroupNorm: _group_norm,
    nn.InstanceNorm1d: _instance_norm,
    nn.InstanceNorm2d: _instance_norm,
    nn.InstanceNorm3d: _instance_norm,
    nn.LocalResponseNorm: _local_response_norm,
}
LAYERS = {kind: _in_float32(rule) for kind, rule in _RULES.items()}
