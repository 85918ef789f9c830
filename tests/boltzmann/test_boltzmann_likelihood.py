"""Free energies, partition functions and bounds against brute force."""

import numpy as np
import pytest

import fuselet as fl
from fuselet.boltzmann import DBM, RBM, BoltzmannMachine
from support.enumeration import DISCRETE, MODELS, Exact, array, random_model


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
def test_exact_likelihood(name, device):
    model = random_model(name, device)
    exact = Exact(model)
    log_p = np.log(exact.marginal / (0.05 if name == "gaussian visible" else 1))
    assert model.log_partition() == (pytest.approx(exact.log_z, abs=1e-3), 0, "exact")
    np.testing.assert_allclose(-array(model.free_energy(exact.visible)) - exact.log_z, log_p, atol=2e-3)
    assert model.log_likelihood(exact.visible).value == pytest.approx(log_p.mean(), abs=2e-3)


def test_either_layer_may_be_the_small_one():
    tall, wide = RBM(200, 17), RBM(17, 200)
    with fl.no_grad():
        wide.weight.copy_(tall.weight.normal_(0, 0.2).T)
    assert tall.log_partition("exact").value == pytest.approx(wide.log_partition("exact").value, abs=1e-3)
    assert tall.log_partition("ais", steps=300).value == pytest.approx(tall.log_partition().value, abs=0.15)


def test_a_gaussian_density_follows_the_scale_of_the_data():
    rbm = RBM(2, 1, "gaussian", "gaussian")
    weight, location, scale = np.array([[0.6], [-0.5]]), np.array([100, -3]), np.array([20, 0.1])
    state = {"weight": weight, "coding.location": location, "coding.log_scale": np.log(scale)}
    rbm.load_state_dict({name: fl.tensor(value) for name, value in state.items()}, strict=False)
    covariance = np.linalg.inv(np.eye(2) - weight @ weight.T) * np.outer(scale, scale)
    d = np.array([13, 0.05])
    expected = -(d @ np.linalg.solve(covariance, d) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    assert rbm.log_likelihood([location + d]).value == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(np.cov(array(rbm.sample(20_000, steps=40)).T), covariance, rtol=0.1)
    with fl.no_grad():
        rbm.weight *= 2
    assert rbm.log_partition().value == np.inf


@pytest.mark.large
@pytest.mark.parametrize("method", ["ais", "reverse_ais"])
@pytest.mark.parametrize("name", MODELS)
def test_annealing_finds_log_z_within_its_error(name, method, device):
    model = random_model(name, device)
    estimate = model.log_partition(method, data=model.sample(200, steps=20), chains=400, steps=50)
    assert estimate.method == method
    assert 0 < estimate.stderr < 0.04
    assert abs(estimate.value - Exact(model).log_z) < 4 * estimate.stderr + 1e-3


def test_the_standard_error_is_the_spread_of_repeated_runs():
    rbm = random_model("rbm", scale=1.5)
    runs = np.array(
        [rbm.log_partition("ais", chains=200, steps=[0, 0.2, 0.5, 0.8, 1])[:2] for _ in range(80)]
    )
    assert runs[:, 0].std() == pytest.approx(runs[:, 1].mean(), rel=0.3)


@pytest.mark.parametrize("name", MODELS)
def test_the_bound_is_tight_or_just_below(name):
    model = random_model(name, scale=0.5)
    v = model.sample(50, steps=5)
    gap = model.log_likelihood(v).value - model.variational_bound(v).value
    is_factorial = isinstance(model, RBM) or name == "fully visible"
    assert gap == pytest.approx(0, abs=1e-5) if is_factorial else 0 < gap < 0.3


@pytest.mark.parametrize("name", ["rbm", "spin rbm", "gaussian hidden", "relu hidden", "dbm", "general"])
def test_features_are_posterior_means(name):
    """Mean field is exact in an RBM, and close where weights are small."""
    model = random_model(name, scale=0.2)
    exact = Exact(model)
    v = exact.visible[5:6]
    found = np.concatenate([array(means)[0] for means in model.hidden_means(v)])
    np.testing.assert_allclose(found, exact.posterior(v) @ exact.states[:, exact.width :], atol=0.01)
    assert fl.equal(model(v), model.hidden_means(v)[-1])


def test_reconstruction(device):
    rbm, v = random_model("rbm", device), fl.rand(5, 2, 2, device=device)
    hidden = (v.flatten(1) @ rbm.weight + rbm.hidden_bias).sigmoid()
    assert fl.allclose(rbm.reconstruct(v), (hidden @ rbm.weight.T + rbm.visible_bias).sigmoid().view_as(v))


@pytest.mark.parametrize("name", DISCRETE)
def test_pseudo_likelihood(name):
    model = random_model(name)
    exact, (units, size) = Exact(model), model.coding.layer
    sites = exact.visible.reshape(-1, size, units.categories)
    differs = (sites[:, None] != sites).any(3)
    rivals = [~np.delete(differs, site, 2).any(2) @ exact.marginal for site in range(size)]
    expected = np.log(exact.marginal / np.array(rivals)).sum(0)
    np.testing.assert_allclose(array(model.pseudo_likelihood(exact.visible)), expected, atol=2e-3)
    estimates = array(model.pseudo_likelihood(exact.visible[:1].repeat(4000, 0), sites=1))
    assert estimates.mean() == pytest.approx(expected[0], abs=4 * estimates.std() / 4000**0.5 + 1e-3)


def test_the_free_energy_has_gradients():
    rbm, v = random_model("rbm"), fl.rand(7, 4)
    rbm.free_energy(v).sum().backward()
    assert fl.allclose(rbm.weight.grad, -v.T @ rbm.features(v), atol=1e-5)


def test_sums_that_are_too_large_are_refused():
    with pytest.raises(ValueError, match=r"needs 2\^40: use method='ais'"):
        RBM(50, 40).log_partition("exact")
    for model in DBM([5, 30, 30]), BoltzmannMachine(5, 30):
        with pytest.raises(ValueError, match="use variational_bound"):
            model.log_likelihood(fl.zeros(1, 5))
        assert model.variational_bound(fl.zeros(1, 5), steps=20).value == pytest.approx(
            -5 * np.log(2), abs=0.6
        )
