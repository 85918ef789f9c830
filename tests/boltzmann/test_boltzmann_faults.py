"""The mistakes that other libraries' Boltzmann machines have made, and bad input."""

import copy
import pickle

import numpy as np
import pytest

import fuselet as fl
from fuselet.boltzmann import DBM, DBN, RBM, BoltzmannMachine, BoltzmannTrainer, binarize
from support.enumeration import array, random_model

QUIET = {"progress": False}


def test_a_short_last_batch_is_weighted_by_its_own_size(device):
    rbm = RBM(4, 3, device=device)
    with fl.no_grad():
        rbm.visible_bias.fill_(-200)  # The chains add nothing to its gradient.
    x = np.tile([1, 0, 0.5, 1], (13, 1))
    fl.RBMTrainer(rbm, lr=1, chains=10, centering=False, schedule=None).fit(x, 1, batch_size=10, **QUIET)
    assert rbm.visible_bias.tolist() == pytest.approx(-200 + 2 * x[0])


@pytest.mark.large
@pytest.mark.parametrize("visible", ["bernoulli", "spin", "gaussian", "categorical"])
def test_constant_columns_stay_finite(visible, device):
    x = binarize(fl.rand(100, 5))
    x[:, 0], x[:, 1] = -1 if visible == "spin" else 0, 1
    rbm = RBM(5, 3, visible, categories=3 if visible == "categorical" else None, device=device)
    fl.RBMTrainer(rbm, lr=0.05).fit(x, 30, batch_size=10, **QUIET)
    assert all(value.isfinite().all() for value in rbm.state_dict().values())
    assert np.isfinite(rbm.log_likelihood(x).value)
    assert np.median(abs(array(rbm.sample(200, steps=10)) - array(x[0]))[:, :2], 0).max() < 0.03


@pytest.mark.large
def test_probability_0_never_fires_and_1_always_does(device):
    certain = fl.tensor([0.0, 1.0], device=device).repeat(50)
    for model in RBM(100, 2, device=device), BoltzmannMachine(100, device=device):
        with fl.no_grad():
            model.biases[0].copy_(400 * certain - 200)
        assert (model.sample(20_000, steps=1) == certain).all()
    assert (binarize(certain.expand(20_000, -1), "sample") == certain).all()


def test_each_call_draws_fresh_noise_and_a_seed_repeats_it(device):
    rbm, v = RBM(40, 5, device=device), fl.zeros(2, 40)
    fl.manual_seed(5)
    first, second = rbm.gibbs(v), rbm.gibbs(v)
    assert not fl.equal(first, second)
    assert not fl.equal(first[0], first[1])
    fl.manual_seed(5)
    assert fl.equal(rbm.gibbs(v), first)


@pytest.mark.parametrize(
    ("visible", "bad", "message"),
    [
        ("bernoulli", 255, "from 0 to 1, but got values from 0 to 255: divide 8-bit pixels by 255"),
        ("bernoulli", -1, "from 0 to 1, but got values from -1 to 0"),
        ("bernoulli", np.nan, "without NaN"),
        ("spin", 2, "from -1 to 1"),
        ("gaussian", np.inf, "without NaN or infinity"),
        ("categorical", 3, "whole numbers from 0 to 2, .* from 0 to 3"),
        ("categorical", 0.5, "whole numbers from 0 to 2"),
    ],
)
def test_data_outside_the_range_raises_and_changes_nothing(visible, bad, message):
    rbm, x = RBM(4, 3, visible, categories=3 if visible == "categorical" else None), np.zeros((5000, 4))
    x[-1, 2] = bad
    trainer, before = fl.RBMTrainer(rbm), copy.deepcopy(rbm.state_dict())
    for call in trainer.fit, trainer.step, rbm.free_energy, rbm.features, rbm.gibbs, rbm.log_likelihood:
        with pytest.raises(ValueError, match=message):
            call(x)
    assert all(fl.equal(value, before[key]) for key, value in rbm.state_dict().items())


def test_bytes_and_augmented_batches_are_checked_too():
    trainer = fl.RBMTrainer(RBM(4, 3))
    with pytest.raises(ValueError, match="divide 8-bit pixels"):
        trainer.fit(np.full((9, 2, 2), 255, "uint8"))
    with pytest.raises(ValueError, match="from 0 to 1"):
        trainer.fit(np.ones((9, 4)), augment=lambda x: 2 * x, **QUIET)


@pytest.mark.large
@pytest.mark.parametrize("hidden", ["bernoulli", "relu"])
def test_gaussian_units_train_on_unscaled_data(hidden, device):
    random = np.random.default_rng(0)
    unit = random.integers(2, size=(2000, 1)) + random.normal(0, 0.15, (2000, 4))
    scale, shift = np.array([1e-4, 1, 255, 1e6]), np.array([0, 3000, 100, -1e7])
    scores = []
    for x in unit, unit * scale + shift:
        fl.manual_seed(0)
        rbm = RBM(4, 4, "gaussian", hidden, device=device)
        fl.RBMTrainer(rbm).fit(x, 50, batch_size=50, **QUIET)
        scores.append(rbm.log_likelihood(x, steps=1000).value)
    independent = -np.log(2 * np.pi * np.e * unit.var(0)).sum() / 2
    assert scores[0] > independent + 1
    assert scores[1] + np.log(scale).sum() == pytest.approx(scores[0], abs=0.1)


def test_a_run_that_diverges_stops_with_its_last_good_weights():
    rbm = RBM(4, 3, "gaussian", "gaussian")
    with pytest.raises(FloatingPointError, match="last good checkpoint"):
        fl.RBMTrainer(rbm, lr=50, optimizer=fl.optim.SGD).fit(fl.randn(2000, 4), 5, **QUIET)
    assert rbm.weight.isfinite().all()


def test_weights_that_break_in_an_epochs_last_update_are_taken_back_too():
    trainer = fl.RBMTrainer(rbm := RBM(4, 3), centering=False, penalty=lambda m: np.nan * m.weight.sum())
    with pytest.raises(FloatingPointError, match="last good checkpoint"):
        trainer.fit(fl.rand(9, 4), 1, **QUIET)
    assert rbm.weight.isfinite().all()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("make", [lambda: RBM(4, 3), lambda: DBM([4, 3, 2]), lambda: DBN([4, 3, 2])])
def test_parameters_that_are_not_finite_are_refused(make, bad):
    for name, _ in make().named_parameters():
        model = make()
        model.get_parameter(name).detach().view(-1)[0] = bad
        if "bias" in name and bad < 0:  # That unit is never on.
            assert model.sample(2, steps=2).isfinite().all()
            continue
        for call, argument in (model.sample, 2), (model.features, fl.ones(2, 4)):
            with pytest.raises(ValueError, match="must be finite"):
                call(argument)


def test_data_of_any_type_shape_and_container():
    rbm, x = random_model("rbm"), np.eye(4)[[0, 2, 3]]
    expected = rbm.free_energy(x)
    dataset = fl.data.TensorDataset(fl.tensor(x), fl.arange(3))
    for given in x.tolist(), x > 0, x.astype("uint8"), x.reshape(3, 1, 2, 2), np.asfortranarray(x), dataset:
        assert fl.equal(rbm.free_energy(given), expected)
    for given in (x, np.arange(3)), fl.data.DataLoader(dataset, 2, shuffle=True, drop_last=True):
        assert fl.equal(rbm.free_energy(given), expected)
    assert rbm.free_energy(x[1]).tolist() == pytest.approx([expected[1].item()])
    assert rbm.features(x[:0]).shape == (0, 3)
    assert rbm.double().free_energy(x).tolist() == pytest.approx(expected.tolist())
    assert fl.RBMTrainer(rbm).step(x > 0)["gap"].dtype == fl.float64


def test_models_can_be_copied_and_loaded_from_plain_parameters():
    dbm, v = random_model("dbm"), fl.eye(3)
    for twin in copy.deepcopy(dbm), pickle.loads(pickle.dumps(dbm)):
        assert fl.equal(twin.free_energy(v), dbm.free_energy(v))
    rbm = RBM(3, 2)
    rbm.load_state_dict({"weight": fl.zeros(3, 2), "visible_bias": fl.zeros(3), "hidden_bias": fl.zeros(2)})
    assert rbm.log_partition().value == pytest.approx(5 * np.log(2))


def test_couplings_that_were_made_asymmetric_are_refused():
    machine = BoltzmannMachine(3)
    with fl.no_grad():
        machine.weight[0, 1] = 1
    calls = machine.free_energy, machine.gibbs, BoltzmannTrainer(machine).step, lambda _: machine.sample(1)
    for call in (*calls, lambda _: machine.log_partition()):
        with pytest.raises(ValueError, match="symmetric with a zero diagonal"):
            call(fl.ones(2, 3))


def test_a_huge_coupling_is_refused_where_it_would_wipe_out_the_others():
    couplings, bias = [[0, -1e9, 2], [-1e9, 0, 0], [2, 0, 0]], [-1, 0, 0]
    with pytest.raises(ValueError, match="use float64"):
        BoltzmannMachine.from_couplings(couplings, bias)
    samples = BoltzmannMachine.from_couplings(couplings, bias, dtype=fl.float64).sample(10_000, 30)
    assert samples.mean(0).tolist() == pytest.approx([0.4355, 0.2822, 0.6658], abs=0.02)
    BoltzmannMachine.from_couplings([[0, 1e9], [1e9, 0]])


def test_a_small_first_batch_does_not_pin_the_biases():
    fl.RBMTrainer(rbm := RBM(2, 1), lr=0).step(fl.tensor([[0.0, 1.0]] * 4))
    assert rbm.visible_bias.sigmoid().tolist() == pytest.approx([0.1, 0.9], abs=0.01)


ONE = fl.ones(2, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rbm: RBM(4, 0), "number of hidden units must be a positive integer"),
        (lambda rbm: RBM(4, 3, "relu"), "visible units must be one of"),
        (lambda rbm: RBM(4, 3, "categorical"), "categories must be an integer of at least 2"),
        (lambda rbm: RBM(4, 3, categories=3), "categories is for categorical"),
        (lambda rbm: DBM.from_rbms([rbm, rbm]), "must fit on each other"),
        (lambda rbm: DBM(784), "two or more layers"),
        (lambda rbm: DBN([4, 3, 2], hidden="gaussian"), "interior units must be one of"),
        (lambda rbm: BoltzmannMachine.from_couplings([[0, 1], [2, 0]]), "symmetric with a zero diagonal"),
        (lambda rbm: BoltzmannMachine.from_couplings(np.eye(2)), "symmetric with a zero diagonal"),
        (lambda rbm: BoltzmannMachine.from_couplings([[0, -np.inf], [-np.inf, 0]]), "must be finite"),
        (lambda rbm: BoltzmannMachine.from_couplings([[0, np.nan], [1, 0]]), "must be finite"),
        (lambda rbm: BoltzmannMachine.from_couplings(ONE), "square matrix"),
        (lambda rbm: RBM(4, 3, "gaussian", "relu").log_partition("exact"), "no discrete layer"),
        (lambda rbm: fl.RBMTrainer(rbm).fit(ONE, sample_weight=[0, 0]), "all sample weights are 0"),
        (lambda rbm: fl.DBNTrainer(DBN([4, 3, 2])).fit(ONE, patience=2), "before the upper RBMs"),
        (
            lambda rbm: fl.DBNTrainer(DBN([4, 3, 2])).fit(ONE, 1),
            "2 RBMs need an update each, but the run has 1",
        ),
        (lambda rbm: BoltzmannTrainer(BoltzmannMachine(4), sparsity=0.1), "the model has none"),
        (lambda rbm: fl.RBMTrainer(rbm, penalty=lambda m: m.weight).step(ONE), "tensor of one element"),
        (lambda rbm: fl.DBMTrainer(DBM([5, 3, 2])).pretrain(ONE), "5 visible units, but a sample has 4"),
        (lambda rbm: fl.boltzmann.draw_samples(ONE[0]), "must be a batch"),
        (lambda rbm: fl.boltzmann.draw_filters(rbm, count=0), "count must be"),
        (lambda rbm: rbm.features(fl.ones(2, 5)), "4 visible units, but a sample has 5"),
        (lambda rbm: rbm.sample(3, temperature=0), "temperature must be above 0"),
        (lambda rbm: rbm.gibbs(ONE, steps=0), "steps must be a positive integer"),
        (lambda rbm: rbm.gibbs(ONE, clamp=[True] * 3), "a mask needs 4 entries"),
        (lambda rbm: rbm.temper(3, temperatures=[2, 1]), "rise from 1"),
        (lambda rbm: rbm.log_partition("guess"), "method must be one of"),
        (lambda rbm: rbm.log_partition("reverse_ais"), "pass data"),
        (lambda rbm: rbm.log_partition("ais", steps=[0, 0.5]), "from 0 to 1"),
        (lambda rbm: rbm.log_likelihood(ONE[:0]), "no samples"),
        (lambda rbm: RBM(4, 3, "gaussian").pseudo_likelihood(ONE), "needs discrete visible units"),
        (lambda rbm: binarize(255 * ONE), "divide 8-bit pixels"),
        (lambda rbm: fl.RBMTrainer(rbm, "cd1"), "method must be one of"),
        (lambda rbm: fl.RBMTrainer(rbm, k=0), "k must be a positive integer"),
        (lambda rbm: fl.RBMTrainer(rbm, temperatures=5), "is for method='pt'"),
        (lambda rbm: fl.RBMTrainer(rbm, sparsity=1.5), "sparsity must be between 0 and 1"),
        (lambda rbm: fl.RBMTrainer(rbm, lr=1, optimizer=fl.optim.SGD(rbm.parameters())), "has its own"),
        (lambda rbm: fl.RBMTrainer(rbm, optimizer=fl.optim.SGD(RBM(4, 3).parameters())), "holds none"),
        (lambda rbm: fl.RBMTrainer(rbm, optimizer=fl.optim.LBFGS), "sampling gives only its gradient"),
        (lambda rbm: fl.RBMTrainer(rbm).step((ONE, None, [1, -1])), "weights must be finite and at least 0"),
        (lambda rbm: fl.RBMTrainer(rbm).step(ONE[:0]), "no samples"),
        (lambda rbm: fl.DBNTrainer(rbm), "trains a fuselet.boltzmann.DBN, but got RBM"),
        (lambda rbm: BoltzmannTrainer(fl.nn.Linear(2, 2)), "trains a Boltzmann machine"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(RBM(4, 3))
