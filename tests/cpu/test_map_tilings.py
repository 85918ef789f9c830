"""Maps over shapes and strides that reach every kind of tile, on any number of threads.

The values are small whole numbers, so results are exact.
"""

import math

import numpy as np
import pytest

import fuselet as fl
from fuselet import _core

SIZES = [1, 2, 3, 6, 7, 10, 16, 32, 33, 64, 100, 127, 128, 300, 512, 700, 1100, 2100, 9000]


def random_shape(random):
    while math.prod(shape := random.choice(SIZES, random.integers(1, 5)).tolist()) > 100_000:
        pass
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
def test_broadcasts_and_reductions(instruction_set, dtype):
    _core.set_instruction_set(instruction_set)
    for seed in range(150):
        random = np.random.default_rng(seed)
        fl.set_num_threads(1 + seed % 3)
        shape = random_shape(random)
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
