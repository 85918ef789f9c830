"""Training reaches the likelihood that it should, with every model, method and kind of unit."""

import copy
import itertools

import numpy as np
import pytest

import fuselet as fl
from fuselet.boltzmann import DBM, DBN, RBM, BoltzmannMachine, BoltzmannTrainer
from support.enumeration import Exact, array, random_model

QUIET = {"progress": False}


def clusters(rows=1000, columns=12, noise=0.05):
    """Four prototypes with flipped bits, their numbers, and the most that a model can score."""
    random = np.random.default_rng(0)
    prototypes = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [1, 0, 1, 0], [1, 1, 0, 0]]).repeat(columns // 4, 1)
    labels = random.integers(4, size=rows)
    x = (prototypes[labels] ^ (random.random((rows, columns)) < noise)).astype("float32")
    return x, labels, -np.log(4) + columns * (noise * np.log(noise) + (1 - noise) * np.log(1 - noise))


X, LABELS, BEST = clusters()  # Independent units score about -8.3, and the best is -3.8.


@pytest.mark.large
@pytest.mark.parametrize(("method", "k"), [("pcd", 1), ("cd", 5), ("noise", 20), ("pt", 1)])
def test_every_method_comes_near_the_best_likelihood(method, k, device):
    rbm = RBM(12, 8, device=device)
    fl.RBMTrainer(rbm, method, k, lr=0.5).fit(X, 80, **QUIET)
    assert rbm.log_likelihood(X).value > BEST - 0.4


def test_a_fully_visible_machine_recovers_an_ising_model():
    truth = random_model("general", scale=0.4)
    truth = BoltzmannMachine.from_couplings(truth.weight, truth.bias, units="spin")
    learned = BoltzmannMachine(5, units="spin")
    BoltzmannTrainer(learned).fit(truth.sample(20_000, steps=30), 4, **QUIET)
    np.testing.assert_allclose(array(learned.weight), array(truth.weight), atol=0.05)
    assert fl.equal(learned.weight, learned.weight.T)
    assert not (learned.weight * fl.eye(5)).any()


def test_hidden_units_learn_what_pairs_cannot():
    parity = np.array([s for s in itertools.product([-1.0, 1], repeat=3) if np.prod(s) > 0]).repeat(50, 0)
    scores = []
    for hidden in 0, 4:
        machine = BoltzmannMachine(3, hidden, "spin")
        BoltzmannTrainer(machine, k=5, lr=0.03, optimizer=fl.optim.Adam).fit(
            parity, 600, batch_size=200, **QUIET
        )
        scores.append(machine.log_likelihood(parity).value)
    assert scores[0] == pytest.approx(-np.log(8), abs=0.01)
    assert scores[1] > -np.log(4) - 0.25


@pytest.mark.parametrize("hidden", ["bernoulli", "spin", "gaussian", "relu"])
@pytest.mark.parametrize("visible", ["bernoulli", "spin", "gaussian", "categorical"])
def test_every_pair_of_units_learns(visible, hidden):
    noise = np.random.default_rng(0).normal(0, 0.2, X.shape)
    x = {"spin": 2 * X - 1, "gaussian": X + noise, "categorical": X[:, ::2] + X[:, 1::2]}.get(visible, X)
    rbm = RBM(x.shape[1], 6, visible, hidden, categories=3 if visible == "categorical" else None)
    fl.RBMTrainer(rbm, lr=0).step(x)
    independent = rbm.log_likelihood(x, steps=100).value
    fl.RBMTrainer(rbm, k=3, lr=0.01, optimizer=fl.optim.Adam).fit(x, 40, **QUIET)
    assert rbm.log_likelihood(x, steps=300).value > independent + 1.5


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_centering_learns_inverted_data_alike(optimizer):
    """With 1 - v for v, a centred model with the opposite weights takes the opposite steps."""
    sparse, scores = X * X[:, ::-1], []
    for x in sparse, 1 - sparse:
        rbm = RBM(12, 6)
        lr = 0.3 if optimizer in ("SGD", "Adagrad") else 0.02
        fl.RBMTrainer(rbm, k=3, lr=lr, optimizer=getattr(fl.optim, optimizer)).fit(x, 30, **QUIET)
        scores.append(rbm.log_likelihood(x).value)
    assert scores[0] == pytest.approx(scores[1], abs=0.25)
    assert min(scores) > -3  # Independent units score -4.4.


def test_biases_start_from_the_data_and_only_once():
    rbm, x = RBM(12, 3), X * X[:, ::-1]
    fl.RBMTrainer(rbm, lr=0).fit(x, 1, **QUIET)
    exact = Exact(rbm)
    np.testing.assert_allclose(exact.marginal @ exact.visible, x.mean(0), atol=2e-3)
    before = copy.deepcopy(rbm)
    fl.RBMTrainer(rbm, lr=0).fit(1 - x, 1, **QUIET)
    assert fl.equal(rbm.visible_bias, before.visible_bias)
    fl.RBMTrainer(fresh := RBM(12, 3), lr=0, init_biases=False).step(x)
    assert not fresh.visible_bias.any()


def test_a_sparsity_target():
    fl.RBMTrainer(rbm := RBM(12, 16), lr=0.3, sparsity=0.1, sparsity_cost=5).fit(X, 40, **QUIET)
    assert rbm.features(X).mean().item() == pytest.approx(0.1, abs=0.03)


def test_a_sparsity_target_in_the_general_machine():
    machine = BoltzmannMachine(12, 6)
    BoltzmannTrainer(machine, lr=0.3, sparsity=0.1, sparsity_cost=5).fit(X, 20, **QUIET)
    assert machine.features(X).mean().item() == pytest.approx(0.1, abs=0.03)
    np.testing.assert_allclose(array(machine.sample(2000, 50)).mean(0), X.mean(0), atol=0.15)


def test_samples_of_no_weight_are_not_learned():
    fl.RBMTrainer(rbm := RBM(12, 8), lr=0.5).fit(X, 30, batch_size=20, sample_weight=LABELS > 1, **QUIET)
    assert rbm.log_likelihood(X[LABELS > 1]).value > BEST + 0.3
    assert rbm.log_likelihood(X[LABELS < 2]).value < -10
    before = rbm.weight.clone()
    fl.RBMTrainer(rbm).step((X[:5], None, np.zeros(5)))
    assert fl.equal(rbm.weight, before)


@pytest.mark.parametrize("in_the_data", [False, True])
def test_weights_count_across_batches(in_the_data):
    """Scaled by each batch's own weight, these frequencies would be learned as 0.44, 0.19, 0.26 and 0.11."""
    x, counts = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([70.0, 10, 15, 5])
    data, weights = ((x, x, counts), None) if in_the_data else (x, counts)
    trainer = BoltzmannTrainer(machine := BoltzmannMachine(2), lr=0.3)
    trainer.fit(data, 300, batch_size=2, sample_weight=weights, **QUIET)
    np.testing.assert_allclose(Exact(machine).marginal, counts / 100, atol=0.02)


@pytest.mark.large
@pytest.mark.parametrize("by_step", [False, True])
def test_the_start_from_the_data_is_weighted(by_step, device):
    x, weights = np.array([[1e9], [10], [14]]), np.array([0, 3, 1])
    trainer = fl.RBMTrainer(rbm := RBM(1, 2, "gaussian", device=device), lr=0)
    if by_step:
        trainer.step((x, None, 0 * weights))
        trainer.step((x, None, weights))
    else:
        trainer.fit(x, 1, sample_weight=weights, **QUIET)
    assert [rbm.coding.location.item(), rbm.coding.log_scale.exp().item()] == pytest.approx([11, 3**0.5])


def test_frozen_parameters_stay():
    still = RBM(12, 3)
    still.visible_bias.requires_grad = False
    fl.RBMTrainer(still).step(X * X[:, ::-1])
    assert not still.visible_bias.any()

    rbm = RBM(12, 3, "gaussian")
    rbm.coding.requires_grad_(False)
    rbm.hidden_bias.requires_grad = False
    fl.RBMTrainer(rbm, init_biases=False).fit(X, 2, **QUIET)
    assert not rbm.hidden_bias.any()
    assert not rbm.coding.log_scale.any()
    assert rbm.visible_bias.any()


def test_a_scheduler_of_ones_own():
    rbm = RBM(12, 3)
    optimizer = fl.optim.SGD(rbm.parameters(), 0.1, momentum=0.9)
    schedule = fl.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    history = fl.RBMTrainer(rbm, optimizer=optimizer, schedule=schedule).fit(X, 3, **QUIET)
    assert history["lr"] == [0.1, 0.05, 0.025]


@pytest.mark.large
@pytest.mark.parametrize("sizes", [[12, 8, 4], [12, 8, 6, 4]])
def test_a_dbm_gains_from_pretraining_and_then_from_training(sizes, device):
    """With few sweeps or long strides, the gain depends on which modes the chains happen to be in."""
    trainer = fl.DBMTrainer(dbm := DBM(sizes, device=device), k=20, lr=0.15)
    trainer.pretrain(X, 30, lr=0.3, **QUIET)
    pretrained = dbm.log_likelihood(X).value
    history = trainer.fit(X, 80, validation=X, validate_every=80, **QUIET)
    assert pretrained > -6.5
    assert pretrained + 0.7 < dbm.variational_bound(X).value <= history["val_log_likelihood"][-1]


@pytest.mark.parametrize("visible", ["spin", "gaussian", "categorical"])
def test_pretraining_halves_what_an_interior_layer_receives(visible, tmp_path):
    """So with the outer layers at their data, it gets the mean of its two RBMs' fields."""
    dbm = DBM([12, 5, 3], visible, categories=2 if visible == "categorical" else None)
    fl.DBMTrainer(dbm).pretrain(X[:200].reshape(-1, 3, 4), 2, validation=X[:9], out=tmp_path, **QUIET)
    bottom, top = fl.train.load_run(tmp_path).model().rbms
    x, h = dbm.encode(X[:9]), fl.rand(9, 3)
    fields = bottom.fields([x.repeat(1, 2), None])[1] + top.fields([None, h.repeat(1, 2)])[0]
    assert fl.allclose(dbm.fields([x, None, h])[1], fields / 2, atol=1e-5)


def test_a_dbm_of_many_layers():
    fl.DBMTrainer(dbm := DBM([12, 4] + [1] * 18), lr=0.3).fit(X, 20, **QUIET)
    exact, annealed = (dbm.log_likelihood(X[:50], method, steps=300) for method in ("exact", "ais"))
    assert exact.value > -7  # Independent units score -8.3.
    assert annealed.value == pytest.approx(exact.value, abs=5 * annealed.stderr)


def test_stacked_rbms_keep_their_fields_at_the_offsets():
    rbms = [RBM(12, 5, "gaussian"), RBM(5, 4), RBM(4, 3)]
    for rbm in rbms:
        fl.RBMTrainer(rbm, lr=0.1).fit(X[:300, : rbm.n_visible], 1, **QUIET)
    dbm = DBM.from_rbms(rbms, share=0.25)
    assert fl.equal(dbm.weights[2], rbms[2].weight / 4)
    for field, rbm in zip(dbm.fields(dbm.offsets)[1:], rbms, strict=True):
        assert fl.allclose(field, rbm.fields(rbm.offsets)[1], atol=1e-5)
    unshared = DBM.from_rbms(rbms, share=0)
    assert unshared.log_likelihood(X[:9]).value == pytest.approx(
        rbms[0].log_likelihood(X[:9]).value, abs=1e-3
    )


def test_validation_takes_the_bound_where_the_exact_sum_is_slow():
    dbm, x = DBM([12, 16, 16]), X.repeat(10, 0)  # 2^16 states for each of 10,000 samples.
    fl.manual_seed(0)
    found = fl.DBMTrainer(dbm, ais_steps=5).evaluate(x)["log_likelihood"]
    assert found == pytest.approx(dbm.variational_bound(x).value, abs=1e-6)


def test_scores_do_not_depend_on_the_check_of_the_data():
    rbm, x = RBM(6, 3, "categorical", categories=3), X[:50, ::2] + X[:50, 1::2]
    checked, unchecked = (fl.RBMTrainer(rbm, check_data=check).evaluate(x) for check in (True, False))
    assert checked == unchecked


@pytest.fixture(scope="module")
def dbn():
    fl.manual_seed(0)
    fl.DBNTrainer(dbn := DBN([12, 16, 10, 8]), "pcd", 5, 0.05, optimizer=fl.optim.Adam).fit(X, 120, **QUIET)
    return dbn


def test_a_dbn_generates_its_data(dbn):
    samples = array(dbn.sample(500, steps=200))
    prototypes = np.array([X[label == LABELS].mean(0).round() for label in range(4)])
    assert np.abs(samples[:, None] - prototypes).sum(2).min(1).mean() < 1.1  # 0.6 in the data, 4 in noise.


def test_a_dbn_trains_one_layer_after_the_other():
    dbn, moved = DBN([12, 5, 4]), []
    before = [rbm.weight.clone() for rbm in dbn.rbms]

    def note(trainer, logs):
        moved.append([not fl.equal(rbm.weight, old) for rbm, old in zip(dbn.rbms, before, strict=True)])
        before[:] = [rbm.weight.clone() for rbm in dbn.rbms]

    history = fl.DBNTrainer(dbn, optimizer=fl.optim.Adam).fit(X, 4, callbacks=[note], **QUIET)
    assert moved == [[True, False]] * 2 + [[False, True]] * 2
    assert history["lr"][:2] == pytest.approx(history["lr"][2:])


def test_a_dbns_best_weights_are_those_of_the_whole_net():
    trainer = fl.DBNTrainer(dbn := DBN([12, 16, 2]), lr=0.5)
    history = trainer.fit(X, 20, validation=X, restore_best=True, **QUIET)
    assert np.argmin(history["val_layer_error"]) < 10 < history.best_epoch
    error = (dbn.reconstruct(X) - fl.tensor(X)).square().sum(1).mean().item()
    assert error == pytest.approx(min(history["val_reconstruction_error"]))


def test_a_classifier_starts_from_the_features_and_leaves_the_dbn_alone(dbn):
    net, features = dbn.to_classifier(4), dbn.features(X)
    assert fl.allclose(net[:-1](fl.tensor(X)), features, atol=1e-5)
    trainer = fl.Trainer(net, fl.optim.Adam(net.parameters(), 0.02))
    assert trainer.fit((X, LABELS), 3, validation=(X, LABELS), **QUIET)["val_accuracy"][-1] > 0.97
    assert fl.equal(dbn.features(X), features)


@pytest.mark.parametrize("visible", ["bernoulli", "spin", "gaussian", "categorical"])
def test_an_unrolled_autoencoder_reconstructs_as_its_dbn_does(visible):
    dbn = DBN([12, 8, 2], visible, top="gaussian", categories=2 if visible == "categorical" else None)
    x = fl.tensor(X * 50 + 7 if visible == "gaussian" else X)
    fl.DBNTrainer(dbn, lr=0.02).fit(x, 6, **QUIET)
    net = dbn.to_autoencoder()
    assert fl.allclose(net.encoder(x), dbn.features(x), atol=1e-4)
    assert fl.allclose(net(x), dbn.reconstruct(x), atol=1e-4)
    assert len(list(net.decoder.parameters())) >= 4


MAKERS = {
    "pcd": lambda device: fl.RBMTrainer(RBM(12, 5, device=device)),
    "pt": lambda device: fl.RBMTrainer(RBM(12, 5, "gaussian", device=device), "pt", temperatures=3, chains=7),
    "general": lambda device: BoltzmannTrainer(BoltzmannMachine(12, 2, device=device), chains=9),
    "dbm": lambda device: fl.DBMTrainer(
        DBM([12, 5, 3], device=device), optimizer=fl.optim.Adam, whitening=True
    ),
    "dbn": lambda device: fl.DBNTrainer(DBN([12, 5, 3], device=device), "pcd"),
}


@pytest.mark.large
@pytest.mark.parametrize("name", MAKERS)
def test_a_resumed_and_monitored_run_equals_a_plain_one(name, device, tmp_path):
    class Stop:
        def on_step(self, trainer, scalars):
            if trainer.updates == 23:
                raise KeyboardInterrupt

    def start(seed):
        fl.manual_seed(seed)
        return MAKERS[name](device)

    images = X.reshape(-1, 3, 4)
    (plain := start(0)).fit(images, 4, **QUIET)
    options = {"out": tmp_path, "validation": images[:50], **QUIET}
    with pytest.raises(KeyboardInterrupt):
        start(0).fit(images, 4, callbacks=[Stop()], **options)
    start(1).fit(images, 4, resume=True, **options)
    resumed = fl.train.load_run(tmp_path).model(device).state_dict()
    assert all(fl.equal(value, resumed[key]) for key, value in plain.model.state_dict().items())
