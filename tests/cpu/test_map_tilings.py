"""Maps over shapes and strides that reach every kind of tile, on any number of threads.

The values are small whole numbers, so results are exact.
"""

import math

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import _core

SIZES = [1, 2, 3, 6, 7, 10, 16, 32, 33, 64, 100, 127, 128, 300, 512, 700, 1100, 2100, 9000]


def random_shape(random):
    while math.prod(shape := random.choice(SIZES, random.integers(1, 5)).tolist()) > 100_000:
        pass
    return shape


def shape_with_short_axes(random):
    shape = random.choice([2, 2, 3, 4, 5, 7, 9, 17, 40], random.integers(2, 5)).tolist()
    shape.insert(random.integers(len(shape) + 1), int(random.integers(30_000) // math.prod(shape) + 1))
    return shape


def random_operand(random, shape, dtype):
    """The same values for NumPy and for Fuselet, where they may be permuted and have gaps."""
    order = random.permutation(len(shape)) if random.random() < 0.3 else np.arange(len(shape))
    steps = [random.choice([1, 2], p=[0.9, 0.1]) for _ in shape]
    stored = random.integers(-3, 4, [shape[axis] * steps[axis] for axis in order]).astype(dtype)
    gaps, back = tuple(slice(None, None, int(step)) for step in steps), np.argsort(order).tolist()
    return stored.transpose(back)[gaps], fl.from_numpy(stored).permute(back)[gaps]


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("draw_shape", [random_shape, shape_with_short_axes])
def test_broadcasts_and_reductions(instruction_set, dtype, draw_shape):
    _core.set_instruction_set(instruction_set)
    for seed in range(150):
        random = np.random.default_rng(seed)
        fl.set_num_threads(1 + seed % 3)
        shape = draw_shape(random)
        narrower = [[size if random.random() < 0.5 else 1 for size in shape] for _ in range(2)]
        arrays, tensors = zip(*(random_operand(random, s, dtype) for s in [shape, *narrower]), strict=True)
        axes = tuple(axis for axis in range(len(shape)) if random.random() < 0.5) or (0,)

        def formula(library, x, a, b):
            return library.where(x > a, (x - a) * (b + 2), x)

        expected, actual = formula(np, *arrays), formula(fl, *tensors)
        exact = [
            (actual.sum(axes), expected.sum(axes)),
            (actual.amax(axes), expected.max(axes)),
            (actual.argmin(axes[0]), expected.argmin(axes[0])),
            (tensors[0].contiguous(), arrays[0]),
        ]
        if seed % 2:
            exact.append((actual, expected))
        variance = actual.float().var(axes, correction=0)
        del actual
        for got, wanted in exact:
            np.testing.assert_array_equal(got.numpy(), wanted, err_msg=f"seed {seed}")
        wanted = expected.var(axes, dtype=np.float64)
        np.testing.assert_allclose(variance.numpy(), wanted, rtol=1e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("draw_shape", [random_shape, shape_with_short_axes])
def test_sums_that_share_a_sweep(instruction_set, draw_shape):
    _core.set_instruction_set(instruction_set)
    for seed in range(200):
        random = np.random.default_rng(seed)
        fl.set_num_threads(1 + seed % 3)
        shape = draw_shape(random)
        narrower = [size if random.random() < 0.5 else 1 for size in shape]
        operands = (random_operand(random, s, np.float32) for s in [shape, shape, narrower])
        arrays, tensors = zip(*operands, strict=True)
        axes = tuple(axis for axis in range(len(shape)) if random.random() < 0.5) or (0,)

        def results(library, g, x, centre, axes=axes, seed=seed):
            product = g * (x - centre)
            terms = [g, product, library.exp(0 * product), product * product % 3, 0 * x + centre]
            return [term.sum(axes) for term in terms[seed % 2 : 2 + seed % 4]] + [product] * (seed % 5 == 0)

        for got, wanted in zip(results(fl, *tensors), results(np, *arrays), strict=True):
            np.testing.assert_array_equal(got.numpy(), wanted, err_msg=f"seed {seed}")


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_copies(instruction_set, dtype):
    _core.set_instruction_set(instruction_set)
    for seed in range(60):
        random = np.random.default_rng(seed)
        fl.set_num_threads(1 + seed % 3)
        shape = shape_with_short_axes(random)
        shape[0] *= 1 + seed % 4
        (a, x), (b, y) = (random_operand(random, shape, dtype) for _ in range(2))
        axis, pads = int(random.integers(len(shape))), random.integers(4, size=(2, 2))
        pairs = {
            "cat": (
                fl.cat([x, y.narrow(axis, 0, 1), y], axis),
                np.concatenate([a, b.take([0], axis), b], axis),
            ),
            "stack": (fl.stack([x, y], axis + 1), np.stack([a, b], axis + 1)),
            "roll": (x.roll(3, axis), np.roll(a, 3, axis)),
            "flip": (x.flip(axis), np.flip(a, axis)),
            "pad": (
                F.pad(x, pads[::-1].flatten().tolist(), value=7),
                np.pad(a, [(0, 0)] * (len(shape) - 2) + pads.tolist(), constant_values=7),
            ),
        }
        for name, (got, wanted) in pairs.items():
            np.testing.assert_array_equal(got.numpy(), wanted, err_msg=f"{name}, seed {seed}")


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_running_totals(instruction_set, dtype):
    _core.set_instruction_set(instruction_set)
    for seed in range(40):
        random = np.random.default_rng(seed)
        fl.set_num_threads(1 + seed % 3)
        shape = (random_shape, shape_with_short_axes)[seed % 2](random)
        (a, x), axis = random_operand(random, shape, dtype), int(random.integers(len(shape)))
        np.testing.assert_array_equal(x.cumsum(axis).numpy(), a.cumsum(axis))
        values, places = x.cummax(axis)
        np.testing.assert_array_equal(values.numpy(), np.maximum.accumulate(a, axis))
        np.testing.assert_array_equal(np.take_along_axis(a, places.numpy(), axis), values.numpy())
        leaf = fl.zeros(shape, requires_grad=True)
        leaf.cumsum(axis).backward(x.float())
        np.testing.assert_array_equal(leaf.grad.numpy(), np.flip(np.flip(a, axis).cumsum(axis), axis))


@pytest.mark.parametrize("shape", [(40, 9000), (3000, 50), (5000, 3)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_mean_beside_a_variance_keeps_its_infinities(shape, axis, threads):
    fl.set_num_threads(threads)
    array = np.random.default_rng(0).normal(100, 1, shape).astype(np.float32)
    array[0, 0], array[-1, -1] = np.inf, -np.inf
    variance, mean = fl.var_mean(fl.from_numpy(array), axis)
    np.testing.assert_allclose(mean.numpy(), array.mean(axis, np.float64), rtol=2e-7)
    assert np.isnan(variance.numpy()).sum() == 2
