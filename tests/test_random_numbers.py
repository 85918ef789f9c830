"""Distributions, and the promise that draws depend on the seed and the shape alone."""

import math

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from support.compare import assert_close, to_numpy

COUNT = 40_003
DRAWS = {
    "rand": lambda n, device: fl.rand(n, device=device),
    "rand64": lambda n, device: fl.rand(n, dtype=fl.float64, device=device),
    "randn": lambda n, device: fl.randn(n, device=device),
    "randn64": lambda n, device: fl.randn(n, dtype=fl.float64, device=device),
    "randint": lambda n, device: fl.randint(-3, 1000, (n,), device=device),
    "randperm": lambda n, device: fl.randperm(n, device=device),
    "bernoulli": lambda n, device: fl.full((n,), 0.3, device=device).bernoulli(),
    "dropout": lambda n, device: F.dropout(fl.ones(n, device=device), 0.5),
}
each_draw = pytest.mark.parametrize("name", DRAWS)


def seeded(name, count, device, seed=7):
    fl.manual_seed(seed)
    return to_numpy(DRAWS[name](count, device))


def assert_uniform(values):
    """Kolmogorov and Smirnov's test, with a false alarm once in 100,000 seeds."""
    ranks = (np.arange(values.size) + 0.5) / values.size
    assert np.abs(np.sort(values.ravel()) - ranks).max() < 2.5 / math.sqrt(values.size)


def assert_rate(hits, probability):
    assert abs(hits.mean() - probability) < 5 * math.sqrt(probability * (1 - probability) / hits.size)


def normal_ranks(values):
    return np.vectorize(math.erf)(values / math.sqrt(2)) / 2 + 0.5


@pytest.mark.parametrize("name", ["rand", "rand64", "randn", "randn64"])
def test_distribution_and_independence(name, backend):
    values = seeded(name, COUNT, backend)
    ranks = normal_ranks(values) if name.startswith("randn") else values
    assert ranks.min() >= 0 and ranks.max() < 1
    assert_uniform(ranks)
    for lag in (1, 2, 4, 8, 16, 32, 64):
        assert_uniform((ranks[lag:] + ranks[:-lag]) % 1)
        assert abs(np.corrcoef(values[lag:] ** 2, values[:-lag] ** 2)[0, 1]) < 5 / math.sqrt(COUNT)


def test_fills_take_their_parameters(device):
    x = fl.zeros(2, COUNT, device=device)
    x[0].uniform_(-2, 6)
    x[1].normal_(3, 0.5)
    assert_uniform((to_numpy(x[0]) + 2) / 8)
    assert_uniform(normal_ranks((to_numpy(x[1]) - 3) / 0.5))
    assert_rate(to_numpy(x.bernoulli_(0.2)), 0.2)


def test_bfloat16_draws_stay_below_one(device):
    assert fl.rand(COUNT, dtype=fl.bfloat16, device=device).max().item() < 1


def test_integers_cover_their_range_evenly(device):
    values = to_numpy(fl.randint(-2, 5, (COUNT,), device=device))
    assert set(values) == set(range(-2, 5))
    for value in range(-2, 5):
        assert_rate(values == value, 1 / 7)
    assert_uniform(to_numpy(fl.randint(3 * 2**61, (COUNT,), device=device)) / (3 * 2**61))


def test_permutations_are_whole_and_even():
    assert sorted(fl.randperm(1000).tolist()) == list(range(1000))
    orders = np.array([fl.randperm(3).tolist() for _ in range(1200)]) @ [9, 3, 1]
    assert len(set(orders)) == 6
    for order in set(orders):
        assert_rate(orders == order, 1 / 6)


def test_probability_zero_never_fires_and_one_always_does(backend):
    chances = fl.tensor([0.0, 1.0, 0.1], device=backend).expand(COUNT, 3)
    never, always, sometimes = to_numpy(fl.bernoulli(chances)).T
    assert not never.any() and always.all()
    assert_rate(sometimes, 0.1)
    x = fl.empty(COUNT, device=backend)
    assert x.bernoulli_(0).sum().item() == 0
    assert x.bernoulli_(1).sum().item() == COUNT


@pytest.mark.parametrize("read_first", [False, True])
def test_dropout_uses_one_mask_in_both_passes(read_first, backend):
    x = fl.ones(41, 5, 13, 15, device=backend, requires_grad=True)
    y = F.dropout(x, 0.75)
    if read_first:
        fl.synchronize()
    y.sum().backward()
    assert set(np.unique(to_numpy(y))) == {0, 4}
    assert_rate(to_numpy(y) == 0, 0.75)
    assert fl.equal(y, x.grad)


@each_draw
def test_draws_are_fresh_but_follow_the_seed(name, device):
    first = seeded(name, 300, device)
    following = [to_numpy(DRAWS[name](300, device)) for _ in range(3)]
    others = [first, *following, seeded(name, 300, device, seed=7 + 2**32)]
    assert len({values.tobytes() for values in others}) == len(others)
    assert np.array_equal(first, seeded(name, 300, device))


@each_draw
@pytest.mark.parametrize("count", [67, pytest.param(300_007, marks=pytest.mark.large)])
def test_draws_are_the_same_on_every_back_end_and_thread_count(name, count, backend):
    fl.set_num_threads(3)
    actual = seeded(name, count, backend)
    fl._core.set_instruction_set(fl._core.instruction_sets()[0])
    fl.set_num_threads(1)
    rounding = {"randn": 1e-5, "randn64": 1e-13}.get(name, 0)
    np.testing.assert_allclose(actual, seeded(name, count, "cpu"), rtol=0, atol=rounding)


def test_draws_ignore_layout_and_the_moment_of_evaluation(device):
    def run(settle):
        fl.manual_seed(3)
        maps = settle(F.max_pool2d(fl.rand(2, 5, 6, 8, device=device), 2))
        settle(fl.rand(100, device=device))
        return F.dropout(maps) + fl.rand_like(maps).mT.mT + fl.rand(4, 3, device=device).t()

    assert_close(run(lambda x: x), run(lambda x: fl.tensor(x.tolist(), device=device)), 1e-7)


def test_a_generator_is_independent_and_can_be_restored():
    generator = fl.Generator().manual_seed(5)
    fl.rand(10, generator=generator)
    state, default_draw = generator.get_state(), fl.rand(4).tolist()
    expected = fl.randn(10, generator=generator).tolist()
    generator.set_state(state)
    assert fl.randn(10, generator=generator).tolist() == expected
    fl.manual_seed(0)
    assert fl.rand(4).tolist() == default_draw


def test_multinomial_draws_in_proportion_to_the_weights(device):
    weights = fl.tensor([0.0, 1.0, 3.0, 0.0, 6.0, 0.0], device=device)
    drawn = to_numpy(weights.multinomial(4000, replacement=True))
    pairs = to_numpy(weights.expand(1000, 6).multinomial(2))
    assert {*drawn, *pairs.ravel()} == {1, 2, 4}
    assert (pairs[:, 0] != pairs[:, 1]).all()
    for position, share in ((1, 0.1), (2, 0.3), (4, 0.6)):
        assert_rate(drawn == position, share)
        assert_rate(pairs[:, 0] == position, share)
    assert_rate(pairs[pairs[:, 0] == 4, 1] == 2, 0.75)
