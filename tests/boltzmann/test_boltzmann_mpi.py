"""Data-parallel training. The test starts this file on two ranks."""

import sys
from pathlib import Path

import numpy as np

import fuselet as fl
from fuselet.boltzmann import DBM, DBN, RBM, BoltzmannMachine, BoltzmannTrainer
from support.mpi import launch

X = np.eye(4, dtype="float32")[np.arange(205) % 4].repeat(2, 1)
WEIGHTS = 1 + np.arange(205) % 3


def train(batch_size):
    fl.manual_seed(fl.distributed.rank())
    rbm, dbn, still = RBM(8, 6), DBN([8, 6, 3]), RBM(8, 6)
    trainer = fl.RBMTrainer(rbm, k=3, lr=0.05, optimizer=fl.optim.Adam)
    trainer.fit(X, 30, batch_size=batch_size, progress=False)
    fl.DBNTrainer(dbn).fit(X, 2, batch_size=batch_size, progress=False)
    dbm, general = DBM([8, 6, 3]), BoltzmannMachine(8, 2)
    weighted = {"batch_size": batch_size, "sample_weight": WEIGHTS, "progress": False}
    fl.DBMTrainer(dbm).pretrain(X, 1, **weighted)
    fl.DBMTrainer(dbm, "pt", temperatures=3).fit(X, 1, **weighted)
    BoltzmannTrainer(general, "cd").fit(X, 1, **weighted)
    with fl.no_grad():
        still.visible_bias.fill_(-200)  # Its chains stay at 0, so its training has no noise.
    fl.manual_seed(0)
    fl.RBMTrainer(still).fit(X, 1, **weighted)
    models = {"rbm": rbm, "dbn": dbn, "dbm": dbm, "general": general, "still": still}
    return {name: model.state_dict() for name, model in models.items()} | {
        "chains": trainer.learners[0].chains.states[1]
    }


def test_ranks_share_one_model_and_keep_their_own_chains(tmp_path):
    with launch(__file__, tmp_path) as process:
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    first, second = fl.load(tmp_path / "0"), fl.load(tmp_path / "1")
    for name in "rbm", "dbn", "dbm", "general", "still":
        assert all(fl.equal(value, second[name][key]) for key, value in first[name].items())
    assert not fl.equal(first["chains"], second["chains"])
    (rbm := RBM(8, 6)).load_state_dict(first["rbm"])
    assert rbm.log_likelihood(X).value > -3  # Independent units score -4.5.
    for key, alone in train(20)["still"].items():
        np.testing.assert_allclose(first["still"][key].numpy(), alone.numpy(), atol=1e-4, err_msg=key)


def test_couplings_stay_symmetric_however_the_ranks_round(monkeypatch):
    def add_up_unevenly(parameters):
        parameters[0].grad[0, 1] += 1e-3

    (trainer := BoltzmannTrainer(machine := BoltzmannMachine(8))).step(X)
    monkeypatch.setattr(fl.distributed, "world_size", lambda: 5)
    monkeypatch.setattr(fl.distributed, "average_gradients", add_up_unevenly)
    trainer.step(X)
    assert fl.equal(machine.weight, machine.weight.T)


if __name__ == "__main__":
    fl.distributed.init()
    fl.save(train(10), Path(sys.argv[1], str(fl.distributed.rank())))
