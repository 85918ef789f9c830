"""Vectorised functions against a result in higher precision. Errors are in units in the last place."""

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import _core

SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 88.7, 1e30, -1e30, np.inf, -np.inf, np.nan]
ROUNDING = ["floor", "ceil", "round", "trunc"]
SMOOTH = ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf"]
NEAR_UNDERFLOW = 1e-36


@pytest.fixture(autouse=True, params=_core.instruction_sets())
def _each_instruction_set(request):
    _core.set_instruction_set(request.param)


def samples(seed):
    """Even spreads at several scales, and then every magnitude."""
    random = np.random.default_rng(seed)
    spreads = [random.uniform(-scale, scale, 20_000) for scale in (1, 5, 100, 1e6)]
    magnitudes = random.choice([-1, 1], 20_000) * 10 ** random.uniform(-35, 38, 20_000)
    return np.concatenate([*spreads, magnitudes]).astype(np.float32)


def worst_error(name, *arrays):
    actual = getattr(fl, name)(*map(fl.from_numpy, arrays)).numpy()
    exact = getattr(torch, name)(*(torch.from_numpy(array).double() for array in arrays))
    rounded, exact = exact.float().numpy(), exact.numpy()
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    tiny = np.abs(exact) < NEAR_UNDERFLOW
    assert (np.abs(actual[tiny]) <= NEAR_UNDERFLOW).all()
    usual = ~special & ~tiny
    return (np.abs(actual[usual] - exact[usual]) / np.spacing(np.abs(rounded[usual]))).max()


@pytest.mark.parametrize("name", ROUNDING + SMOOTH)
def test_functions_of_one_value(name):
    x = np.concatenate([samples(0), np.float32(SPECIAL), np.float32([1.5, 2.5, -2.5, 2**23 - 0.5])])
    assert worst_error(name, x) <= (0 if name in ROUNDING else 3)


@pytest.mark.parametrize("name", ["pow", "atan2"])
def test_functions_of_two_values(name):
    x = samples(1)
    assert worst_error(name, x, samples(2)) <= 3
    assert worst_error(name, x, np.resize(samples(3)[20_000:40_000], x.shape)) <= 3
    assert worst_error(name, x, np.resize(np.arange(-9, 10, dtype=np.float32), x.shape)) <= 3
    # A vector takes a slower path if any lane is special, so each pair gets vectors to itself.
    first, second = np.meshgrid(np.float32(SPECIAL), np.float32(SPECIAL))
    assert worst_error(name, first.repeat(16), second.repeat(16)) <= 3


def test_remainders_are_exact():
    x, y = samples(4), np.roll(samples(5), 20_000)
    for divisor in (y, np.full_like(x, 0.1), np.full_like(x, -3)):
        actual, expected = (fl.from_numpy(x) % fl.from_numpy(divisor)).numpy(), x % divisor
        np.testing.assert_allclose(actual, expected, rtol=0, atol=NEAR_UNDERFLOW)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh"])
def test_float64_exponentials(name):
    random = np.random.default_rng(0)
    spreads = [random.uniform(-scale, scale, 20_000) for scale in (1, 5, 700)]
    edges = [709.78, 709.79, -708.39, -1e300]
    x = np.concatenate([*spreads, 10 ** random.uniform(-300, 308, 20_000), SPECIAL, edges])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(np.float64)
    actual = getattr(fl, name)(fl.from_numpy(x)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=3 * np.finfo(np.float64).eps)
