"""NumPy arrays of every kind come in intact, and sizes are 64-bit."""

import os

import numpy as np
import pytest

import fuselet as fl

BLOCK = np.arange(24).reshape(2, 3, 4)


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "plain": lambda a: a,
    "negative strides": lambda a: a[::-1, :, ::-2],
    "Fortran order": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "misaligned": misaligned,
    "broadcast": lambda a: np.broadcast_to(a[0, 0], (5, 4)),
    "empty": lambda a: a[:, :0],
    "zero-dimensional": lambda a: a[1, 2, 3, ...],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
def test_arrays_of_every_form(form, dtype, device):
    array = FORMS[form](BLOCK.astype(dtype))
    for x in (fl.from_numpy(array).to(device), fl.tensor(array, device=device)):
        assert (x.shape, x.dtype) == (array.shape, getattr(fl, dtype))
        np.testing.assert_array_equal(x.cpu().numpy(), array.astype(dtype), strict=True)
        assert x.tolist() == array.tolist()


@pytest.mark.parametrize("form", ["negative strides", "Fortran order", "read-only", "big-endian"])
def test_float64_arrays_of_every_form_train_as_float32_ones_do(form):
    def weights(images):
        fl.manual_seed(0)
        net = fl.nn.Sequential(fl.nn.Flatten(), fl.nn.Linear(images[0].size, 2))
        fl.Trainer(net).fit((images, np.array([0, 1], ">i2")[::-1]), 2, progress=False)
        return net[1].weight.tolist()

    images = FORMS[form](BLOCK / 32)
    assert weights(images) == weights(np.ascontiguousarray(images, np.float32))


def test_a_bool_array_with_other_bytes_than_zero_and_one():
    x = fl.from_numpy(np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert x.sum().item() == 3
    assert (~x).tolist() == [True, False, False, False]


def test_export_can_be_forced():
    assert fl.ones(2, requires_grad=True).numpy(force=True).tolist() == [1, 1]


def test_no_memory_is_shared_with_numpy(device):
    array = np.ones(3, np.float32)
    x = fl.from_numpy(array).to(device)
    array[0] = 7
    exported = x.cpu().numpy()
    for _ in range(3):
        x.add_(1)
        fl.synchronize()
    assert (exported.tolist(), x.tolist()) == ([1, 1, 1], [4, 4, 4])
    with pytest.raises(ValueError, match="read-only"):
        exported[0] = 0


@pytest.mark.parametrize("dtype", ["complex64", "object", "U1", "datetime64[s]"])
def test_an_unsupported_array_type_is_named(dtype):
    with pytest.raises(TypeError, match=str(np.dtype(dtype)).partition("[")[0]):
        fl.from_numpy(np.zeros(2, dtype))


@pytest.mark.large
@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 6 * 2**30, reason="needs 6 GB")
def test_more_than_two_to_the_31_elements(device):
    rows, columns = 2**15 + 1, 2**16
    x = fl.tensor(np.arange(rows) % 251, dtype=fl.uint8, device=device)[:, None].repeat(1, columns)
    fl.synchronize()
    last, flat = (rows - 1) % 251, x.view(-1)
    assert flat.numel() > 2**31
    assert flat[-1].item() == last
    assert flat[fl.tensor([2**31 - 1, 2**31 + 5], device=device)].tolist() == [last - 1, last]
    assert x.amax(1)[-2:].tolist() == [last - 1, last]
    del x, flat
    fl._core.empty_cache()


@pytest.mark.parametrize(
    "make",
    [
        lambda device: fl.zeros(2**50, device=device),
        lambda device: fl.randn(2**31, 2**31, 2**31, device=device),
        lambda device: fl.arange(2**60, device=device),
        lambda device: fl.ones(2**24, 1, device=device) @ fl.ones(1, 2**24, device=device),
        lambda device: fl.ones(2**24, 1, device=device) + fl.ones(2**24, device=device),
        lambda device: fl.ones(4, device=device).repeat(2**62),
    ],
)
def test_an_impossible_size_raises_at_once(make, device):
    with pytest.raises(MemoryError):
        make(device)
    assert fl.ones(3, device=device).sum().item() == 3
