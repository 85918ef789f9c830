"""PyTorch's other names for what the engine does, the old ones among them."""

import importlib
import io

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
        "x.resize_(4); x.resize_as_(x.view(2, 2))",
        "x.new(0).resize_(2, 3).copy_(x)",
        "lib.tensor([x.get_device(), x.is_sparse, x.dtype == lib.get_default_dtype()])",
        "lib.stack([*x.aminmax(dim=0), lib.absolute(x)[0], lib.negative(lib.moveaxis(x, 0, 1))[:, 0]])",
        "lib.greater_equal(x, 1) & lib.less(lib.arctan(x), 1.2)",
        "lib.tensor([-np.inf, -1e30, -1e-20, 0, 3e38, np.nan]).asinh()",
        "lib.tensor([0.5, 1, 1.001, 1e30, np.inf]).acosh()",
        "lib.tensor([-2, -1, -0.9999999, 0, 1e-20, 1, np.nan]).erfinv()",
        "lib.hypot(lib.tensor([0, 3e30, 1e-30, np.inf]), lib.tensor([0, 4e30, 0, 1]))",
        "F.leaky_relu_(F.relu_(x).sub_(1), 0.5); x",
        "F.upsample(x[None], scale_factor=2)",
        "lib.nn.init.dirac_(lib.empty(6, 2, 3, 2), 2)",
        "lib.nn.PairwiseDistance(1)(x, -x) + lib.nn.CosineSimilarity()(x, x + 1)",
        "lib.nn.TripletMarginLoss(9, 1)(x, x + 1, -x) + lib.nn.HingeEmbeddingLoss(3)(x, -x.sign())",
        "y = lib.tensor([1, -1]); lib.nn.CosineEmbeddingLoss(0.1)(x, x + 1, y)",
        "lib.nn.MarginRankingLoss(2.5)(x[0], x[1], x[0].sign())",
        "lib.nn.DataParallel(lib.nn.Flatten(0))(input=x)",
        "lib.distributions.Normal(1, 2).icdf(x.sigmoid())",
        "lib.nn.Conv1d(2, 1, 3, padding=1, padding_mode='circular')._conv_forward(x, x[None], None)",
        "x[None, None].to(memory_format=lib.channels_last).contiguous(memory_format=lib.contiguous_format)",
        "lib.nn.ReLU().to(memory_format=lib.channels_last)(x.clone(memory_format=lib.preserve_format))",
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


@pytest.mark.parametrize(
    "path",
    [
        "backends.cudnn.allow_tf32",
        "cuda.amp.autocast",
        "distributions.categorical.Categorical",
        "distributions.kl.kl_divergence",
        "nn.modules.batchnorm._BatchNorm",
        "nn.modules.container.Sequential",
        "nn.modules.utils._pair",
        "nn.utils.spectral_norm.remove_spectral_norm",
        "random.manual_seed",
        "utils.data.dataloader.default_collate",
        "utils.data.distributed.DistributedSampler",
        "utils.data.sampler.SubsetRandomSampler",
    ],
)
def test_pytorchs_paths_can_be_imported(path):
    module, _, name = path.rpartition(".")
    assert all(hasattr(importlib.import_module(f"{root}.{module}"), name) for root in ("fuselet", "torch"))


def test_a_further_path_loads_no_second_copy_of_a_module():
    from fuselet.utils.data.dataset import TensorDataset
    from fuselet.vision.models.resnet import BasicBlock
    from fuselet.vision.transforms.functional import hflip

    assert (TensorDataset, BasicBlock) == (fl.data.TensorDataset, fl.models.BasicBlock)
    assert hflip is fl.data.transforms.functional.hflip


def test_a_loop_that_asks_for_speed_trains_as_a_plain_one(device):
    def trained(compile, scaler):
        fl.manual_seed(0)
        net = compile(fl.nn.Linear(3, 1).to(device))
        optimizer, loss = fl.optim.SGD(net.parameters(), 0.1), net(fl.ones(3).pin_memory().to(device)).sum()
        if scaler:
            scaler.scale(loss).backward(), scaler.unscale_(optimizer), scaler.step(optimizer), scaler.update()
        else:
            loss.backward(), optimizer.step()
        return net.weight.tolist()

    assert trained(fl.compile(mode="max-autotune"), fl.cuda.amp.GradScaler()) == trained(
        lambda net: net, None
    )
    assert (fl.accelerator.current_accelerator() is not None) == fl.cuda.is_available()
    with pytest.raises(ValueError, match="cuda:1"):
        fl.cuda.set_device(1)


def test_loading_takes_a_function_for_the_device():
    fl.save([fl.ones(2)], file := io.BytesIO())
    assert fl.load(io.BytesIO(file.getvalue()), lambda storage, location: storage)[0].tolist() == [1, 1]
