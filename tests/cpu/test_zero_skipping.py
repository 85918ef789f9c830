"""Products and convolutions skip zeros where they find enough. bench/kernels checks more shapes."""

import numpy as np
import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import _core


def mostly_zeros(random, *shape):
    return random.standard_normal(shape, np.float32) * (random.random(shape) < 0.1)


@pytest.mark.parametrize("depth", [40, 300, 1500])
@pytest.mark.parametrize("sparse", ["inputs", "weight"])
def test_zero_times_infinity_is_still_nan_in_a_product(sparse, depth, backend):
    random = np.random.default_rng(0)
    few, full = mostly_zeros(random, 130, depth), random.standard_normal((203, depth), np.float32)
    full[3, 0], full[100, depth // 2], full[202, -1] = np.inf, np.nan, -np.inf
    x, weight = (few, full) if sparse == "inputs" else (full, few)
    bias = random.standard_normal(len(weight), np.float32)
    with np.errstate(invalid="ignore"):
        expected = np.maximum(np.einsum("id,jd->ij", x, weight, dtype=np.float64) + bias, 0)
    got = F.linear(*(fl.tensor(array, device=backend) for array in (x, weight, bias))).relu()
    np.testing.assert_allclose(got.cpu().numpy(), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("depth", [70, 1100])
def test_a_residual_block_ends_alike_with_an_infinite_weight(depth):
    random = np.random.default_rng(0)
    x, weight = mostly_zeros(random, 2, 9, 9, depth), random.standard_normal((203, depth, 1, 1), np.float32)
    weight[3, 0], weight[202, -1] = np.inf, -np.inf
    arrays = x, weight, random.random((4, 203), np.float32) + 0.5, mostly_zeros(random, 2, 9, 9, 203)

    def block(library):
        functional, (x, weight, norm, shortcut) = library.nn.functional, map(library.tensor, arrays)
        x, shortcut = x.permute(0, 3, 1, 2), shortcut.permute(0, 3, 1, 2)  # A copy would start a chain.
        return functional.relu6(functional.batch_norm(functional.conv2d(x, weight), *norm) + shortcut)

    got = block(fl)
    fl.evaluate()
    assert "+scale +bias +addend" in _core.describe_last_plan()
    np.testing.assert_allclose(got.numpy(), block(torch).numpy(), atol=1e-4)


def pooled_layer(library, x, weight, bias, order):
    functional = library.nn.functional
    inputs = [library.tensor(array, requires_grad=True) for array in (x, weight, bias)]
    y = functional.conv2d(*inputs)
    y = functional.max_pool2d(y.relu(), 2) if order == "relu first" else functional.max_pool2d(y, 3, 2).relu()
    return [grad.numpy() for grad in library.autograd.grad(y.square().sum(), inputs)]


@pytest.mark.parametrize("order", ["relu first", "pool first"])
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "size"), [(32, 6, 16, 14), (3, 20, 50, 12), (1, 3, 7, 7)]
)
def test_gradients_behind_a_max_pool(batch, inputs, outputs, size, order):
    random = np.random.default_rng(0)
    shapes = (batch, inputs, size, size), (outputs, inputs, 5, 5), (outputs,)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    for got, expected in zip(
        *(pooled_layer(library, *arrays, order) for library in (fl, torch)), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-5 * abs(expected).max())


def test_zero_times_nan_is_still_nan_behind_a_max_pool():
    x, weight = fl.randn(32, 6, 14, 14), fl.randn(16, 6, 5, 5)
    x[7, 2, 6, 6] = weight[3, 4, 2, 2] = float("nan")
    y = F.max_pool2d(F.conv2d(x.requires_grad_(), weight.requires_grad_()), 2)
    x_grad, weight_grad = fl.autograd.grad(y, (x, weight), fl.zeros_like(y))
    assert weight_grad[:, 2].isnan().all()
    assert x_grad[:, 4, 2:12, 2:12].isnan().all()
