"""The trainers' gradient estimates match the exact gradient."""

import copy

import numpy as np
import pytest

import fuselet as fl
from fuselet.boltzmann import RBM, BoltzmannTrainer
from support.enumeration import MODELS, Exact, array, random_model

N = 5000


def some_data(exact, rows):
    if len(exact.visible) > 100:
        return exact.visible[np.random.default_rng(0).integers(150, 230, rows)]
    return exact.visible[np.random.default_rng(0).integers(1, 6, rows)]


def parameters(model):
    return [*model.weights, *model.biases]


def estimated(model, batch, *arguments, updates=4, **options):
    """The mean gradient of some updates that change nothing."""
    trainer = BoltzmannTrainer(model, *arguments, lr=0, **{"centering": False} | options)
    totals = [0.0] * len(parameters(model))
    for _ in range(updates):
        trainer.step(batch)
        totals = [total + array(p.grad) / updates for total, p in zip(totals, parameters(model), strict=True)]
    return totals


def assert_close(found, expected, tolerance=0.025):
    for mine, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, exact, atol=tolerance)


@pytest.mark.large
@pytest.mark.parametrize("method", ["pcd", "cd", "noise", "pt"])
@pytest.mark.parametrize("name", MODELS)
def test_gradient(name, method, device):
    """A DBM follows the gradient of its bound, and the others that of their likelihood."""
    model = random_model(name, device, scale=0.5)
    exact = Exact(model)
    x = some_data(exact, N)
    options = {"temperatures": 2} if method == "pt" else {}
    expected = exact.gradients(exact.mean_field(x) if "dbm" in name else exact.posterior(x))
    assert_close(estimated(model, x, method, k=12, chains=N, **options), expected, 0.035)


def test_persistent_chains_converge_where_one_step_from_the_data_does_not():
    rbm = random_model("rbm", scale=2)
    exact = Exact(rbm)
    x = some_data(exact, 1000)
    errors = [
        abs(estimated(rbm, x, m, chains=1000, updates=150)[0] - exact.gradients(exact.posterior(x))[0])
        for m in ("pcd", "cd")
    ]
    assert errors[0].max() < 0.02 < errors[1].max()


@pytest.mark.parametrize("name", ["rbm", "fully visible"])
def test_sample_weights(name):
    model = random_model(name)
    exact = Exact(model)
    x, weights = exact.visible, np.arange(16.0) ** 2
    assert_close(
        estimated(model, (x, None, weights), "pcd", k=20, chains=N),
        exact.gradients(exact.posterior(x, weights)),
    )


def test_sample_weights_apply_to_chains_that_start_at_the_samples():
    rbm, x = random_model("rbm", scale=2), fl.tensor([[1.0, 1, 0, 0], [0, 0, 1, 1]])
    weighted = estimated(rbm, (x.repeat(N, 1), None, fl.tensor([3, 0]).repeat(N)), "cd")
    assert_close(weighted, estimated(rbm, x[:1].repeat(N, 1), "cd"))


@pytest.mark.parametrize("name", ["rbm", "general"])
def test_a_centred_step_is_the_gradient_in_centred_parameters(name):
    model = random_model(name)
    exact, before = Exact(model), copy.deepcopy(model)
    x = some_data(exact, 8 * N)
    BoltzmannTrainer(model, k=15, lr=1, chains=8 * N).step(x)
    offsets, after = np.concatenate([array(offset) for offset in model.offsets]), Exact(model)
    weight_grad, *bias_grads = exact.gradients(exact.posterior(x), offsets)
    centred_bias_step = exact.bias - after.bias + offsets @ (exact.couplings - after.couplings)
    assert_close(
        [array(before.weight - model.weight), centred_bias_step], [weight_grad, np.concatenate(bias_grads)]
    )


def test_both_ways_to_take_a_centred_step_agree(device):
    class Unknown(fl.optim.SGD):
        pass

    results, x = [], fl.rand(30, 3)
    for optimizer in fl.optim.SGD, Unknown:
        fl.manual_seed(3)
        model = random_model("dbm", device)
        BoltzmannTrainer(model, lr=0.5, optimizer=optimizer).step(x)
        results.append([array(p) for p in parameters(model)])
    assert_close(*results, tolerance=1e-5)


def test_the_gradient_of_the_learned_variance():
    rbm, v = RBM(3, 4, "gaussian"), 5 + 3 * fl.randn(50, 3)
    with fl.no_grad():
        for tensor in (*rbm.parameters(), rbm.coding.location):
            tensor.normal_(0, 0.5)
    (expected,) = fl.autograd.grad(rbm.free_energy(v).mean(), [rbm.coding.log_scale])
    fl.RBMTrainer(rbm, lr=0).step(v)
    assert fl.allclose(rbm.coding.log_scale.grad, expected, rtol=1e-4)


@pytest.mark.parametrize(("name", "slope"), [("weight_decay", np.positive), ("l1_decay", np.sign)])
def test_decay_acts_on_weights_alone(name, slope):
    rbm, x = random_model("rbm"), fl.rand(10, 4)
    found = []
    for decay in 0, 0.5:
        fl.manual_seed(1)
        found.append(estimated(rbm, x, updates=1, **{name: decay}))
    assert_close(found[1], [found[0][0] + 0.5 * slope(array(rbm.weight)), *found[0][1:]], 1e-6)


@pytest.mark.parametrize("name", ["dbm", "general"])
def test_a_penalty_adds_its_gradient(name):
    def penalty(model):
        return model.weights[0].square().sum() + 3 * model.biases[0].sum()

    model, found = random_model(name), []
    x = fl.rand(10, model.coding.layer.size)
    for given in None, penalty:
        fl.manual_seed(1)
        found.append(estimated(model, x, updates=1, penalty=given))
    found[0][0] += 2 * array(model.weights[0])
    found[0][len(model.weights)] += 3
    assert_close(*found, 1e-5)


@pytest.mark.parametrize("name", ["rbm", "dbm", "fully visible"])
def test_whitening_divides_by_the_damped_covariances(name):
    model, found = random_model(name), []
    x, weights = some_data(Exact(model), 50), np.arange(50.0)
    for whitening in False, True:
        fl.manual_seed(1)
        found.append(estimated(model, (x, None, weights), updates=1, whitening=whitening))
    inverses = []
    for layer in model.infer(model.encode(x), 10):
        covariance = np.cov(array(layer).T, aweights=weights)
        inverses.append(
            np.linalg.inv(np.eye(len(covariance)) + covariance / covariance.diagonal().mean() / 2.5)
        )
    for i in range(len(model.weights)):
        found[0][i] = inverses[i] @ found[0][i] @ inverses[(i + 1) % len(inverses)]
    if len(inverses) == 1:
        np.fill_diagonal(found[0][0], 0)
    assert_close(*found, 1e-5)
