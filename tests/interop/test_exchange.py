"""NumPy, `pickle` and `copy`. DLPack's streams and layouts are tested with the GPU."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import fuselet as fl
from fuselet import nn

DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]
COPIES = {
    "deepcopy": copy.deepcopy,
    **{f"pickle {p}": lambda x, p=p: pickle.loads(pickle.dumps(x, p)) for p in (2, pickle.HIGHEST_PROTOCOL)},
}
copies = pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4, 5)])
def test_arrays_go_there_and_back(shape, dtype):
    array = (np.arange(np.prod(shape, dtype=int)) % 7).astype(dtype).reshape(shape).T
    for enter in (fl.from_numpy, fl.tensor, fl.as_tensor, fl.from_dlpack):
        for leave in (fl.Tensor.numpy, np.asarray, np.array, np.from_dlpack):
            np.testing.assert_array_equal(leave(enter(array)), array, strict=True)


def test_a_channels_last_result_leaves_in_the_users_order():
    x = nn.functional.conv2d(fl.randn(2, 3, 4, 5), fl.randn(6, 3, 1, 1))
    for leave in (np.asarray, np.from_dlpack, torch.from_dlpack, *COPIES.values()):
        assert leave(x).tolist() == x.tolist()


def test_numpy_functions_and_operators_take_tensors():
    x, array = fl.tensor([1.0, 4.0]), np.array([2, 3], np.float32)
    assert np.sqrt(x).tolist() == [1, 2]
    assert np.concatenate([x, x]).tolist() == np.array([x, x]).ravel().tolist() == [1, 4, 1, 4]
    assert (x * array).tolist() == (array * x).tolist() == [2, 12]
    assert (np.float32(2) * x).tolist() == [2, 8]
    assert x[np.array([1, 0])].tolist() == [4, 1]
    assert array[fl.tensor([1, 0])].tolist() == [3, 2]
    assert np.asarray(x, np.int8).dtype == np.int8


def test_what_looks_like_an_array_comes_in():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}, index=[5, 6])
    for source in (frame, frame["b"], torch.ones(2, 1), memoryview(np.arange(3.0))):
        assert fl.tensor(source).tolist() == np.asarray(source).tolist()


def test_only_a_copy_is_writable():
    x = fl.zeros(2)
    view, own = np.asarray(x), np.array(x)
    own += 1
    x += 2
    assert (view.flags.writeable, view.tolist(), own.tolist(), x.tolist()) == (False, [0, 0], [1, 1], [2, 2])


@copies
@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_a_tensors_copy_is_equal_and_independent(dtype, duplicate):
    x = (fl.arange(6).view(2, 3).T % 4).to(getattr(fl, dtype))
    twin = duplicate(x)
    assert (twin.dtype, twin.tolist()) == (x.dtype, x.tolist())
    twin.zero_()
    assert x.any()


@copies
def test_a_copy_keeps_its_class_attributes_and_device(duplicate, device):
    for x in (fl.ones(2, device=device, requires_grad=True), nn.Parameter(fl.ones(2, device=device))):
        x.note = ["mine"]
        twin, again = duplicate([x, x])
        assert twin is again
        assert (type(twin), twin.device, twin.requires_grad, twin.is_leaf) == (type(x), x.device, True, True)
        assert twin.note == x.note
        assert twin.note is not x.note


def test_a_deep_copy_has_the_gradient_as_in_pytorch():
    def run(library):
        x, weight = library.ones(2, requires_grad=True), library.nn.Parameter(library.ones(2))
        (3 * x * weight).sum().backward()
        twins = [duplicate(tensor) for duplicate in COPIES.values() for tensor in (x, weight)]
        x.grad.zero_()
        return [None if twin.grad is None else twin.grad.tolist() for twin in twins]

    assert run(fl) == run(torch)


@copies
def test_small_values_are_copied(duplicate):
    x = fl.arange(6.0).view(2, 3)
    assert duplicate((x.shape, x.dtype, x.device)) == (x.shape, x.dtype, x.device)
    assert type(duplicate(x.shape)) is fl.Size
    generator = fl.Generator().manual_seed(5)
    fl.rand(3, generator=generator)
    twin = duplicate(generator)
    assert fl.rand(3, generator=twin).equal(fl.rand(3, generator=generator))


def doubled(module, inputs, output):
    return 2 * output


@copies
def test_a_copied_net_and_optimizer_train_on_alike(duplicate):
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 1))
    net[0].register_forward_hook(doubled)
    optimizer, x = fl.optim.Adam(net.parameters(), lr=0.1), fl.randn(4, 1, 4, 4)

    def train(net, optimizer, schedule):
        for _ in range(2):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            optimizer.step()
            schedule.step()
        return {name: value.tolist() for name, value in net.state_dict().items()}

    parts = net, optimizer, fl.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    train(*parts)
    assert train(*duplicate(parts)) == train(*parts)


@copies
def test_a_loader_is_copied_with_its_order(duplicate):
    dataset = fl.data.as_dataset(fl.rand(9, 1, 2, 2)).with_transform(fl.data.transforms.Normalize(1, 2))
    loader = fl.data.DataLoader(dataset, 9, shuffle=True, generator=fl.Generator())
    twin = duplicate(loader)
    assert next(iter(twin))[0].equal(next(iter(loader))[0])
