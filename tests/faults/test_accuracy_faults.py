"""Sums, statistics, losses and norms, where naive formulas go wrong. Pooling is in the op table."""

import math

import numpy as np
import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from support.compare import assert_close, to_numpy

MANY = 2**25 + 2**20  # Past where float32 stops counting.


@pytest.fixture(scope="module")
def values():
    return np.random.default_rng(0).random(4096, np.float32) + np.float32(100)


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "axis"), [((-1,), 0), ((-1, 2), 0), ((2, -1), 1), ((-1, 2, 2), (0, 2)), ((-1, 32), 0)]
)
def test_statistics_of_tens_of_millions(shape, axis, values, backend):
    copies = MANY // values.size
    x = fl.tensor(values, device=backend).repeat(copies)
    fl.synchronize()
    x = x.reshape(shape)
    results = x.sum(axis), x.mean(axis), x.var(axis, correction=0)
    if shape == (2, -1):
        exact, copies = np.tile(values.astype(np.float64), (2, 1)), copies // 2
    else:
        exact = values.astype(np.float64).reshape(shape)
    assert_close(results[0], exact.sum(axis) * copies, 1e-6)
    assert_close(results[1], exact.mean(axis), 1e-6)
    assert_close(results[2], exact.var(axis), 2e-5)


@pytest.mark.large
def test_counts_and_broadcast_gradients_of_tens_of_millions(device):
    scale = fl.tensor(0.1, device=device, requires_grad=True)
    ones = fl.ones(MANY + 1, device=device)
    (ones * scale).sum().backward()
    assert (ones > 0).sum().item() == MANY + 1
    assert scale.grad.item() == pytest.approx(MANY + 1, rel=1e-6)


@pytest.mark.large
def test_millions_of_additions_to_one_place(device):
    count = 2**22
    table = fl.zeros(2, 1, device=device, requires_grad=True)
    (F.embedding(fl.zeros(count, dtype=fl.int64, device=device), table) * 0.1).sum().backward()
    assert table.grad.flatten().tolist() == pytest.approx([0.1 * count, 0], rel=1e-6)


def test_bfloat16_sums_accumulate_in_more_bits(backend):
    x = fl.ones(4096, 2, dtype=fl.bfloat16, device=backend)
    assert x.sum(0).tolist() == [4096, 4096]
    assert x.mean().item() == 1


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("batch", [4, pytest.param(64, marks=pytest.mark.large)])
def test_batch_norm_when_the_mean_dwarfs_the_spread(fused, batch, backend):
    random = np.random.default_rng(0)
    # Whole numbers, so that the convolution and its bias are exact in float32.
    images = random.integers(-3, 4, (batch, 16, 12, 12))
    weight = random.integers(-1, 2, (16, 16, 1, 1))
    cotangent = random.standard_normal(images.shape, np.float32)

    def run(lib, dtype, device):
        def new(array):
            return lib.tensor(array, dtype=dtype, device=device)

        x, gain = new(images).requires_grad_(), new([1.0] * 16).requires_grad_()
        mean, var = new([0.0] * 16), new([1.0] * 16)
        y = lib.nn.functional.conv2d(x, new(weight), new([1e5] * 16))
        if not fused:
            y[0, 0, 0, 0].item()
        y = lib.nn.functional.batch_norm(y, mean, var, gain, None, True, momentum=1.0)
        y.backward(new(cotangent))
        return mean, var, y, x.grad, gain.grad

    ours, exact = run(fl, fl.float32, backend), run(torch, torch.float64, "cpu")
    # A float32 mean near 1e5 is off by up to 0.004, against a spread of about 6.
    for actual, expected, tolerance in zip(ours, exact, [1e-7, 1e-4, 2e-3, 2e-3, 2e-3], strict=True):
        assert_close(actual, expected, tolerance)


@pytest.mark.parametrize(
    ("logits", "label", "loss", "grad"),
    [
        ([1e30, 0, -1e30], 0, 0, [0, 0, 0]),
        ([1e30, 0, -1e30], 1, 1e30, [1, -1, 0]),
        ([3e38, 3e38, -3e38], 0, math.log(2), [-0.5, 0.5, 0]),
        ([-1e30, -1e30, -math.inf], 1, math.log(2), [0.5, -0.5, 0]),
        ([-math.inf, 5, -math.inf], 1, 0, [0, 0, 0]),
    ],
)
def test_cross_entropy_of_extreme_logits(logits, label, loss, grad, backend):
    x = fl.tensor([logits], device=backend, requires_grad=True)
    target = fl.tensor([label], device=backend)
    for result in (F.cross_entropy(x, target), -x.log_softmax(1)[0, label]):
        assert result.item() == pytest.approx(loss, rel=1e-6)
        assert fl.autograd.grad(result, x)[0][0].tolist() == pytest.approx(grad, abs=1e-6)


def test_binary_cross_entropy_of_extreme_logits(backend):
    x = fl.tensor([1e30, -1e30, 1e30, -math.inf, math.inf, 0], device=backend, requires_grad=True)
    target = fl.tensor([1.0, 0, 0, 0, 1, 1], device=backend)
    losses = F.binary_cross_entropy_with_logits(x, target, reduction="none")
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([0, 0, 1e30, 0, 0, math.log(2)], rel=1e-6)
    assert x.grad.tolist() == pytest.approx([0, 0, 1, 0, 0, -0.5])


@pytest.mark.parametrize("order", [1, 1.5, 2, 3, math.inf])
def test_norms_at_zero_have_finite_gradients_of_both_orders(order, device):
    x = fl.tensor([[0.0, 0.0], [3.0, 4.0]], device=device, requires_grad=True)
    (slope,) = fl.autograd.grad(x.norm(order, dim=1).sum() + x.square().sum(), x, create_graph=True)
    (curvature,) = fl.autograd.grad(slope.sum(), x)
    assert slope[0].tolist() == [0, 0]
    assert np.isfinite(to_numpy(curvature)).all()


@pytest.mark.parametrize("dtype", [fl.float32, fl.float64], ids=str)
def test_floats_that_no_integer_holds_become_the_lowest(dtype, backend):
    x = fl.tensor([math.nan, math.inf, -math.inf, 2.0**63, 2.0**31, -(2.0**31), -7.9], dtype=dtype).to(
        backend
    )
    assert x.long().tolist() == [-(2**63)] * 4 + [2**31, -(2**31), -7]
    assert x.int().tolist() == [-(2**31)] * 6 + [-7]
    assert x.byte().tolist() == [0] * 6 + [249]


@pytest.mark.parametrize(
    "length",
    [
        "x.hypot(x)",
        "x.std()",
        "F.normalize(x)",
        "fl.cdist(x, x)",
        "F.cosine_similarity(x, x)",
        "x.renorm(2, 0, 1)",
    ],
)
def test_so_do_other_lengths_at_zero(length):
    x = fl.zeros(2, 3, requires_grad=True)
    (slope,) = fl.autograd.grad(eval(length).sum() + x.square().sum(), x, create_graph=True)
    assert slope.isfinite().all()
    assert fl.autograd.grad(slope.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_of_one_column_with_a_transposed_gradient(training, device):
    """PyTorch 2.13 misreads this layout on the CPU, so the reference is the plain sum."""
    x, weights = fl.randn(4, 2, 4, 1, device=device), fl.randn(4, 1, 4, 2, device=device)
    mean, variance, bias = (fl.ones(2, device=device) for _ in range(3))
    y = F.batch_norm(x, mean, variance, None, bias.requires_grad_(), training)
    (y.permute(0, 3, 2, 1) * weights).sum().backward()
    np.testing.assert_allclose(to_numpy(bias.grad), to_numpy(weights).sum((0, 1, 2)), rtol=1e-5, atol=1e-6)
