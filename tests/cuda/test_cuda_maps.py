"""Generated maps and reductions, at sizes that reach packs, ragged ends, shared launches and split walks."""

import numpy as np
import pytest

import fuselet as fl
from fuselet import _core

pytestmark = pytest.mark.cuda

REDUCTIONS = [
    ((300_001,), (0,)),
    ((9000, 16), (0,)),
    ((3000, 70), (0,)),
    ((40_001, 3), (0,)),
    ((3, 5000), (0,)),
    ((5000, 10), (1,)),
    ((3, 50_000), (1,)),
    ((40, 6, 256), (0, 2)),
    ((5, 600, 8), (1,)),
    pytest.param((131_072, 64), (0,), marks=pytest.mark.large),
    pytest.param((2000, 5000), (1,), marks=pytest.mark.large),
]


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("dtype", [fl.bfloat16, fl.float32, fl.float64], ids=str)
@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS, ids=str)
def test_reductions(shape, axes, dtype):
    source = fl.tensor(normal(*shape) + 3).to(dtype)
    exact = source.double().numpy()
    x = source.cuda()
    fl.synchronize()
    x = x.float() if dtype == fl.bfloat16 else x
    results = [x.sum(axes), x.mean(axes), x.var(axes, correction=0), x.amax(axes), x.argmin(axes[0]), x * 2]
    expected = [
        exact.sum(axes),
        exact.mean(axes),
        exact.var(axes),
        exact.max(axes),
        exact.argmin(axes[0]),
        exact * 2,
    ]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.cpu().numpy(), wanted, rtol=1e-13 if dtype == fl.float64 else 3e-6)


@pytest.mark.parametrize("dtype", [fl.uint8, fl.int64, fl.bfloat16, fl.float32], ids=str)
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.flatten()[:-3] * 2,
        lambda x: x.flatten()[1:] + x.flatten()[:-1],
        lambda x: x * x[0, 0] + x[1, 1],
        lambda x: x * x[..., :1],
        lambda x: x[..., :6] - x[..., 6:12],
        lambda x: x + x.transpose(1, 2),
        lambda x: fl.where(x > 3, x, x[:, :1]),
    ],
    ids=["ragged", "misaligned", "channels", "rows", "narrow", "transposed", "masked"],
)
def test_maps_match_the_cpu_exactly(formula, dtype):
    x = fl.randint(0, 9, (20, 48, 48)).to(dtype)
    assert fl.equal(formula(x.cuda()).cpu(), formula(x))


def test_one_launch_updates_tensors_of_every_size():
    sizes = [1, 2, 3, 10, 255, 4097, 30_000, *range(4, 300)]
    states = [fl.tensor(normal(size), device="cuda") for size in sizes]
    steps = [fl.tensor(normal(size) * size, device="cuda") for size in sizes]
    for scale in (1, 2, 4):
        _core.update_each(lambda state, step, scale=scale: (state + step * scale,), [states], [steps])
        _core.evaluate()
    for state, size in zip(states, sizes, strict=True):
        np.testing.assert_allclose(state.cpu().numpy(), normal(size) * (1 + 7 * size), rtol=1e-6)


def test_an_outlier_in_first_place_costs_no_accuracy():
    data = normal(200_000)
    data[0] = 1e6
    x = fl.tensor(data, device="cuda")
    assert x.var().item() == pytest.approx(data.astype(float).var(ddof=1), rel=2e-6)
    assert x.mean().item() == pytest.approx(data.astype(float).mean(), rel=2e-6)


def test_reductions_repeat_bit_for_bit():
    x = fl.tensor(normal(20_000, 16), device="cuda")
    assert len({x.sum(0).cpu().numpy().tobytes() for _ in range(5)}) == 1
