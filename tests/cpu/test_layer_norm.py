"""The kernel for layer norm over one axis, at widths that end anywhere in a vector."""

import pytest
import torch

import fuselet as fl
from fuselet import _core
from support.compare import assert_close, to_fuselet


def results(library, x, weight, bias, cotangent):
    leaves = [t.requires_grad_() for t in (x, weight, bias) if t is not None]
    out = library.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, 1e-3)
    out.backward(cotangent)
    return [out, *(leaf.grad for leaf in leaves)]


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("shape", [(16,), (5, 700, 17), (1001, 32), (333, 47), (130, 1029), (5, 8192)])
def test_results_and_gradients(instruction_set, threads, shape):
    _core.set_instruction_set(instruction_set)
    fl.set_num_threads(threads)
    torch.manual_seed(0)
    weight, bias = torch.randn(2, shape[-1])
    for parameters in (weight, bias), (None, bias), (weight, None):
        values = [3 * torch.randn(shape) + 5, *parameters, torch.randn(shape)]
        actual = results(fl, *(t if t is None else to_fuselet(t, "cpu") for t in values))
        fl.synchronize()
        assert _core.describe_last_plan().count("layer norm") == 2
        expected = results(torch, *(t if t is None else t.double() for t in values))
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted, 1e-5)


def test_second_derivatives():
    torch.manual_seed(0)
    values = [torch.randn(7, 19), torch.randn(19)]

    def curvature(library, x, weight):
        leaves = x.requires_grad_(), weight.requires_grad_()
        out = library.nn.functional.layer_norm(x, weight.shape, weight)
        (slope,) = library.autograd.grad(out.sin().sum(), x, create_graph=True)
        return library.autograd.grad(slope.square().sum(), leaves)

    actual = curvature(fl, *(to_fuselet(t, "cpu") for t in values))
    for got, wanted in zip(actual, curvature(torch, *(t.double() for t in values)), strict=True):
        assert_close(got, wanted, 2e-5)


def test_a_row_that_is_not_finite_spoils_no_other():
    x = fl.randn(4, 21)
    x[1, 20], x[2, 0] = float("inf"), float("nan")
    spoilt = fl.nn.functional.layer_norm(x, [21]).isnan()
    assert spoilt.sum(1).tolist() == [0, 21, 21, 0]


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
def test_long_rows_that_start_far_from_their_mean(instruction_set):
    _core.set_instruction_set(instruction_set)
    torch.manual_seed(0)
    x = torch.stack([torch.full([8192], 0.1), torch.randn(8192)])
    x[0, :1024], x[1, 0] = 7.3, 1e6
    actual = fl.nn.functional.layer_norm(to_fuselet(x, "cpu"), [8192])
    assert_close(actual, torch.nn.functional.layer_norm(x.double(), [8192]), 2e-6)
