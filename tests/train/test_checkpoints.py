"""Resuming, interrupts, kills, NaN, and what a run does to its folder."""

import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fuselet as fl
from support.training import At, Recorder, blobs, conv_net, dense_net, fit_stripes, stripes, timeless
from support.twins import assert_same_state

TESTS = Path(__file__).parent.parent


def assert_same_run(one, other):
    assert_same_state(one.model, other.model, tolerance=0)
    assert timeless(one.history) == timeless(other.history)


def ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture(autouse=True)
def _ctrl_c_works():
    """A shell makes its background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.mark.large
@pytest.mark.parametrize("update", [1, 4, 7, 12])
def test_a_run_resumed_after_ctrl_c_equals_an_unbroken_one(update, device, tmp_path):
    unbroken, stream = fit_stripes(1, device), fl.get_rng_state().tolist()
    with pytest.raises(KeyboardInterrupt):
        fit_stripes(1, device, out=tmp_path, callbacks=[At(update, ctrl_c)])
    assert fl.load(tmp_path / "last.safetensors")["updates"] == update
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_run(fit_stripes(2, device, out=tmp_path, resume=True, epochs=None), unbroken)
    assert fl.get_rng_state().tolist() == stream


def test_ctrl_c_does_not_wait_for_a_validation(tmp_path, monkeypatch):
    unbroken = fit_stripes(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fl.Trainer, "validate", lambda *_: (ctrl_c(), time.sleep(60)))
        fit_stripes(1, out=tmp_path)
    assert fl.load(tmp_path / "last.safetensors")["updates"] == 4
    assert_same_run(fit_stripes(2, out=tmp_path, resume=True), unbroken)


def test_a_second_ctrl_c_acts_at_once():
    with pytest.raises(KeyboardInterrupt):
        fit_stripes(1, callbacks=[At(1, lambda _: (ctrl_c(), ctrl_c(), time.sleep(60)))])


@pytest.mark.parametrize("shorter", [{"epochs": 1}, {"updates": 6}, {"callbacks": [Recorder(stop_at=5)]}, {}])
def test_a_finished_run_can_be_made_longer(shorter, tmp_path):
    fit_stripes(1, out=tmp_path, **shorter)
    assert_same_run(fit_stripes(2, out=tmp_path, resume=True), fit_stripes(1))


def test_a_kept_checkpoint_starts_another_folder(tmp_path):
    unbroken = fit_stripes(1, out=tmp_path, epochs=5, keep_every=2)
    assert sorted(file.name for file in tmp_path.glob("epoch*")) == [
        f"epoch-000{n}.safetensors" for n in (2, 4)
    ]
    resumed = fit_stripes(2, out=tmp_path / "fork", epochs=5, resume=tmp_path / "epoch-0002.safetensors")
    assert_same_run(resumed, unbroken)
    assert_same_run(fit_stripes(3, out=tmp_path, epochs=5, resume=tmp_path), unbroken)


@pytest.mark.parametrize("schedule", [None, "constant"])
def test_a_setting_that_the_user_has_changed_outlasts_resuming(schedule, tmp_path):
    def halve(trainer, logs):
        trainer.optimizer.param_groups[0]["momentum"] /= 2

    for epochs, lr in (1, 0.1), (2, 0.1), (3, 0.01):
        net = dense_net()
        optimizer = fl.optim.SGD(net.parameters(), lr, momentum=0.8)
        trainer = fl.Trainer(net, optimizer, schedule=schedule)
        history = trainer.fit(blobs(8), epochs, out=tmp_path, resume=True, callbacks=[halve])
    assert (history["lr"], optimizer.param_groups[0]["momentum"]) == ([0.1, 0.1, 0.01], 0.1)


class Walker(fl.train.BaseTrainer):
    """Has no targets, and state of its own that it draws at random, like persistent chains."""

    def __init__(self, device):
        model = fl.nn.Linear(4, 1).to(device)
        super().__init__(model, [fl.optim.Adam(model.parameters(), lr=0.1)], "one_cycle")
        self.chains = fl.zeros(2, 4, device=device)

    def step(self, batch):
        x, target, weight = self.unpack(batch)
        assert target is None
        self.chains += fl.randn_like(self.chains)
        gap = (self.model(x)[:, 0] * weight).mean() - self.model(self.chains).mean()
        self.descend(self.optimizers[0], gap)
        return {"gap": gap, "constant": 2} if self.updates % 2 else {}

    def local_state(self):
        return {"chains": self.chains}

    def load_local_state(self, state):
        self.chains = state["chains"].to(self.device)


class Counter:
    count = 0

    def on_epoch(self, trainer, logs):
        self.count += 1
        logs["count"] = self.count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_subclass_and_its_callbacks_resume_with_their_own_state(device, tmp_path):
    def fit(seed, *callbacks, **options):
        fl.manual_seed(seed)
        trainer = Walker(device)
        weights, callbacks = [1, 2, 3] * 4, [Counter(), *callbacks]
        trainer.fit(blobs(12)[0], 2, batch_size=3, sample_weight=weights, callbacks=callbacks, **options)
        return trainer

    with pytest.raises(KeyboardInterrupt):
        fit(1, At(6, ctrl_c), out=tmp_path)
    resumed = fit(2, out=tmp_path, resume=True)
    assert_same_run(resumed, fit(1))
    assert (resumed.history["constant"], resumed.history["count"]) == ([2, 2], [1, 2])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_process_that_is_killed_again_and_again_ends_as_if_it_never_was(number, tmp_path):
    script = f"""if True:
        import signal, sys
        from support.training import fit_stripes
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def say(trainer, logs):
            print(logs["epoch"], flush=True)
        fit_stripes(1, out={str(tmp_path)!r}, resume=True, epochs=10**6, keep_every=1, callbacks=[say])"""
    for delay in (0, 0.002):  # A checkpoint follows each line, and saving is most of what this run does.
        command = [sys.executable, "-c", script]
        with subprocess.Popen(
            command, cwd=TESTS, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            epochs = [int(process.stdout.readline()) for _ in range(3)]
            time.sleep(delay)
            process.send_signal(number)
            assert process.wait(60) == -number
        done = fl.load(tmp_path / "last.safetensors")["epoch"]
        assert done >= epochs[-1] - 1
        fl.train.load_run(tmp_path).model()
    resumed = fit_stripes(2, out=tmp_path, resume=True, epochs=done + 2)
    assert_same_run(resumed, fit_stripes(1, epochs=done + 2))
    assert not list(tmp_path.glob(".fuselet-*"))


@pytest.mark.large
def test_watching_changes_nothing(device, tmp_path, monkeypatch):
    class Meddler:
        def on_step(self, trainer, scalars):
            trainer.model(fl.randn(2, 1, 8, 8, device=device)).sum().item()
            trainer.predict(stripes(3))

        def on_epoch(self, trainer, logs):
            trainer.evaluate(stripes(3))
            fl.manual_seed(5)

    plain = fit_stripes(1, device, validation=None)
    monkeypatch.setattr(fl.train.loop, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(fl.train.loop, "_SAVE_SECONDS", 0)
    watched = fit_stripes(1, device, out=tmp_path, callbacks=[Meddler()], progress=True)
    assert_same_state(watched.model, plain.model, tolerance=0)
    assert watched.history["loss"] == plain.history["loss"]


@pytest.mark.parametrize("update", [6, 8])  # After the last of an epoch, no loss has shown the damage yet.
@pytest.mark.parametrize("saves", [True, False])
def test_nan_stops_the_run_at_its_last_good_checkpoint(update, saves, tmp_path):
    trainers = []

    def spoil(trainer):
        trainers.append(trainer)
        trainer.model[0].bias.data[0] = math.nan

    good = fit_stripes(1, epochs=1)
    with pytest.raises(FloatingPointError, match=r"has become (nan|NaN).*checkpoint, of update 4") as failure:
        fit_stripes(1, out=tmp_path if saves else None, callbacks=[At(update, spoil)])
    assert_same_run(trainers[0], good)
    if saves:
        assert str(tmp_path / "last.safetensors") in str(failure.value)
        assert_same_run(fit_stripes(2, out=tmp_path, resume=True), fit_stripes(1))


def test_nan_is_noticed_within_a_long_epoch(device, monkeypatch):
    monkeypatch.setattr(fl.train.loop, "_REPORT_SECONDS", 0)
    x, y = blobs(40)
    x[5] = math.inf
    net = fl.nn.Linear(4, 3).to(device)
    before = net.weight.tolist()
    with pytest.raises(FloatingPointError, match="loss has become nan by update 3;"):
        fl.Trainer(net).fit((x, y), batch_size=2, shuffle=False)
    assert net.weight.tolist() == before


def test_an_earlier_run_is_kept_unless_a_working_one_may_overwrite_it(tmp_path):
    fit_stripes(1, out=tmp_path, keep_every=1)
    (tmp_path / "mine.txt").write_text("notes")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="resume or overwrite"):
        fit_stripes(2, out=tmp_path)
    with pytest.raises(RuntimeError):
        fl.Trainer(dense_net()).fit(stripes(8), out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before

    fit_stripes(2, out=tmp_path, overwrite=True, epochs=1, validation=None)
    names = {".lock", "mine.txt", "run.json", "history.csv", "last.safetensors", "model.safetensors"}
    assert set(contents(tmp_path)) == names
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 2


def test_weights_without_a_checkpoint_are_not_overwritten_by_resuming(tmp_path):
    (tmp_path / "model.safetensors").write_text("precious")
    with pytest.raises(FileExistsError, match=r"model\.safetensors"):
        fit_stripes(1, out=tmp_path, resume=True)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with pytest.raises(RuntimeError, match="another run is writing"):
        fit_stripes(1, out=tmp_path, callbacks=[At(1, lambda _: fit_stripes(2, out=tmp_path, resume=True))])


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    fit_stripes(1, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"cannot resume from .*batch size 4, and this run has 8"):
        fit_stripes(1, out=tmp_path, resume=True, batch_size=8)
    with pytest.raises(ValueError, match=r"(?s)cannot resume from .*size mismatch"):
        fl.Trainer(dense_net()).fit(stripes(16), batch_size=4, out=tmp_path, resume=True)
    with pytest.raises(ValueError, match="not a trainer's checkpoint"):
        fit_stripes(1, resume=tmp_path / "model.safetensors")
    assert contents(tmp_path) == before

    fl.save(fl.load(tmp_path / "last.safetensors") | {"checkpoint_version": 2}, tmp_path / "newer")
    with pytest.raises(ValueError, match="checkpoint version 2"):
        fit_stripes(1, resume=tmp_path / "newer")


def test_resuming_refuses_another_split_or_other_classes(tmp_path):
    def fit(seed, epochs, classes=("top", "middle", "bottom")):
        data = stripes(16)
        data.classes = list(classes)
        train, _ = fl.data.random_split(data, [12, 4], fl.Generator().manual_seed(seed))
        return fl.Trainer(conv_net()).fit(train, epochs, out=tmp_path, resume=True)

    fit(0, 1)
    with pytest.raises(ValueError, match="another subset"):
        fit(1, 2)
    with pytest.raises(ValueError, match=r"it has classes \['top'"):
        fit(0, 2, classes="abc")
    assert fit(0, 2)["epoch"] == [1, 2]
