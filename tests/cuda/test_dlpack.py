"""Exchange with other libraries through DLPack."""

import numpy as np
import pytest
import torch

import fuselet as fl

DTYPES = ["bool", "uint8", "int32", "int64", "bfloat16", "float32", "float64"]
VIEWS = {
    "dense": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "gaps": lambda x: x[1:, ::2, 1],
    "broadcast": lambda x: x[:, :1].expand(2, 5, 4),
    "scalar": lambda x: x[1, 2, 3],
    "empty": lambda x: x[:, :0],
}
SPIN_CYCLES = 100_000_000  # Some 50 ms, so that a missing wait reads stale memory.


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.gpu])])
def shared_device(request):
    return request.param


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
def test_round_trip_with_pytorch(shared_device, dtype, view):
    theirs = VIEWS[view](
        (torch.arange(24, device=shared_device) % 5).to(getattr(torch, dtype)).reshape(2, 3, 4)
    )
    ours = fl.from_dlpack(theirs)
    assert (ours.dtype, ours.device.type, ours.shape) == (getattr(fl, dtype), shared_device, theirs.shape)
    assert ours.tolist() == theirs.tolist()
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, rtol=0, atol=0)


def test_numpy_with_negative_strides():
    array = np.arange(12.0).reshape(3, 4)[::-1, ::-2]
    assert fl.from_dlpack(array).tolist() == array.tolist()
    assert np.from_dlpack(fl.from_dlpack(array)).tolist() == array.tolist()


def test_an_import_is_a_copy(shared_device):
    theirs = torch.ones(5, device=shared_device)
    ours = fl.from_dlpack(theirs)
    theirs.zero_()
    assert ours.tolist() == [1] * 5


def test_an_export_keeps_its_value_and_then_frees_its_buffer(device):
    before = fl._core.statistics(device)["bytes_in_use"]
    x = fl.tensor(np.ones(1000, np.float32), device=device)
    capsule = x.__dlpack__(max_version=(1, 0), copy=False)
    x += 1
    assert x.sum().item() == 2000
    assert fl.from_dlpack(capsule).sum().item() == 1000
    with pytest.raises(TypeError, match="unused DLPack capsule"):
        fl.from_dlpack(capsule)
    x.__dlpack__()
    del x
    fl.cuda.empty_cache()
    assert fl._core.statistics(device)["bytes_in_use"] <= before


def test_a_borrowers_write_reaches_neither_the_tensor_nor_its_clone(shared_device):
    x = fl.arange(6.0, device=shared_device).reshape(2, 3).T.exp()
    clone, before = x.clone(), x.tolist()
    theirs = torch.from_dlpack(x)
    assert theirs.tolist() == before
    theirs.zero_()
    assert x.tolist() == clone.tolist() == before


def test_sharing_on_request_is_read_only():
    x = fl.tensor([1.0, 2.0])
    shared = np.from_dlpack(x, copy=False)
    assert np.shares_memory(shared, x.numpy()) and not shared.flags.writeable


def test_copies_on_request(device):
    x = fl.arange(6, device=device).reshape(2, 3).T
    array = np.from_dlpack(x, device="cpu", copy=True)
    array[0] = -1
    assert array.tolist() == [[-1, -1], [1, 4], [2, 5]]
    assert x.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_refusals():
    with pytest.raises(BufferError, match="detach"):
        fl.ones(2, requires_grad=True).__dlpack__()
    with pytest.raises(TypeError, match="type code 2 with 16 bits"):
        fl.from_dlpack(torch.ones(2, dtype=torch.float16))
    with pytest.raises(TypeError, match="got the list"):
        fl.from_dlpack([1, 2])


@pytest.mark.cuda
@pytest.mark.gpu
@pytest.mark.large
class TestStreamOrder:
    def test_an_import_lies_between_the_producers_writes(self):
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.zeros(1 << 24, device="cuda")
            for value in (1, 2, 3):
                torch.cuda._sleep(SPIN_CYCLES)
                theirs.fill_(value)
                ours = fl.from_dlpack(theirs)
                theirs.fill_(-1)
                assert (ours == value).all().item()

    def test_an_export_waits_for_our_kernels(self):
        ones = fl.ones(4096, 4096, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            for scale in (1, 2, 3):
                assert (torch.from_dlpack(ones * scale @ ones @ ones) == scale * 4096**2).all()

    def test_a_buffer_is_not_reused_while_the_borrower_reads_it(self):
        with torch.cuda.stream(torch.cuda.Stream()):
            for value in (1.0, 2.0, 3.0):
                borrowed = torch.from_dlpack(fl.full((1 << 20,), value, device="cuda"))
                torch.cuda._sleep(SPIN_CYCLES)
                copy = borrowed.clone()
                del borrowed
                assert fl.full((1 << 20,), -1.0, device="cuda").sum().item() == -(1 << 20)
                assert (copy == value).all()

    def test_cupy(self):
        cupy = pytest.importorskip("cupy")
        ones = fl.ones(4096, 4096, device="cuda")
        with cupy.cuda.Stream(non_blocking=True):
            for scale in (1, 2, 3):
                theirs = cupy.from_dlpack(ones * scale @ ones)
                assert (fl.from_dlpack((theirs + 1)[::-2]) == scale * 4096 + 1).all().item()
