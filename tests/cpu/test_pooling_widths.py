"""Pooling, resizing and padding where channel counts, layouts and window sizes change the loop that runs."""

import itertools

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import _core
from support.cases import flattened
from support.compare import assert_close, to_fuselet

CALLS = [
    *(f"F.{kind}_pool2d(x, {window})" for kind in ("max", "avg") for window in ("2", "3, 2, 1", "7, 1, 3")),
    "F.max_pool2d(x, (2, 3), (1, 9), 1, 2, True)",
    "F.avg_pool2d(x, 4, 3, 2, True, False)",
    "F.adaptive_max_pool2d(x, (4, 7)), F.adaptive_avg_pool2d(x, (13, 3))",
    "F.max_pool1d(x.flatten(2), 5, 3), F.avg_pool1d(x.flatten(2), 3, 1, 1)",
    "F.max_pool3d(x.unflatten(2, (3, -1)), 2, 1, 1)",
    "F.avg_pool3d(x.unflatten(2, (3, -1)), 3, 2, 1, False, True, 5)",
    "F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 3))",
    "F.interpolate(x, (20, 70), mode='bilinear'), F.interpolate(x, (4, 2), mode='bicubic', antialias=True)",
    "F.interpolate(x.flatten(2), scale_factor=1.5, mode='linear')",
    "F.pad(x, (3, 1, 0, 2), 'reflect'), F.pad(x, (2, 2, 1, -1), 'circular')",
    "F.pad(x, (1, 2, -1, 3), value=2)",
]
SHAPES = [(3, 1, 9, 19), (2, 2, 15, 83), (2, 3, 9, 19), (2, 6, 9, 19), (2, 13, 9, 30), (1, 157, 21, 23)]


@pytest.mark.parametrize("call", CALLS)
def test_channel_counts_layouts_and_threads(call):
    def results(library, x):
        ys = flattened(eval(call, {"F": library.nn.functional, "x": x.requires_grad_()}))
        return *ys, *library.autograd.grad(ys, x, [y.detach() for y in ys])

    torch.manual_seed(0)
    for shape in SHAPES:
        x = torch.randn(shape)
        expected = results(torch, x.double())
        for isa, threads, last in itertools.product(_core.instruction_sets(), (1, 16), (False, True)):
            _core.set_instruction_set(isa)
            fl.set_num_threads(threads)
            ours = to_fuselet(x.movedim(1, 3), "cpu").movedim(3, 1) if last else to_fuselet(x, "cpu")
            for got, wanted in zip(results(fl, ours), expected, strict=True):
                assert_close(got, wanted, label=f"{shape} {isa} {threads=} channels {last=}")


# Planes of row-major images: tiny, long, deep, and in counts that leave lanes over.
PLANE_CALLS = {
    "F.max_pool2d(x, 5, 2, 2)": [(3, 23, 8, 8), (1, 17, 70, 9), (1, 16, 5, 700)],
    "F.max_pool2d(x, 3, 1, 1, 2)": [(2, 67, 7, 6), (1, 16, 300, 5)],
    "F.max_pool1d(x, 4, 4, 1, 1, True)": [(5, 31, 22), (1, 35, 1500)],
    "F.max_pool3d(x, 3, 2, 1)": [(1, 19, 9, 40, 7)],
    "F.adaptive_max_pool2d(x, (2, 3))": [(1, 37, 41, 53), (1, 3, 5, 2900), (1, 5, 8300, 4)],
    "F.adaptive_avg_pool2d(x, (2, 3))": [(7, 41, 6, 10), (1, 9, 90, 77), (1, 3, 5, 2900), (1, 2, 3, 13000)],
    "F.adaptive_avg_pool3d(x, (2, 5, 2))": [(1, 18, 9, 3, 70)],
    "F.adaptive_max_pool3d(x, 1)": [(1, 17, 37, 34, 5)],
    "F.avg_pool2d(x, (4, 6), 4, 1)": [(1, 32, 9, 700), (5, 29, 17, 9)],
    "F.avg_pool2d(x, 2, 7, 1)": [(2, 19, 23, 16)],
    "F.interpolate(x, (5, 3), mode='bilinear')": [(9, 37, 2, 2), (1, 33, 9, 14)],
    "F.interpolate(x, (2, 3), mode='bicubic', antialias=True)": [(1, 21, 31, 400)],
    "F.pad(x, (1, 1, 2, 1), 'circular')": [(3, 45, 9, 1)],
}


@pytest.mark.parametrize("call", PLANE_CALLS)
def test_planes_with_ties_and_special_values(call):
    def results(library, x):
        def apply(x):
            return eval(call, {"F": library.nn.functional, "x": x})

        y = apply(x.requires_grad_())
        return apply(x.detach()), y, *library.autograd.grad(y, x, y.detach().nan_to_num(5, 6, 7).abs() + 1)

    torch.manual_seed(0)
    for shape in PLANE_CALLS[call]:
        x = torch.randint(-3, 4, shape).float() if "max" in call else torch.randn(shape)
        if "pool" in call:
            x[0, 0], x[0, 1].view(-1)[::7] = -torch.inf, torch.nan
        expected = results(torch, x.double())
        for isa, threads in itertools.product(_core.instruction_sets(), (1, 16)):
            _core.set_instruction_set(isa)
            fl.set_num_threads(threads)
            for got, wanted in zip(results(fl, to_fuselet(x, "cpu")), expected, strict=True):
                assert_close(got, wanted, label=f"{shape} {isa} {threads=}")


def test_a_vast_average_stays_accurate():
    x = np.full((1, 2, 4_000_001), 0.1, np.float32)
    x[0, 1, 5] = np.inf
    result = fl.nn.functional.avg_pool1d(fl.from_numpy(x), 4_000_000, 1).numpy()
    np.testing.assert_allclose(result, [[[0.1, 0.1], [np.inf, np.inf]]], rtol=1e-6)
