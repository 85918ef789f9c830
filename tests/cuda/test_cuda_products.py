"""The tensor-core, depthwise and library paths of products and convolutions.

Small whole numbers fit TF32 and bfloat16, and their sums fit float32, so results must be exact.
"""

from math import inf, nan

import numpy as np
import pytest
import torch

import fuselet as fl
from support.cases import execute
from support.compare import assert_within, to_fuselet, to_numpy

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _tf32(_known_settings):
    fl._core.set_allow_tf32(True, True)


def layer(source, x, w, *marks):
    return pytest.param(source, x, w, id=f"{source} {x} {w}", marks=marks)


LARGE = pytest.mark.large
LAYERS = [
    layer("F.linear(x, w)", (40, 200), (24, 200)),
    layer("x @ w", (3, 17, 33), (3, 33, 7)),
    layer("x @ w", (8, 6000), (6000, 8)),
    layer("F.conv2d(x, w, padding=1)", (3, 16, 12, 12), (16, 16, 3, 3)),
    layer("F.conv2d(x, w, stride=2, padding=1)", (2, 16, 9, 10), (32, 16, 3, 3)),
    layer("F.conv2d(x, w, padding=2)", (2, 3, 9, 9), (6, 3, 5, 5)),
    layer("F.conv1d(x, w, stride=4, dilation=2, groups=2)", (2, 32, 41), (32, 16, 3)),
    layer("F.conv_transpose2d(x, w, stride=2, padding=1)", (2, 16, 4, 4), (16, 3, 4, 4)),
    layer("F.conv_transpose2d(x, w)", (5, 20, 1, 1), (20, 16, 4, 4)),
    layer("F.conv2d(x, w, stride=2, padding=2, groups=72)", (2, 72, 7, 8), (72, 1, 5, 5)),
    layer("F.conv2d(x, w, padding=1)", (16, 64, 8, 8), (64, 64, 3, 3)),  # Enough for warpgroups.
    layer("F.conv2d(x, w, padding=1)", (64, 16, 32, 32), (16, 16, 3, 3), LARGE),
    layer("F.conv2d(x, w, padding=1)", (37, 32, 28, 28), (32, 32, 3, 3), LARGE),
    layer("F.conv2d(x, w, padding=1, groups=96)", (16, 96, 40, 40), (96, 1, 3, 3), LARGE),
    layer("F.conv2d(x, w, padding=1)", (32, 128, 16, 16), (256, 128, 3, 3), LARGE),
    layer("F.conv2d(x, w, stride=2, padding=1, groups=2)", (32, 256, 29, 30), (512, 128, 3, 3), LARGE),
    layer("F.conv1d(x, w, padding=3, dilation=2)", (32, 256, 300), (256, 256, 5), LARGE),
    layer("F.conv3d(x, w, padding=(0, 1, 1))", (4, 128, 8, 16, 16), (128, 128, 3, 3, 3), LARGE),
    layer("F.conv_transpose2d(x, w, stride=2, padding=1)", (64, 256, 8, 8), (256, 256, 4, 4), LARGE),
    layer("F.linear(x, w)", (1024, 1536), (768, 1536), LARGE),
    layer("x.mT @ w[:, 1:, 3:]", (5, 700, 513), (5, 701, 520), LARGE),
]


def whole_numbers(shape):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def passes(lib, source, device, x, w, cotangent):
    x, w = x.requires_grad_(), w.requires_grad_()
    [y] = execute(lib, source, device, {"x": x, "w": w})
    return [y, *lib.autograd.grad([y], [x, w], [cotangent(y.shape)])]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["tf32", "bfloat16"])
@pytest.mark.parametrize(("source", "x", "w"), LAYERS)
def test_whole_numbers_give_exact_results(source, x, w, dtype):
    def on_gpu(shape):
        return to_fuselet(whole_numbers(shape).to(dtype), "cuda")

    expected = passes(torch, source, "cpu", whole_numbers(x), whole_numbers(w), whole_numbers)
    actual = passes(fl, source, "cuda", on_gpu(x), on_gpu(w), on_gpu)
    for label, ours, exact in zip(["y", "x.grad", "w.grad"], actual, expected, strict=True):
        assert_within(to_numpy(ours), to_numpy(exact.to(dtype)), 0, label)


@pytest.mark.parametrize(("source", "x", "w"), [LAYERS[2], *LAYERS[11:]])
def test_runs_give_the_same_bits(source, x, w):
    def run():
        fl.manual_seed(0)
        operands = [fl.randn(shape, device="cuda") for shape in (x, w)]
        results = passes(fl, source, "cuda", *operands, lambda shape: fl.randn(shape, device="cuda"))
        return [to_numpy(result) for result in results]

    for first, *later in zip(run(), run(), run(), strict=True):
        assert all(np.array_equal(first, result) for result in later)


def test_tf32_rounding_has_no_bias():
    x = 2 ** fl.rand(64, 512, device="cuda")
    exact = to_numpy(x) @ to_numpy(x).T
    errors = to_numpy(x @ x.T) / exact - 1
    assert np.abs(errors).max() > 1e-6
    assert abs(errors.mean()) < 5e-5  # Cutting the operands short would give -7e-4.


@pytest.mark.parametrize("size", [16, pytest.param(1024, marks=LARGE)])
@pytest.mark.parametrize("source", ["F.linear(x, w, b)", "F.conv1d(x[..., None], w[..., None], b)"])
def test_epilogues_keep_nan_and_infinity(source, size):
    x, w, b = whole_numbers((4 * size, size)), whole_numbers((size, size)), whole_numbers((size,))
    x[1, 2], x[3, 4], x[5, 6] = nan, inf, -inf
    tensors = {"x": x, "w": w, "b": b}
    [expected] = execute(torch, f"{source}.relu()", "cpu", tensors)
    tensors = {name: to_fuselet(tensor, "cuda") for name, tensor in tensors.items()}
    [actual] = execute(fl, f"{source}.relu()", "cuda", tensors)
    assert_within(to_numpy(actual), to_numpy(expected), 0)


def test_positions_that_need_64_bits():
    far = 2**31 - 1
    x, w, cotangent = whole_numbers((2, 8, 5)), whole_numbers((4, 8, 3)), whole_numbers((2, 4, 3))
    # Of the three windows, only the middle one meets the input.
    expected = passes(torch, "F.conv1d(x[..., :3], w)", "cpu", x, w, lambda _: cotangent[..., 1:2])
    x, w, cotangent = (to_fuselet(tensor, "cuda") for tensor in (x, w, cotangent))
    y, *grads = passes(fl, f"F.conv1d(x, w, stride={far}, padding={far})", "cuda", x, w, lambda _: cotangent)
    assert not to_numpy(y[..., ::2]).any()
    for actual, exact in zip([y[..., 1:2], *grads], expected, strict=True):
        assert_within(to_numpy(actual), to_numpy(exact), 0)


@pytest.mark.gpu
@LARGE
@pytest.mark.parametrize("source", ["F.conv1d(x, w)", "F.max_pool1d(x, 2)", "x.mT @ w[..., 0]"])
def test_more_than_2_to_the_32_elements(source):
    image, w = whole_numbers((1, 16, 4096)).bfloat16(), whole_numbers((16, 16, 3)).bfloat16()
    [expected] = execute(torch, source, "cpu", {"x": image.float(), "w": w.float()})
    x = to_fuselet(image, "cuda").expand(2**16 + 1, 16, 4096).clone()
    x[:-1] = 0
    [y] = execute(fl, source, "cuda", {"x": x, "w": to_fuselet(w, "cuda")})
    assert_within(to_numpy(y[-1:]), to_numpy(expected.bfloat16()), 0)
    assert not to_numpy(y[0]).any()
