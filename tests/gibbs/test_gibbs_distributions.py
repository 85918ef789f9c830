"""The samplers against exact enumeration. The host stand-in is too slow, and is compared with the CPU."""

import numpy as np
import pytest

import fuselet as fl
from support.machines import SMALL_MODELS, log_sum_exp, tensors, to_numpy

pytestmark = pytest.mark.large
each_model = pytest.mark.parametrize("model", SMALL_MODELS.values(), ids=SMALL_MODELS)
CHAINS = 6000


def base_of(model):
    return [np.linspace(-0.5, 0.25, len(bias)) for bias in model.biases]


@each_model
def test_histogram(backend, model):
    states, _ = model.on(backend).sample(tensors(model.random_states(CHAINS), backend), 20)
    model.assert_distributed(to_numpy(states), *model.enumerate()[:2])


@each_model
def test_a_few_long_chains(device, model):
    machine, states, kept = model.on(device), tensors(model.random_states(100), device), []
    for _ in range(30):
        states, _ = machine.sample(states, 40)
        kept.append(to_numpy(states))
    model.assert_distributed([np.vstack(layer) for layer in zip(*kept, strict=True)], *model.enumerate()[:2])


@each_model
@pytest.mark.parametrize("has_base", [False, True])
def test_a_temperature_for_each_chain(device, model, has_base):
    betas, base = [0.5, 1.25], base_of(model) if has_base else None
    states, _ = model.on(device, fl.float64).sample(
        tensors(model.random_states(CHAINS), device),
        20,
        beta=fl.tensor(betas * (CHAINS // 2)),
        base=base and tensors(base, device),
    )
    for i, beta in enumerate(betas):
        model.assert_distributed([x[i::2] for x in to_numpy(states)], *model.enumerate(beta, base)[:2])


@pytest.mark.parametrize("name", ["binary", "categorical", "deep", "coupled"])
def test_clamped_units_condition_the_rest(device, name):
    model = SMALL_MODELS[name]
    start = [np.repeat(layer, CHAINS, 0) for layer in model.random_states(1)]
    mask = np.arange(len(model.biases[0])) == 1
    clamp = [fl.tensor(mask).to(device)] + [None] * (len(start) - 1)
    states, _ = model.on(device).sample(tensors(start, device), 20, clamp=clamp)
    held = slice(0, 3) if name == "categorical" else mask
    exact, probabilities, _ = model.enumerate()
    probabilities *= (exact[0][:, held] == start[0][0, held]).all(1)
    model.assert_distributed(to_numpy(states), exact, probabilities / probabilities.sum())


@each_model
@pytest.mark.parametrize("has_base", [False, True])
def test_tempering_gives_each_rung_its_distribution(device, model, has_base):
    betas, base, ladders = [1.0, 0.7, 0.4], base_of(model) if has_base else None, 2000
    start = [x.reshape(ladders, 3, -1) for x in model.random_states(3 * ladders)]
    states, rates = model.on(device).temper(
        tensors(start, device), fl.tensor(betas), 15, base=base and tensors(base, device)
    )
    for rung, beta in enumerate(betas):
        model.assert_distributed([x[:, rung] for x in to_numpy(states)], *model.enumerate(beta, base)[:2])
    assert rates.shape == (2,) and all(0.3 < rate < 1 for rate in rates.tolist())


def test_tempering_crosses_between_modes(device):
    model = type(SMALL_MODELS["spin"])(
        ["spin", "spin"], [np.full(3, 0.1), np.zeros(3)], [np.full((3, 3), 2.0)]
    )
    start = [np.full((1000, 6, 3), -1.0), None]
    states, _ = model.on(device).temper(tensors(start, device), fl.linspace(1, 0, 6) ** 2, 150)
    model.assert_distributed([x[:, 0] for x in to_numpy(states)], *model.enumerate()[:2])


@each_model
@pytest.mark.parametrize("reverse", [False, True])
def test_annealing_finds_log_z(backend, model, reverse):
    base, betas = base_of(model), np.linspace(0, 1, 12)[:: -1 if reverse else 1]
    start = model.exact_samples(2000, betas[0], base)
    start[1::2] = [None] * len(start[1::2])
    _, logs = model.on(backend).anneal(tensors(start, backend), fl.tensor(betas), tensors(base, backend))
    assert logs.dtype == fl.float64
    ratios = np.exp(
        logs.cpu().numpy() - model.enumerate(betas[-1], base)[2] + model.enumerate(betas[0], base)[2]
    )
    assert abs(ratios.mean() - 1) < 5 * ratios.std() / np.sqrt(len(ratios)) < 0.15


@pytest.mark.parametrize("name", ["binary", "spin", "gaussian", "relu", "categorical", "deep", "coupled"])
def test_estimated_gradient_matches_the_exact_one(device, name):
    model = SMALL_MODELS[name]
    machine, data = model.on(device), model.random_states(5, seed=3)
    chains, _ = machine.sample(tensors(model.random_states(20000), device), 12)
    weights, biases = machine.gradients(tensors(data, device), chains)

    def slope(parameter, index):
        losses = []
        for step in (1e-5, -1e-5):
            saved = parameter.copy()
            for place in {index, index[::-1]} if len(model.units) == 1 else {index}:
                parameter[place] += step
            losses.append(model.enumerate()[2] - model.log_weight(data).mean())
            parameter[...] = saved
        return (losses[0] - losses[1]) / 2e-5

    for parameter, estimate in zip(model.weights + model.biases, to_numpy(weights + biases), strict=True):
        for index in list(np.ndindex(parameter.shape))[1::7]:
            assert estimate[index] == pytest.approx(slope(parameter, index), abs=0.05)


def test_noise_is_independent_across_units_chains_and_calls(backend):
    fields = fl.zeros(2000, 150, device=backend)
    x = np.hstack(to_numpy([fl._core.unit_sample("gaussian", fields) for _ in range(2)]))
    for rows in (x, x[:300].T):
        correlations = np.corrcoef(rows.T)[np.triu_indices(rows.shape[1], 1)] * np.sqrt(len(rows))
        assert abs(correlations.std() - 1) < 0.02 and np.abs(correlations).max() < 5.5
    assert abs((x**4).mean() - 3) < 0.06


@pytest.mark.parametrize("field", [-300.0, -6.5, -5.5, -1.0, 0.0, 2.0, 40.0])
def test_rectified_units_follow_the_truncated_gaussian(backend, field):
    drawn = fl._core.unit_sample("relu", fl.full((200, 200), field, device=backend)).cpu().numpy().ravel()
    grid = np.linspace(0, max(field, 0) + 8 / max(1, -field / 2), 20001)
    logs = field * grid - grid**2 / 2
    below = np.interp(np.sort(drawn), grid, np.cumsum(np.exp(logs - log_sum_exp(logs))))
    assert drawn.min() >= 0
    assert np.abs(below - np.linspace(0, 1, drawn.size)).max() < 2.2 / np.sqrt(drawn.size)
