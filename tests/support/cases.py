"""An op case: a line of Python that must mean the same in Fuselet as in PyTorch.

The line sees its inputs, `lib`, `F` and `device`. Statements may precede its expression, which
gives one tensor or several.

The reference is PyTorch in float64. An element may be off by `ulps` roundings of the type that it
is computed in and two of the type that it is stored in, relative to its own size plus the typical
size of the terms, and by twice what PyTorch itself loses in the case's types.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
import torch

import fuselet as fl
from support.compare import assert_within, dtype_name, to_fuselet, to_numpy, typical_size
from support.inputs import Input, normal

LARGE = 30_000


def execute(lib, source, device, tensors):
    names = {"lib": lib, "F": lib.nn.functional, "device": device, **tensors}
    names.update(inf=math.inf, nan=math.nan)
    statements, _, expression = source.rpartition("; ")
    exec(statements, names)
    return flattened(eval(expression, names))


def flattened(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in flattened(part)]
    return [result]


def widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def gradients(lib, outputs, cotangents, leaves, create_graph=False):
    """Zeros where there is no gradient."""
    pairs = [pair for pair in zip(outputs, cotangents, strict=True) if pair[0].requires_grad]
    grads = [None] * len(leaves)
    if pairs:
        outputs, cotangents = map(list, zip(*pairs, strict=True))
        grads = lib.autograd.grad(outputs, leaves, cotangents, create_graph=create_graph, allow_unused=True)
    return [lib.zeros_like(x) if g is None else g for x, g in zip(leaves, grads, strict=True)]


class Results(NamedTuple):
    outputs: list
    leaves: dict
    grads: list


class Case:
    def __init__(self, source, *, ulps=32, relative=False, twice=True, **inputs):
        """With `relative`, small results must be as accurate as large ones. A shape stands for
        normal numbers."""
        self.source, self.ulps, self.relative = source, ulps, relative
        self.inputs = {k: v if isinstance(v, Input) else normal(*v) for k, v in inputs.items()}
        self.name = " ".join([source, *(f"{k}={v}" for k, v in self.inputs.items())])
        self.large = sum(math.prod(spec.shape) for spec in self.inputs.values()) > LARGE
        floating = {k: v for k, v in self.inputs.items() if "float" in v.dtype}
        self.leaves = [name for name, spec in floating.items() if spec.differentiable]
        plain = all(spec.smooth and spec.dtype == "float32" for spec in floating.values())
        self.twice = twice and plain and bool(self.leaves) and not self.large

    def draw(self):
        """Returns the inputs, a cotangent for each output, and the generator that made them."""
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        tensors = {name: spec.make(random) for name, spec in self.inputs.items()}
        outputs = execute(torch, self.source, "cpu", {k: v.clone() for k, v in tensors.items()})
        return tensors, [normal(*y.shape).make(random).to(y.dtype) for y in outputs], random

    def run(self, lib, device, tensors, cotangents, create_graph=False):
        leaves = {name: tensors[name].requires_grad_() for name in self.leaves}
        outputs = execute(lib, self.source, device, tensors)
        grads = gradients(lib, outputs, cotangents, list(leaves.values()), create_graph)
        return Results(outputs, leaves, grads)

    def run_torch(self, tensors, cotangents, convert):
        tensors = {name: convert(tensor).clone() for name, tensor in tensors.items()}
        return self.run(torch, "cpu", tensors, [convert(c) for c in cotangents])

    def allowed_error(self, exact, native, dtypes):
        stored = max(torch.finfo(dtype).eps for dtype in dtypes)
        computed = min(stored, torch.finfo(torch.float32).eps)
        terms = 0 if self.relative else max(1, typical_size(exact))
        with np.errstate(invalid="ignore"):
            lost = np.nan_to_num(np.abs(native - exact), posinf=0)
        smallest = max(torch.finfo(dtype).tiny for dtype in dtypes)  # Denormals may be flushed.
        return (self.ulps * computed + 2 * stored) * (np.abs(exact) + terms) + 2 * lost + smallest


def spared_the_stand_in(cases):
    """For cases whose kernels other cases run. They are tried on the CPU, and on a real GPU."""
    cases = list(cases)
    for case in cases:
        case.large = True
    return cases


def upload(tensors, cotangents, device):
    """Evaluated, so that the case's own plan loads them as they are."""
    tensors = {name: to_fuselet(tensor, device) for name, tensor in tensors.items()}
    cotangents = [to_fuselet(cotangent, device) for cotangent in cotangents]
    fl.synchronize()
    return tensors, cotangents


class FirstOrder:
    """Values, types and gradients."""

    def __init__(self, case):
        self.case = case
        self.tensors, self.cotangents, _ = case.draw()
        self.native = case.run_torch(self.tensors, self.cotangents, lambda tensor: tensor)
        self.exact = case.run_torch(self.tensors, self.cotangents, widened)

    def check(self, device):
        ours = self.case.run(fl, device, *upload(self.tensors, self.cotangents, device))
        fl.synchronize()
        assert [y.requires_grad for y in ours.outputs] == [y.requires_grad for y in self.native.outputs]
        labels = [f"output {i}" for i in range(len(ours.outputs))]
        labels += [f"gradient of {name}" for name in ours.leaves]
        columns = ([*run.outputs, *run.grads] for run in (ours, self.native, self.exact))
        for label, actual, native, exact in zip(labels, *columns, strict=True):
            assert dtype_name(actual) == dtype_name(native), label
            assert actual.device.type == device, label
            self.compare(label, to_numpy(actual), native, to_numpy(exact))

    def compare(self, label, actual, native, exact):
        if not native.is_floating_point():
            assert_within(actual, to_numpy(native), 0, label)
            return
        involved = [native, *self.tensors.values(), *self.native.outputs]
        dtypes = {tensor.dtype for tensor in involved if tensor.is_floating_point()}
        allowed = self.case.allowed_error(exact, to_numpy(native), dtypes)
        assert_within(actual, exact, allowed, label, alternative=to_numpy(native))


class SecondOrder:
    """With g(x, c) the gradient of <f(x), c>, the derivatives of <g, v> by x and by c are the
    changes of g and of f along v. Those come from central differences of PyTorch in float64."""

    STEP = 1e-6

    def __init__(self, case):
        self.case = case
        tensors, cotangents, random = case.draw()
        self.tensors = {name: widened(tensor) for name, tensor in tensors.items()}
        self.cotangents = [widened(cotangent) for cotangent in cotangents]
        self.directions = [normal(*tensors[name].shape).make(random).double() for name in case.leaves]
        ahead, behind = self.moved(self.STEP), self.moved(-self.STEP)
        self.changes = [(a - b) / (2 * self.STEP) for a, b in zip(ahead, behind, strict=True)]

    def moved(self, distance):
        tensors = dict(self.tensors)
        for name, direction in zip(self.case.leaves, self.directions, strict=True):
            tensors[name] = tensors[name] + distance * direction
        run = self.case.run_torch(tensors, self.cotangents, widened)
        return [to_numpy(y) for y in (*run.grads, *(y for y in run.outputs if y.requires_grad))]

    def check(self, device):
        tensors, cotangents = upload(self.tensors, self.cotangents, device)
        directions = [to_fuselet(direction, device) for direction in self.directions]
        for cotangent in cotangents:
            cotangent.requires_grad_(cotangent.dtype.is_floating_point)
        run = self.case.run(fl, device, tensors, cotangents, create_graph=True)
        used = [c for c, y in zip(cotangents, run.outputs, strict=True) if y.requires_grad]
        seconds = gradients(fl, run.grads, directions, [*run.leaves.values(), *used])
        fl.synchronize()
        labels = [*run.leaves, *(f"cotangent {i}" for i in range(len(used)))]
        for label, second, change in zip(labels, seconds, self.changes, strict=True):
            allowed = 1e-6 * (np.abs(change) + max(1, typical_size(change)))
            assert_within(to_numpy(second), np.asarray(change), allowed, f"derivative by {label}")
