"""PyTorch's other names for what the engine does, the old ones among them."""

import numpy as np
import pytest
import torch

import fuselet as fl
from support.cases import execute
from support.compare import assert_close, dtype_name


@pytest.mark.parametrize(
    "source",
    [
        "lib.LongTensor([[2**40 + 1, 3]])",
        "lib.FloatTensor(np.arange(3))",
        "lib.DoubleTensor(x.shape).fill_(1)",
        "lib.ByteTensor(2, 3).zero_()",
        "lib.IntTensor(2).zero_()",
        "lib.BoolTensor()",
        "x.long().new((4, 5))",
        "x.double().new(*x.size()).zero_()",
        "x.type(lib.LongTensor)",
        "x.type('torch.DoubleTensor').type(x.long().type())",
        "x.type(lib.bool)",
        "x[0].unsqueeze_(1).mul_(2); x",
        "x.t_().unsqueeze_(0).transpose_(0, 2).squeeze_(); x[0] = 7; x",
        "lib.autograd.Variable(x, requires_grad=True)",
        "lib.tensor([x.ndimension(), x.nelement()])",
        "lib.tensor([isinstance(x, lib.FloatTensor), isinstance(x, lib.LongTensor)])",
        "lib.linalg.norm(x)",
        "lib.linalg.norm(x, 'fro', keepdim=True)",
        "lib.linalg.norm(x, 1, dim=-1)",
        "lib.linalg.vector_norm(x, ord=np.inf)",
    ],
)
def test_as_in_pytorch(source):
    (ours,), (theirs,) = (
        execute(lib, source, "cpu", {"np": np, "x": lib.arange(6.0).view(2, 3) - 1}) for lib in (fl, torch)
    )
    assert (dtype_name(ours), ours.requires_grad) == (dtype_name(theirs), theirs.requires_grad)
    assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["bfloat16", "float32", "float64", "uint8", "int32", "int64"])
def test_the_limits_of_each_type(name):
    kind = "finfo" if "float" in name else "iinfo"
    ours, theirs = (getattr(lib, kind)(getattr(lib, name)) for lib in (fl, torch))
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}


def test_the_types_of_a_device_move_tensors_to_it(device):
    kind = (fl.cuda if device == "cuda" else fl).LongTensor
    for x in kind([1, 2]), fl.tensor([1.5, 2.5]).type(kind):
        assert (x.device.type, isinstance(x, kind), x.tolist()) == (device, True, [1, 2])


def test_what_is_lacking_raises():
    with pytest.raises(RuntimeError, match=r"x = x.squeeze\("):
        (fl.ones(1, 2, requires_grad=True) * 2).squeeze_()
    with pytest.raises(RuntimeError, match="vector_norm"):
        fl.linalg.norm(fl.ones(2, 2), 2)
    with pytest.raises(TypeError, match="HalfTensor"):
        fl.ones(1).type("torch.HalfTensor")
