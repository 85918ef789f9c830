"""`fit` on an `IterableDataset`."""

import itertools
import random

import numpy as np
import pytest

import fuselet as fl
from fuselet.data import Batches, DataLoader, IterableDataset, streams
from support.training import Recorder, blobs, dense_net


class Numbers(IterableDataset):
    """Counts up to `end`, or for ever. Workers take the numbers in turn."""

    def __init__(self, end=None):
        self.end = end

    def __iter__(self):
        worker = fl.data.get_worker_info()
        start, step = (worker.id, worker.num_workers) if worker else (0, 1)
        return (np.float32([n]) for n in itertools.islice(itertools.count(), start, self.end, step))


class Declared(Numbers):
    def __len__(self):
        return 10


class Shuffled(IterableDataset):
    def __iter__(self):
        samples = list(zip(*blobs(90), strict=True))
        random.shuffle(samples)
        return ((fl.tensor(x) + 0.1 * fl.randn(4), y) for x, y in samples)


class Watcher(fl.train.BaseTrainer):
    def __init__(self):
        super().__init__(fl.nn.Identity(), [])
        self.seen = []

    def step(self, batch):
        self.seen.append(self.unpack(batch).input.flatten().tolist())
        return {}


def seen(data, **options):
    trainer = Watcher()
    trainer.fit(data, progress=False, **options)
    return trainer.seen


@pytest.mark.parametrize("stream", [Numbers(10), Declared(10), Numbers(10) + Numbers(0)])
def test_an_epoch_is_one_pass(stream):
    assert seen(stream, epochs=2, batch_size=4) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] * 2


def test_a_loader_keeps_its_workers_and_its_order():
    loader = DataLoader(Declared(10), 5, num_workers=2)
    assert (
        seen(loader, epochs=1)
        == [batch.flatten().tolist() for batch in loader]
        == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    )


def test_a_run_of_updates_does_not_wait_for_the_end_and_goes_on_from_epoch_to_epoch(monkeypatch):
    monkeypatch.setattr(streams, "OPEN_EPOCH", 4)
    assert seen(Numbers(), updates=3, batch_size=2) == [[0, 1], [2, 3], [4, 5]]
    assert seen(Numbers(3), updates=3, batch_size=2) == [[0, 1], [2, 0], [1, 2]]


def test_ranks_divide_each_batch():
    shares = [[x.flatten().tolist() for (x,) in Batches(Numbers(7), 2, rank=r, world_size=2)] for r in (0, 1)]
    assert shares == [[[0, 1], [4]], [[2, 3], [5, 6]]]


@pytest.mark.parametrize("length", [{"epochs": 3}, {"updates": 18}])
def test_a_random_stream_resumes_bit_for_bit(length, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "OPEN_EPOCH", 96)

    def run(seed, folder, **options):
        fl.manual_seed(seed)
        random.seed(seed)
        net = dense_net()
        trainer = fl.Trainer(net, fl.optim.Adam(net.parameters(), 0.05), schedule="linear")
        usual = {"batch_size": 16, "validation": Shuffled(), "out": tmp_path / folder, "progress": False}
        assert trainer.fit(Shuffled(), **usual | length | options)["val_accuracy"][-1] > 0.9
        return {name: value.tolist() for name, value in net.state_dict().items()}

    unbroken = run(0, "whole")
    assert run(0, "parts", callbacks=[Recorder(stop_at=9)]) != unbroken
    assert run(1, "parts", resume=True) == unbroken


def test_every_trainer_takes_a_stream():
    class Bits(IterableDataset):
        def __iter__(self):
            return iter(fl.rand(12, 4).round())

    for trainer in fl.RBMTrainer(fl.boltzmann.RBM(4, 2)), fl.GANTrainer(fl.gan.MLPGAN(4, hidden=[4])):
        history = trainer.fit(Bits(), 2, batch_size=4, validation=DataLoader(Bits(), 6), progress=False)
        assert history["updates"] == [3, 6]
    assert fl.Trainer(dense_net()).predict(Bits()).shape == (12, 3)


class Once(IterableDataset):
    def __init__(self):
        self.samples = iter(Numbers(5))

    def __iter__(self):
        return self.samples


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (Declared(7), {}, "length 10, but gave 7"),
        (Declared(11), {}, "length 10, but gave more"),
        (DataLoader(Declared(15), 5), {}, "length 10, but gave more"),
        (Once(), {}, "start afresh"),
        (Numbers(0), {}, "0 samples"),
        (Numbers(5), {"shuffle": True}, "its own order"),
    ],
)
def test_a_mistake_is_named(stream, options, message):
    with pytest.raises(ValueError, match=message):
        seen(stream, epochs=1, **options)
