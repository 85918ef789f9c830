import itertools
from collections import namedtuple

import numpy as np
import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet.utils.data import DataLoader, ImageDataset, TensorDataset
from support.compare import assert_close, dtype_name
from support.twins import in_both

Point = namedtuple("Point", "x y")


def numbers(count=10):
    return TensorDataset(fl.arange(count))


def epoch(loader):
    return [batch.tolist() for (batch,) in loader]


@pytest.mark.parametrize("count", [0, 3, 8, 10])
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_are_pytorchs(count, drop_last):
    def run(library):
        data = library.utils.data
        dataset = data.TensorDataset(library.arange(count * 2.0).reshape(count, 2), library.arange(count))
        loader = data.DataLoader(dataset, 4, drop_last=drop_last)
        return len(loader), [[x.tolist(), y.tolist()] for x, y in loader]

    in_both(run)


def test_any_indexable_object_is_collated_as_in_pytorch():
    def describe(value):
        if isinstance(value, fl.Tensor | torch.Tensor):
            return dtype_name(value), value.tolist()
        if isinstance(value, dict):
            return {key: describe(item) for key, item in value.items()}
        return value if isinstance(value, str) else (type(value), [describe(item) for item in value])

    def run(library):
        samples = [
            (library.ones(2) * i, {"array": np.full(2, i, np.uint8), "point": Point(i, i / 2)}, str(i), i > 0)
            for i in range(3)
        ]
        return describe(list(library.utils.data.DataLoader(samples, batch_size=2)))

    in_both(run)


def test_shuffling_follows_the_seed_and_changes_each_epoch(device):
    loader = DataLoader(numbers(50).to(device), 16, shuffle=True)
    fl.manual_seed(1)
    first, second = epoch(loader), epoch(loader)
    assert first != second
    assert sorted(np.concatenate(first)) == list(range(50))
    fl.manual_seed(1)
    assert epoch(DataLoader([(i,) for i in range(50)], 16, shuffle=True)) == first
    state = fl.get_rng_state()
    assert epoch(DataLoader(numbers(50), 16, True, generator=fl.Generator().manual_seed(1))) == first
    fl.rand(3)
    fl.set_rng_state(state)
    assert epoch(loader) == second


def test_a_sampler_and_a_collate_function_are_obeyed():
    assert epoch(DataLoader(numbers(), 2, sampler=[7, 7, 1])) == [[7, 7], [1]]
    assert list(DataLoader(numbers(), 4, collate_fn=len)) == [4, 4, 2]


def test_subsets_chains_and_samplers_are_pytorchs():
    def run(library):
        data = library.utils.data
        base = data.TensorDataset(library.arange(10) * 10)
        nested = data.Subset(data.Subset(base, [9, 7, 5, -1]), library.tensor([3, 1, 2]))
        shares = [data.DistributedSampler(base, 3, rank, False, drop_last=rank == 1) for rank in range(3)]
        loaders = [
            data.DataLoader(nested, 2),
            data.DataLoader(nested + base, 5),
            data.DataLoader(base, batch_sampler=data.BatchSampler(data.SequentialSampler(nested), 2, True)),
            data.DataLoader({"a": (1,), "b": (2,)}, 2, sampler="bab"),
            *(data.DataLoader(base, 3, sampler=share) for share in shares),
        ]
        splits = [data.random_split(base, sizes) for sizes in ([7, 3], [0.25, 0.25, 0.5])]
        return [(len(loader), epoch(loader)) for loader in loaders], [list(map(len, s)) for s in splits]

    in_both(run)


def test_random_samplers_draw_what_they_should():
    data = fl.data
    parts = data.random_split(numbers(), [0.5, 0.5], fl.Generator().manual_seed(1))
    assert (
        sorted(parts[0].indices + parts[1].indices) == list(range(10)) != parts[0].indices + parts[1].indices
    )
    assert sorted(data.SubsetRandomSampler(np.array([8, 2, 5]))) == [2, 5, 8]
    assert sorted(np.bincount(list(data.RandomSampler(range(3), num_samples=7)))) == [2, 2, 3]
    assert set(data.RandomSampler(range(3), replacement=True, num_samples=99)) == {0, 1, 2}
    drawn = list(data.WeightedRandomSampler([0, 1, 3, 0], 4000))
    assert np.bincount(drawn) / 4000 == pytest.approx([0, 0.25, 0.75], abs=0.03)
    pairs = [tuple(data.WeightedRandomSampler([0, 1, 3], 2, replacement=False)) for _ in range(400)]
    assert 260 < pairs.count((2, 1)) == 400 - pairs.count((1, 2)) < 340
    shares = [data.DistributedSampler(range(20), 2, rank) for rank in range(2)]
    assert sorted([*shares[0], *shares[1]]) == list(range(20))
    shares[0].set_epoch(1)
    assert set(shares[0]) & set(shares[1])


def test_an_endless_sampler_is_read_as_needed():
    assert next(iter(DataLoader(numbers(), 2, sampler=itertools.cycle([3, 4]))))[0].tolist() == [3, 4]


def test_a_subclass_is_asked_for_single_samples():
    class Negated(TensorDataset):
        def __getitem__(self, index):
            return (-self.tensors[0][int(index)],)

    assert epoch(DataLoader(Negated(fl.arange(3)), 3)) == [[0, -1, -2]]


def test_changing_a_batch_leaves_the_data_alone():
    loader = DataLoader(numbers(4), 2)
    for (batch,) in loader:
        batch += 100
    assert epoch(loader) == [[0, 1], [2, 3]]


def test_images_become_floats_inside_the_step(device):
    pixels = np.random.default_rng(0).integers(256, size=(6, 3, 4, 5), dtype=np.uint8)
    batches = iter(DataLoader(ImageDataset(fl.from_numpy(pixels), fl.arange(6)).to(device), 4, shuffle=True))
    plans = fl.statistics(device)["plans_run"]
    x, y = next(batches)
    assert fl.statistics(device)["plans_run"] == plans
    assert (x.dtype, x.device.type) == (fl.float32, device)
    assert_close(x, pixels[y.tolist()] / 255)


def test_an_epoch_goes_on_after_a_failed_step():
    good = []
    for (labels,) in DataLoader(numbers(6), shuffle=True):
        try:
            F.cross_entropy(fl.zeros(1, 4), labels).item()
            good.append(labels.item())
        except IndexError:
            pass
    assert sorted(good) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("DataLoader(numbers(), 0)", ValueError, "batch_size"),
        ("DataLoader(numbers(), 2.5)", ValueError, "batch_size"),
        ("DataLoader(numbers(), shuffle=True, sampler=[0])", ValueError, "sampler"),
        ("DataLoader(iter([1]))", TypeError, "__len__"),
        ("list(DataLoader([None]))", TypeError, "collate_fn"),
        ("list(DataLoader([(1,), (1, 2)], 2))", ValueError, "one length"),
        ("list(DataLoader([np.ones(1), np.ones(2)], 2))", ValueError, "one shape"),
        ("list(DataLoader(numbers(), sampler=[10]))", IndexError, "10"),
        ("list(DataLoader(numbers(), sampler=[0.5]))", TypeError, "integers"),
        ("DataLoader(numbers(), 2, batch_sampler=[[0]])", ValueError, "batch_sampler"),
        ("fl.data.random_split(numbers(), [5, 6])", ValueError, "sum to 10"),
        ("fl.data.WeightedRandomSampler([1, 0], 2, False)", ValueError, "1 weights are positive"),
        ("TensorDataset(fl.ones(3), fl.ones(4))", ValueError, r"\(3,\), \(4,\)"),
        ("TensorDataset(np.ones(3))", TypeError, "ndarray"),
        ("ImageDataset(fl.ones(1, 1, 2, 2), fl.ones(1))", ValueError, "uint8"),
    ],
)
def test_bad_arguments_are_named(source, error, message):
    with pytest.raises(error, match=message):
        eval(source)
