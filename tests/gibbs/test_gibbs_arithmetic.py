"""What the Gibbs kernels compute exactly: fields, means, tallies and gradients, at awkward sizes."""

import numpy as np
import pytest

import fuselet as fl
from fuselet import _core
from support.machines import CATEGORIES, SMALL_MODELS, Model, log_sum_exp, tensors, to_numpy

KINDS = ["bernoulli", "spin", "gaussian", "relu", "categorical"]
LARGE = pytest.mark.large


def response(kind, fields):
    """The units' means, and each row's log partition."""
    if kind == "gaussian":
        return fields, (fields**2 / 2 + np.log(2 * np.pi) / 2).sum(1)
    if kind == "relu":
        nodes, weights = np.polynomial.legendre.leggauss(96)
        low, high = np.maximum(fields - 9, 0), np.maximum(fields, 0) + 9 / np.maximum(1, -fields / 4)
        x = low[..., None] + (nodes + 1) * (high - low)[..., None] / 2
        logs = fields[..., None] * x - x**2 / 2 + np.log(weights * (high - low)[..., None] / 2)
    elif kind == "categorical":
        logs = fields.reshape(len(fields), -1, CATEGORIES)
    else:
        x = np.array([0.0 if kind == "bernoulli" else -1.0, 1.0])
        logs = fields[..., None] * x
    totals = log_sum_exp(logs, -1)
    shares = np.exp(logs - totals[..., None])
    return shares.reshape(fields.shape) if kind == "categorical" else (shares * x).sum(-1), totals.sum(1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(fl.float32, 2e-5), (fl.float64, 1e-10)])
def test_units(backend, kind, dtype, tolerance):
    fields = np.float32(np.sinh(np.linspace(-6, 5, 4 * 27))).astype(np.float64).reshape(27, 4).T
    given = fl.tensor(fields, dtype=dtype).to(backend).requires_grad_()
    total = _core.unit_log_partition(kind, given, CATEGORIES)
    (2 * total).sum().backward()
    means, totals = response(kind, fields)
    got = to_numpy([_core.unit_mean(kind, given, CATEGORIES), given.grad / 2, total.detach()])
    for actual, expected in zip(got, [means, means, totals], strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance / 10)


@pytest.mark.parametrize(
    ("layers", "chains", "sweeps"),
    [
        ([("bernoulli", 19), ("spin", 7)], 2, 35),
        ([("categorical", 45), ("relu", 12), ("gaussian", 5)], 3, 2),
        ([("bernoulli", 300), ("bernoulli", 36)], 1, 1),
        ([("bernoulli", 5), ("spin", 3)] * 14, 2, 2),
        pytest.param([("bernoulli", 333), ("bernoulli", 201)], 37, 70, marks=LARGE),
        pytest.param([("bernoulli", 1100), ("bernoulli", 77)], 10, 1, marks=LARGE),
        pytest.param([("bernoulli", 270), ("bernoulli", 77)], 40, 1, marks=LARGE),
        pytest.param([("gaussian", 130), ("spin", 257), ("categorical", 66)], 150, 3, marks=LARGE),
        pytest.param([("bernoulli", 1100), ("relu", 4200)], 5, 3, marks=LARGE),
        pytest.param([("spin", 1030), ("bernoulli", 70)], 9, 4, marks=LARGE),
    ],
)
def test_means_are_those_of_the_last_states(backend, layers, chains, sweeps):
    fl.set_num_threads(3)
    model = Model.random(layers, 0.3 if layers[1][0] != "relu" else 0.05)
    states, means = model.on(backend).sample(tensors(model.random_states(chains), backend), sweeps)
    for odd in range(1, len(layers), 2):
        expected, _ = response(layers[odd][0], model.fields(to_numpy(states), odd))
        np.testing.assert_allclose(to_numpy(means)[odd], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("share", [0.0, 0.1, 1.0])
def test_conditional_on_sparse_and_dense_data(backend, share):
    model, rng = Model.random([("bernoulli", 140), ("bernoulli", 21)]), np.random.default_rng(0)
    data = rng.random((9, 140)) * (rng.random((9, 140)) < share)
    data[4] = rng.random(140)
    states, means = model.on(backend, fl.float64).conditional(tensors([data, None], backend, fl.float64))
    np.testing.assert_allclose(to_numpy(means)[1], response("bernoulli", model.fields([data], 1))[0], 1e-10)
    assert (to_numpy(states)[0] == data).all() and np.isin(to_numpy(states)[1], [0, 1]).all()


def test_mean_field(backend):
    model = Model.random([("bernoulli", 20), ("bernoulli", 13), ("spin", 9)])
    states = model.random_states(3)
    got = model.on(backend).mean_field(
        tensors([states[0], None, states[2]], backend), 3, clamp=[True, None, None]
    )
    for layer in [1, 2] * 3:
        states[layer] = response(model.units[layer], model.fields(states, layer))[0]
    np.testing.assert_allclose(np.hstack(to_numpy(got)), np.hstack(states), atol=1e-5)


def test_mean_field_of_coupled_units(backend):
    model = Model.random([("spin", 37)], 0.2)
    (x,), mask = model.random_states(2), np.random.default_rng(0).random((2, 37)) < 0.3
    (got,) = model.on(backend).mean_field(tensors([x], backend), 2, clamp=[fl.tensor(mask).to(backend)])
    for unit in list(range(37)) * 2:
        x[:, unit] = np.where(mask[:, unit], x[:, unit], np.tanh(model.fields([x], 0)[:, unit]))
    np.testing.assert_allclose(got.cpu().numpy(), x, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("summed", [0, 1])
def test_one_step_of_annealing(backend, kind, summed):
    model = Model.random([(kind, 21), ("bernoulli", 10)], 0.3)
    states, base, kept = model.random_states(2), [bias[::-1] for bias in model.biases], 1 - summed

    def log_weight(beta):
        fields = beta * model.fields(states, summed) + (1 - beta) * base[summed]
        own = states[kept] @ (beta * model.biases[kept] + (1 - beta) * base[kept])
        return own + response(model.units[summed], fields)[1]

    given = [None if layer == summed else state for layer, state in enumerate(states)]
    _, logs = model.on(backend).anneal(
        tensors(given, backend), fl.tensor([0.25, 0.75]), tensors(base, backend)
    )
    np.testing.assert_allclose(logs.cpu().numpy(), log_weight(0.75) - log_weight(0.25), atol=2e-5)


@pytest.mark.parametrize(
    ("sizes", "rows"),
    [
        ((11, 6, 9), (5, 3)),
        pytest.param((203, 77), (150, 100), marks=LARGE),
        pytest.param((20, 9), (1500, 700), marks=LARGE),
    ],
)
@pytest.mark.parametrize("centered", [False, True])
def test_gradients(backend, sizes, rows, centered):
    model, rng = Model.random([("bernoulli", size) for size in sizes]), np.random.default_rng(0)
    phases = [
        [rng.random((count, n)) * (rng.random((count, n)) < rng.random(n)) for n in sizes] for count in rows
    ]
    offsets, shares = [rng.random(size) * centered for size in sizes], rng.random(rows[0])
    weights, biases = model.on(backend).gradients(
        *(tensors(phase, backend) for phase in phases),
        offsets=tensors(offsets, backend) if centered else None,
        sample_weights=tensors([shares], backend)[0],
    )
    signed = np.r_[-shares / shares.sum(), np.full(rows[1], 1 / rows[1])]
    layers = [np.vstack(both) - offset for *both, offset in zip(*phases, offsets, strict=True)]
    expected = [signed @ x for x in layers]
    for i, got in enumerate(to_numpy(weights)):
        product = (layers[i].T * signed) @ layers[i + 1]
        np.testing.assert_allclose(got, product, atol=2e-6)
        expected[i] -= product @ offsets[i + 1]
        expected[i + 1] -= offsets[i] @ product
    np.testing.assert_allclose(np.hstack(to_numpy(biases)), np.hstack(expected), atol=5e-5)


def test_gradients_of_coupled_units(device):
    rng = np.random.default_rng(0)
    data, chains, offsets = rng.random((4, 6)), rng.random((3, 6)), rng.random(6)
    shares = np.array([1.0, 0.0, 3.0])
    weights, biases = (
        SMALL_MODELS["coupled"]
        .on(device)
        .gradients(
            tensors([data], device),
            tensors([chains], device),
            offsets=tensors([offsets], device),
            negative_weights=tensors([shares], device)[0],
        )
    )
    got, bias = to_numpy(weights + biases)
    signed, x = np.r_[np.full(4, -0.25), shares / 4], np.vstack([data, chains]) - offsets
    expected = (x.T * signed) @ x * (1 - np.eye(6))
    assert (got == got.T).all() and not got.diagonal().any()
    np.testing.assert_allclose(
        np.r_[got.ravel(), bias], np.r_[expected.ravel(), signed @ x - expected @ offsets], atol=1e-6
    )


def everything(model, device, chains, sweeps):
    """One result of each op, from one seed."""
    fl.manual_seed(1)
    machine, start = model.on(device), tensors(model.random_states(chains), device)
    base = tensors([bias / 2 for bias in model.biases], device)
    masks = [fl.tensor(np.arange(len(bias)) % 7 == 1).to(device) for bias in model.biases]
    states, means = machine.sample(start, sweeps, beta=fl.linspace(0.5, 1.5, chains), clamp=masks)
    annealed, logs = machine.anneal(start, fl.linspace(0, 1, sweeps + 1), base)
    tempered, rates = machine.temper(
        [x.reshape(2, chains // 2, -1) for x in start], fl.linspace(1, 0.5, chains // 2), 2
    )
    weights, biases = machine.gradients(start, means, offsets=base)
    return to_numpy([*states, *means, *annealed, logs, *tempered, rates, *weights, *biases])


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("model", "chains"),
    [
        *(pytest.param(model, 6, id=name) for name, model in SMALL_MODELS.items()),
        pytest.param(
            Model.random([("gaussian", 26), ("bernoulli", 9), ("categorical", 6)], 0.2), 40, id="dense"
        ),
        pytest.param(Model.random([("gaussian", 200), ("relu", 300)], 0.01), 1000, id="many", marks=LARGE),
        pytest.param(Model.random([("bernoulli", 784), ("bernoulli", 500)], 0.1), 4, id="wide", marks=LARGE),
        pytest.param(Model.random([("spin", 300)], 0.1), 4, id="many coupled", marks=LARGE),
    ],
)
def test_the_gpu_draws_what_the_cpu_draws(model, chains):
    for on_gpu, on_cpu in zip(
        *(everything(model, device, chains, 3) for device in ("cuda", "cpu")), strict=True
    ):
        # Rounding can tip one exchange in very many.
        assert np.isclose(on_gpu, on_cpu, 1e-3, 1e-3).mean() > (0.99 if chains < 1000 else 0.9)


@pytest.mark.parametrize(
    ("layers", "chains"),
    [
        ([("bernoulli", 600), ("spin", 260)], 30),
        ([("bernoulli", 301), ("bernoulli", 290)], 40),
        ([("gaussian", 40), ("bernoulli", 30)], 300),
        ([("spin", 70)], 10),
    ],
)
def test_any_thread_count_gives_the_same_bits(layers, chains):
    results = []
    for threads in (1, 2, 5):
        fl.set_num_threads(threads)
        results.append(
            np.concatenate([x.ravel() for x in everything(Model.random(layers, 0.2), "cpu", chains, 4)])
        )
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()
