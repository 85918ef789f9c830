"""`fl.Trainer`: what it computes, and the options of `fit`."""

import copy
import math

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.training import Recorder, blobs, dense_net
from support.twins import assert_same_state


def test_it_makes_the_updates_of_a_plain_loop(device):
    x, y = blobs(20)
    net = nn.Linear(4, 3).to(device)
    twin = copy.deepcopy(net)
    trainer = fl.Trainer(net, fl.optim.SGD(net.parameters(), lr=0.1))
    history = trainer.fit((x, y), epochs=1, batch_size=8, shuffle=False, progress=False)

    optimizer, total = fl.optim.SGD(twin.parameters(), lr=0.1), 0
    for inputs, labels in zip(fl.tensor(x).float().split(8), fl.tensor(y).split(8), strict=True):
        optimizer.zero_grad()
        loss = F.cross_entropy(twin(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
    assert_same_state(net, twin, tolerance=1e-6)
    assert history["loss"] == pytest.approx([total / 20])


def test_it_learns_and_validates_with_its_defaults(capsys):
    trainer = fl.Trainer(dense_net())
    history = trainer.fit(blobs(400), batch_size=8, validation=blobs(50, seed=1))
    assert list(history) == ["epoch", "loss", "val_loss", "val_accuracy", "updates", "seconds", "lr"]
    assert history["epoch"] == list(range(1, 11))
    x, y = blobs(50, seed=1)
    assert history["val_accuracy"][-1] == (trainer.predict(x).argmax(1).numpy() == y).mean() > 0.9
    assert trainer.evaluate((x, y), batch_size=7)["loss"] == pytest.approx(history["val_loss"][-1], rel=1e-5)
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("epoch 10/10: loss ")
    assert last_line.endswith("samples/s, 00:00 left]")


@pytest.mark.parametrize("optimizer", [fl.optim.LBFGS, fl.optim.Newton])
def test_full_batch_training_solves_a_regression(optimizer):
    x, _ = blobs(30)
    net = nn.Linear(4, 1)
    trainer = fl.Trainer(net, optimizer(net.parameters()), metrics="mae")
    history = trainer.fit((x, x @ [1, -2, 3, 0] + 5), epochs=4, batch_size="full", progress=False)
    assert history["updates"] == [1, 2, 3, 4]
    assert history["mae"][-1] < 1e-2 < history["mae"][0]
    assert net.weight[0].tolist() == pytest.approx([1, -2, 3, 0], abs=1e-2)


def test_one_logit_is_a_binary_classifier():
    x, y = blobs(60)
    net = nn.Linear(4, 1)
    trainer = fl.Trainer(net, fl.optim.Adam(net.parameters(), lr=0.1))
    history = trainer.fit((x, y == 0), epochs=20, validation=(x, y == 0), progress=False)
    assert history["val_accuracy"][-1] > 0.9


@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss(), F.cross_entropy])
def test_a_sample_of_weight_two_counts_twice(loss):
    x, y = blobs(4)
    nets = [net := nn.Linear(4, 3), copy.deepcopy(net)]
    first, second = (fl.Trainer(net, fl.optim.SGD(net.parameters(), lr=0.1), loss) for net in nets)
    first.fit((x, y), epochs=2, sample_weight=[2, 0, 1, 1], progress=False)
    second.fit((x[[0, 0, 2, 3]], y[[0, 0, 2, 3]]), epochs=2, progress=False)
    assert_same_state(*nets, tolerance=1e-6)


def test_named_classes_keep_their_numbers_in_validation():
    x, y = blobs(300)
    names, trainer = np.array(["ant", "bee", "cow"])[y], fl.Trainer(dense_net())
    history = trainer.fit((x, names), batch_size=8, validation=(x[y == 2], names[y == 2]))
    assert history["val_accuracy"][-1] > 0.9
    with pytest.raises(ValueError, match="label 0 is 'ant' in training, but 'cow' here"):
        trainer.evaluate(fl.data.as_dataset(x[y == 2], names[y == 2]))


def test_mixed_precision_keeps_float32_weights():
    net, seen = nn.Linear(4, 3), set()
    net.register_forward_hook(lambda module, args, output: seen.add(output.dtype))
    history = fl.Trainer(net, mixed_precision=True).fit(blobs(16), 3, validation=blobs(4))
    assert (seen, net.weight.dtype) == ({fl.bfloat16}, fl.float32)
    assert history["loss"][-1] < history["loss"][0]


def test_the_penalty_counts_and_the_gradient_is_clipped():
    net = nn.Linear(4, 3, bias=False)
    before = net.weight.detach().clone()
    optimizer = fl.optim.SGD(net.parameters(), lr=1)
    fl.Trainer(net, optimizer, penalty=lambda: 1e6 * net.weight.sum(), clip_norm=math.sqrt(12)).step(blobs(5))
    assert (before - net.weight).flatten().tolist() == pytest.approx([1] * 12, abs=1e-4)


@pytest.mark.parametrize(("samples", "sizes"), [(9, [4, 5]), (10, [4, 4, 2]), (3, [3])])
def test_batch_norm_never_gets_a_last_batch_of_one(samples, sizes):
    net, seen = dense_net(), []
    net.register_forward_pre_hook(lambda module, args: seen.append(len(args[0])))
    dataset = fl.data.as_dataset(blobs(samples))
    fl.Trainer(net).fit(dataset, epochs=1, batch_size=4, progress=False)
    fl.Trainer(net).fit(fl.data.DataLoader(dataset, 4, shuffle=True), epochs=1, progress=False)
    assert seen == 2 * sizes


def test_nor_does_it_get_one_from_a_batch_sampler():
    loader = fl.data.DataLoader(fl.data.as_dataset(blobs(6)), batch_sampler=[[0, 1, 2], [3, 4], [5]])
    assert fl.Trainer(dense_net()).fit(loader, 1)["updates"] == [2]


def test_slips_that_would_train_nothing_are_refused():
    with pytest.raises(ValueError, match="none of the model's parameters"):
        fl.Trainer(dense_net(), fl.optim.Adam(dense_net().parameters()))
    with pytest.raises(TypeError, match=r"fit\(\(x, y\)\)"):
        fl.Trainer(dense_net()).fit(*blobs(8))


def test_a_run_ends_at_its_first_limit():
    trainer, data = fl.Trainer(dense_net()), blobs(40)
    options = {"batch_size": 10, "progress": False}
    assert trainer.fit(data, epochs=5, updates=6, **options)["updates"] == [4, 6]
    assert trainer.fit(data, epochs=1, updates=6, **options)["updates"] == [10]
    assert trainer.fit(data, seconds=0.05, **options)["seconds"][-1] >= 0.05
    assert trainer.progress == 1


@pytest.mark.parametrize(
    ("schedule", "every", "rates"),
    [
        ("linear", None, [1, 0.75, 0.5, 0.25]),
        ("cosine", None, [1, 0.853553, 0.5, 0.146447]),
        ("one_cycle", None, [0.04, 0.9375, 0.625, 0.3125]),
        (lambda progress: 1 + progress, None, [1, 1.25, 1.5, 1.75]),
        (fl.optim.lr_scheduler.ExponentialLR, None, [1, 1, 0.5, 0.5]),
        (fl.optim.lr_scheduler.ExponentialLR, "update", [1, 0.5, 0.25, 0.125]),
    ],
)
def test_schedules(schedule, every, rates):
    net, seen = dense_net(), []
    optimizer = fl.optim.SGD(net.parameters(), lr=1)
    net.register_forward_pre_hook(lambda *_: seen.append(optimizer.param_groups[0]["lr"]))
    is_class = isinstance(schedule, type)
    schedule = schedule(optimizer, 0.5) if is_class else schedule
    fl.Trainer(net, optimizer, schedule=schedule, schedule_every=every).fit(blobs(8), 2, batch_size=4)
    assert seen == pytest.approx(rates, rel=1e-5)
    assert is_class or optimizer.param_groups[0]["lr"] == 1


def scripted(*scores):
    return lambda trainer, logs: logs.update(score=scores[logs["epoch"] - 1])


def test_a_plateau_of_the_monitored_score_lowers_the_rate():
    net = dense_net()
    optimizer = fl.optim.SGD(net.parameters(), lr=0.1)
    trainer = fl.Trainer(
        net, optimizer, schedule=fl.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    )
    history = trainer.fit(blobs(8), 4, monitor="score", callbacks=[scripted(3, 2, 2, 1)])
    assert history["lr"] == pytest.approx([0.1, 0.1, 0.1, 0.01])


@pytest.mark.parametrize(
    ("options", "best", "last"), [({}, 4, 6), ({"min_delta": 0.5}, 2, 4), ({"mode": "max"}, 1, 3)]
)
def test_early_stopping_restores_the_best_weights(options, best, last, tmp_path):
    net, copies = dense_net(), []
    callbacks = [scripted(5, 3, 4, 2.9, math.nan, 6, 0), lambda *_: copies.append(copy.deepcopy(net))]
    history = fl.Trainer(net).fit(
        blobs(16), 7, monitor="score", patience=2, callbacks=callbacks, out=tmp_path, **options
    )
    assert (history.best_epoch, history["epoch"][-1]) == (best, last)
    assert_same_state(net, copies[best - 1], tolerance=0)
    for path, epoch in (
        (tmp_path, best),
        (tmp_path / "best.safetensors", best),
        (tmp_path / "last.safetensors", last),
    ):
        assert_same_state(fl.train.load_run(path).model(), copies[epoch - 1], tolerance=0)


def test_accuracy_is_maximised_and_validation_may_skip_epochs():
    history = fl.Trainer(dense_net(), metrics=["accuracy", "confusion_matrix"]).fit(
        blobs(200), 5, batch_size=8, validation=blobs(30, seed=1), validate_every=2, monitor="val_accuracy"
    )
    assert np.isnan(history["val_accuracy"]).tolist() == [True, False, True, False, False]
    assert history.best_epoch == np.nanargmax(history["val_accuracy"]) + 1
    assert (np.sum(history["confusion_matrix"][-1]), np.sum(history["val_confusion_matrix"][-1])) == (200, 30)


def test_callbacks_see_each_event_and_can_stop_the_run():
    recorder = Recorder(stop_at=3)
    fl.Trainer(dense_net()).fit(blobs(8), 9, batch_size=4, callbacks=[recorder])
    assert recorder.events == ["start", 1, 2, "epoch 1", 3, "epoch 2", "end"]


def test_a_frozen_layer_stays_frozen_and_the_mode_comes_back():
    net = dense_net()
    net[1].eval()
    fl.Trainer(net).fit(blobs(8), 2, validation=blobs(8))
    assert (net.training, net[1].training, net[1].num_batches_tracked.item()) == (True, False, 0)
    fl.Trainer(net.eval()).fit(blobs(8), 2, validation=blobs(8))
    assert (net.training, net[1].num_batches_tracked.item()) == (False, 2)


def test_a_step_is_one_plan_and_reads_nothing(monkeypatch):
    monkeypatch.setattr(fl.train.loop, "_REPORT_SECONDS", math.inf)

    def plans(updates):
        before = fl.statistics()["plans_run"]
        fl.Trainer(dense_net(), metrics="accuracy").fit(
            blobs(400), updates=updates, batch_size=4, progress=False
        )
        return fl.statistics()["plans_run"] - before

    assert plans(60) - plans(10) == 50


def test_the_history_plots_its_curves(tmp_path):
    history = fl.Trainer(dense_net(), metrics="f1").fit(blobs(16), 3, validation=blobs(8))
    loss, f1 = history.plot(tmp_path / "curves.png").axes
    assert (loss.get_title(), f1.get_title()) == ("loss", "f1")
    assert [list(line.get_ydata()) for line in loss.lines[:2]] == [history["loss"], history["val_loss"]]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_tensorboard_reads_the_logs(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class Painter(fl.Trainer):
        def pictures(self):
            return {"weights": self.model[0].weight[None].sigmoid()}

    history = Painter(dense_net()).fit(blobs(16), 2, batch_size=4, out=tmp_path, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [4, 8]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(history["loss"])
    assert [(image.height, image.width) for image in events.Images("weights")] == [(16, 4)] * 2
    assert sorted(file.name for file in (tmp_path / "pictures").iterdir()) == [
        "weights-0001.png",
        "weights-0002.png",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs must be a positive integer"),
        ({"updates": 1.5}, "updates must be a positive integer"),
        ({"seconds": math.nan}, "seconds must be a positive number"),
        ({"batch_size": "all"}, "batch_size must be a positive integer"),
        ({"batch_size": 9, "drop_last": True}, "8 samples do not make a batch"),
        ({"resume": True}, "resume needs a folder"),
        ({"monitor": "val_loss"}, "no 'val_loss' to monitor; choose from loss"),
        ({"data": blobs(8)[0]}, "needs targets"),
        ({"augment": fl.data.transforms.Normalize(0, 2)}, "give it to the data set"),
        ({"sample_weight": [1, 2]}, "one weight for each of 8"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fl.Trainer(dense_net()).fit(**{"data": blobs(8)} | options)


def test_a_loader_is_scored_whole_and_in_order():
    data, trainer = fl.data.as_dataset(blobs(10)), fl.Trainer(nn.Linear(4, 3))
    loader = fl.data.DataLoader(data, 4, shuffle=True, drop_last=True)
    assert trainer.predict(loader).tolist() == trainer.predict(data, 4).tolist()
    with pytest.raises(ValueError, match="no samples"):
        trainer.predict(np.zeros((0, 4)))


def test_a_loaders_generator_decides_its_order():
    net, data = nn.Linear(4, 3), fl.data.as_dataset(blobs(20))

    def losses(seed):
        loader = fl.data.DataLoader(data, 4, shuffle=True, generator=fl.Generator().manual_seed(seed))
        return fl.Trainer(copy.deepcopy(net)).fit(loader, 2, progress=False)["loss"]

    assert losses(0) == losses(0) != losses(1)


def test_a_path_with_several_splits_is_not_scored_on_its_training_data(tmp_path):
    (x, y), path = blobs(10), tmp_path / "table.npz"
    np.savez(path, x_train=x, y_train=y, x_test=-x, y_test=y)
    trainer = fl.Trainer(nn.Linear(4, 3))
    for call in lambda: trainer.fit(path, 1, validation=path), lambda: trainer.evaluate(path):
        with pytest.raises(ValueError, match=r"has the splits \['train', 'test'\]"):
            call()


def test_one_logit_refuses_labels_beyond_one():
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        fl.Trainer(nn.Linear(4, 1)).fit(blobs(10), 1, progress=False)


def test_empty_validation_data_is_refused_before_any_update():
    trainer, (x, y) = fl.Trainer(dense_net()), blobs(8)
    with pytest.raises(ValueError, match="validation data has no samples"):
        trainer.fit((x, y), validation=(x[:0], y[:0]))
    assert trainer.updates == 0
