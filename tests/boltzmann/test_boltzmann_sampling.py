"""Each sampler's histogram matches the exact distribution."""

import numpy as np
import pytest

import fuselet as fl
from fuselet.boltzmann import DBN, RBM, BoltzmannMachine, binarize
from support.enumeration import DISCRETE, MODELS, Exact, array, assert_frequencies, random_model

N = 6000


def assert_follows(model, samples, exact, expected=None):
    expected = exact.marginal if expected is None else expected
    assert_frequencies(exact.histogram(array(model.encode(samples))), expected, len(samples))


@pytest.mark.large
@pytest.mark.parametrize("temperature", [1, 2.5])
@pytest.mark.parametrize("name", MODELS)
def test_gibbs_sampling(name, temperature, device):
    model = random_model(name, device)
    assert_follows(model, model.sample(N, steps=60, temperature=temperature), Exact(model, temperature))


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
def test_parallel_tempering(name, device):
    model = random_model(name, device)
    assert_follows(model, model.temper(N // 2, rounds=30, temperatures=[1, 2, 5]), Exact(model))


def test_tempering_weighs_modes_that_trap_a_plain_chain():
    couplings = 1.5 * (1 - np.eye(6))
    magnet = BoltzmannMachine.from_couplings(couplings, np.full(6, 0.15), units="spin")
    up = 1 / (1 + np.exp(-2 * 6 * 0.15))
    assert (magnet.temper(1500, rounds=150) > 0).float().mean().item() == pytest.approx(up, abs=0.035)
    assert (magnet.sample(1500, steps=150) > 0).float().mean().item() < up - 0.15


@pytest.mark.large
@pytest.mark.parametrize("name", DISCRETE)
def test_inpainting_draws_from_the_conditional(name, device):
    model = random_model(name, device)
    exact, known = Exact(model), np.arange(model.coding.layer.size) == 0
    given = np.where(known, 1, np.nan)[None].repeat(N, 0)
    samples = model.inpaint(given, known, steps=40)
    assert (samples[:, 0] == 1).all()
    column = 1 if name == "potts rbm" else 0
    conditional = exact.marginal * (exact.visible[:, column] == 1)
    assert_follows(model, samples, exact, conditional / conditional.sum())


def test_each_sample_may_clamp_its_own_units(device):
    rbm, v = RBM(6, 3, device=device), binarize(fl.rand(20, 1, 2, 3)).to(device)
    clamp = fl.rand(20, 1, 2, 3, device=device) < 0.5
    after = rbm.gibbs(v, steps=2, clamp=clamp)
    assert after.shape == v.shape
    assert fl.equal(after[clamp], v[clamp])
    assert not fl.equal(after, v)


def test_known_gaussian_values_come_back_to_the_bit():
    rbm, v = RBM(3, 2, "gaussian"), 7 * fl.randn(50, 3) + 3
    fl.RBMTrainer(rbm).step(v)
    assert (rbm.inpaint(v, [True, True, False], steps=2) == v).sum(0).tolist() == [50, 50, 0]


def test_hidden_units_can_be_clamped():
    dbm = random_model("dbm")
    exact = Exact(dbm)
    visible, hidden, _ = dbm.noise(N)
    states = dbm.sweep([visible, hidden, fl.ones(N, 3)], steps=30, clamp=[None, None, True])
    conditional = np.bincount(exact.pattern, exact.probabilities * exact.states[:, -3:].all(1))
    assert_follows(dbm, states[0], exact, conditional / conditional.sum())


def test_means_average_to_the_marginals():
    rbm = random_model("potts rbm")
    exact, means = Exact(rbm), rbm.sample(N, steps=30, means=True)
    assert means.shape == (N, 2, 3)
    np.testing.assert_allclose(array(means).mean(0).ravel(), exact.marginal @ exact.visible, atol=0.015)


def test_ancestral_sampling():
    dbn = DBN([3, 4, 3])
    dbn.rbms[1].load_state_dict(random_model("rbm").state_dict())
    with fl.no_grad():
        dbn.rbms[0].weight.normal_()
        dbn.rbms[0].visible_bias.normal_()
    bottom, prior = Exact(dbn.rbms[0]), Exact(dbn.rbms[1])
    joint = bottom.probabilities.reshape(8, 16)
    assert_follows(dbn.rbms[0], dbn.sample(N, steps=30), bottom, joint / joint.sum(0) @ prior.marginal)


def test_binarizing():
    grey = np.array([[0, 0.2, 0.5, 0.8, 1]]).repeat(N, 0)
    assert binarize(grey)[0].tolist() == [0, 0, 0, 1, 1]
    assert binarize(grey, threshold=0.1)[0].tolist() == [0, 1, 1, 1, 1]
    drawn = array(binarize(grey, "sample"))
    assert set(drawn.ravel()) == {0, 1}
    np.testing.assert_allclose(drawn.mean(0), grey[0], atol=0.025)
