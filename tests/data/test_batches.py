import random

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fuselet as fl
from fuselet.data import Batches, DataLoader, as_dataset, transforms


def numbers(count=10):
    return as_dataset(np.arange(count))


def values(batches):
    return [batch[0].tolist() for batch in batches]


class Noisy:
    """Draws from every global generator."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return fl.rand(()) + random.random() + np.random.rand() + 10 * index


def test_the_order_depends_on_seed_and_epoch_alone():
    batches, state = Batches(numbers(50), 8, shuffle=True, seed=3), fl.get_rng_state()
    first, second = values(batches.epoch(0)), values(batches.epoch(1))
    assert fl.get_rng_state().equal(state)
    assert first != second != values(Batches(numbers(50), 8, shuffle=True, seed=4).epoch(1))
    assert sorted(np.concatenate(second)) == list(range(50))
    fl.manual_seed(9)
    assert values(Batches(numbers(50), 8, shuffle=True, seed=3).epoch(1, start=2)) == second[2:]


def test_augmentation_resumes_and_leaves_the_global_stream_alone(device):
    images = as_dataset(np.zeros((6, 1, 2, 2), np.uint8))
    batches = Batches(images, 2, device=device, transform=transforms.GaussianNoise(0.5))
    state = fl.get_rng_state()
    whole = values(batches.epoch(4))
    assert fl.get_rng_state().equal(state)
    assert whole[0] != whole[1] != values(batches.epoch(5))[1]
    assert values(batches.epoch(4, start=1)) == whole[1:]
    assert next(iter(batches))[0].device.type == device


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_users_random_draws_resume_too(num_workers):
    batches, state = (
        Batches(Noisy(), 2, num_workers=num_workers),
        (random.getstate(), np.random.get_state()[2]),
    )
    whole = values(batches.epoch(1))
    assert values(batches.epoch(1, start=2)) == whole[2:] != values(batches.epoch(2, start=2))
    assert (random.getstate(), np.random.get_state()[2]) == state


@pytest.mark.parametrize("count", [12, 13, 15, 16, 17])
@pytest.mark.parametrize("min_size", [1, 2])
def test_ranks_share_the_batches_of_one_process(count, min_size):
    options = {"shuffle": True, "min_size": min_size}
    ranks = [Batches(numbers(count), 2, rank=rank, world_size=3, **options) for rank in range(3)]
    shares = [values(batches.epoch(1)) for batches in ranks]
    alone = values(Batches(numbers(count), 6, shuffle=True, min_size=3 * min_size).epoch(1))
    assert [a + b + c for a, b, c in zip(*shares, strict=True)] == alone
    for batches, share in zip(ranks, shares, strict=True):
        assert [batches.sizes(i) for i in range(len(batches))] == [
            (len(mine), len(whole)) for mine, whole in zip(share, alone, strict=True)
        ]
        assert min(map(len, share)) >= min_size


def test_the_last_batch():
    def sizes(count, size, **options):
        return [len(batch) for batch in values(Batches(numbers(count), size, **options))]

    assert sizes(9, 4) == [4, 4, 1]
    assert sizes(9, 4, min_size=2) == [4, 5]
    assert sizes(9, 4, drop_last=True) == [4, 4]
    assert sizes(3, 1, min_size=2) == [1, 1, 1]
    assert (sizes(9, None), sizes(0, None), sizes(0, 4)) == ([9], [], [])


def test_weights_follow_their_samples():
    for x, w in Batches(numbers(), 4, shuffle=True, weights=np.arange(10) / 2):
        assert (w * 2).tolist() == x.tolist()


def test_a_loaders_choices_are_taken_over():
    data = fl.data
    assert values(Batches.like(DataLoader(numbers(5), 2, drop_last=True))) == [[0, 1], [2, 3]]
    assert values(Batches.like(DataLoader(numbers(), batch_sampler=[[3], [1, 4]]))) == [[3], [1, 4]]
    sharded = DataLoader(numbers(4), 4, sampler=data.DistributedSampler(numbers(4), 2, 0, shuffle=False))
    assert values(Batches.like(sharded)) == [[0, 1, 2, 3]]
    for generator in (None, fl.Generator()):
        sampler = data.WeightedRandomSampler([0] * 5 + [1] * 5, 30, generator=generator)
        batches = Batches.like(DataLoader(numbers(), 30, sampler=sampler))
        assert values(batches.epoch(1)) == values(batches.epoch(1)) != values(batches.epoch(2))
        assert min(values(batches)[0]) == 5


def test_a_trainer_keeps_a_batch_samplers_batches():
    dataset = as_dataset(fl.ones(9, 1), fl.ones(9))
    for sampler in (fl.data.BatchSampler(range(9), 3, False), [[0, 1], [2], [3, 4, 5]]):
        trainer = fl.Trainer(fl.nn.Linear(1, 1))
        trainer.fit(DataLoader(dataset, batch_sampler=sampler), 1, progress=False)
        assert trainer.updates == 3


def test_each_part_of_a_split_has_its_own_transform():
    first, second = fl.data.random_split(as_dataset(fl.ones(4)), [2, 2])
    assert values(Batches(first.with_transform(fl.neg), 2)) == [[-1, -1]]
    assert values(Batches(second, 2)) == [[1, 1]]


X = np.array([[0, 1], [200, 3], [4, 5]])


@pytest.mark.parametrize(
    "inputs",
    [
        X.astype(">f8"),
        X.astype("u1"),
        np.asfortranarray(X, "f2"),
        fl.tensor(X).double().requires_grad_(),
        pd.DataFrame(X, index=[7, 8, 9]),
        scipy.sparse.coo_array(X),
        (X * 1.0).tolist(),
    ],
    ids=lambda inputs: type(inputs).__name__,
)
def test_arrays_become_float32_and_keep_their_values(inputs):
    ((x, y),) = Batches(as_dataset(inputs, np.array([2, 0, 1], "u1")), None)
    assert (x.dtype, x.requires_grad, x.tolist()) == (fl.float32, False, X.tolist())
    assert (y.dtype, y.tolist()) == (fl.int64, [2, 0, 1])
    assert values(Batches(as_dataset(inputs), None)) == [X.tolist()]


def test_a_mapped_file_stays_on_disk(tmp_path):
    np.save(tmp_path / "x.npy", X * 1.0)
    dataset = as_dataset((np.load(tmp_path / "x.npy", mmap_mode="r"), [0.5, 1.5, 2.5]))
    assert isinstance(dataset, fl.data.StreamedDataset)
    assert [(field.dtype, field.tolist()) for field in dataset[-2]] == [(fl.float, [200, 3]), (fl.float, 1.5)]


def test_names_become_labels():
    names = ["dog", "cat", "dog"]
    for targets in (names, pd.Series(names), pd.DataFrame({"kind": names})):
        dataset = as_dataset(X, targets)
        assert (dataset.classes, dataset.tensors[1].tolist()) == (["cat", "dog"], [1, 0, 1])
    assert as_dataset(X, names, classes=["ant", "dog", "cat"]).tensors[1].tolist() == [1, 2, 1]
    column = pd.Series(["ant", *names], dtype="category")
    assert fl.data.classes_of(fl.data.Subset(as_dataset(X, column[1:]), [0])) == ["ant", "cat", "dog"]


def test_data_sets_pass_through():
    for dataset in (Noisy(), [(1.0, 2)], [np.ones(2)], [[[0.5, 1.5], 3]], numbers()):
        assert as_dataset(dataset) is dataset


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("as_dataset(X, [1, 2])", ValueError, r"\(3, 2\), \(2,\)"),
        ("as_dataset(np.float32(1))", ValueError, "one row"),
        ("as_dataset(np.array(['a']))", TypeError, "numbers"),
        ("as_dataset(pd.DataFrame({'age': [1], 'name': ['a']}))", TypeError, "name"),
        ("as_dataset(pd.DataFrame({'age': [1, None]}))", ValueError, "age.*missing"),
        ("as_dataset(X, pd.Series(['a', None, 'b']))", ValueError, "missing"),
        ("as_dataset(X, list('abc'), classes='ab')", ValueError, r"\['c'\]"),
        ("as_dataset(Noisy(), [1])", TypeError, "Noisy"),
        ("as_dataset({'x': X})", TypeError, "tuple"),
        ("as_dataset(iter(X))", TypeError, "__len__"),
        ("Batches(numbers(1), 4, world_size=2)", ValueError, "2 ranks"),
        ("Batches(numbers(2), 4, weights=[1])", ValueError, "each of 2"),
        ("Batches(numbers(2), 4, weights=[1, -1])", ValueError, "-1"),
    ],
)
def test_bad_arguments_are_named(source, error, message):
    with pytest.raises(error, match=message):
        eval(source)
