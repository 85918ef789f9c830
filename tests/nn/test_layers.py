"""Each layer against PyTorch's: keys, printed form, output, gradients and buffers, in both modes."""

import pytest
import torch

import fuselet as fl
from fuselet import nn
from support.compare import assert_close, to_fuselet
from support.twins import assert_same_state, in_both, twins

LINE, IMAGE, VOLUME = (3, 4, 11), (3, 4, 9, 8), (2, 4, 5, 6, 7)

LAYERS = {
    "Linear(8, 5)": IMAGE,
    "Linear(11, 2, bias=False)": (11,),
    "Conv1d(4, 6, 3, 2, 1, 2, 2)": LINE,
    "Conv2d(4, 5, (3, 2), padding=(1, 0), bias=False)": IMAGE,
    "Conv2d(4, 5, 3, padding='same', dilation=2)": IMAGE[1:],
    "Conv2d(4, 5, 3, padding='valid')": IMAGE,
    "Conv2d(4, 5, (4, 3), padding='same', padding_mode='reflect')": IMAGE,
    "Conv2d(4, 5, 3, padding=(2, 1), padding_mode='circular')": IMAGE,
    "Conv3d(4, 2, 2, padding=1, padding_mode='replicate')": VOLUME,
    "ConvTranspose1d(4, 6, 3, 2, 1, 1, 2, False, 2)": LINE,
    "ConvTranspose2d(4, 3, 4, stride=2, padding=1)": IMAGE,
    "ConvTranspose3d(4, 2, 2, stride=(1, 2, 1))": VOLUME,
    "MaxPool1d(3, 2, 1)": LINE,
    "MaxPool2d(2, ceil_mode=True)": IMAGE,
    "MaxPool3d(2, 1, dilation=2)": VOLUME,
    "AvgPool2d(3, 2, 1, True, False)": IMAGE,
    "AvgPool3d(2, divisor_override=3)": VOLUME,
    "AvgPool1d((3,), (2,), (1,))": LINE,
    "AdaptiveAvgPool1d(4)": LINE,
    "AdaptiveAvgPool2d((None, 3))": IMAGE,
    "AdaptiveAvgPool3d(1)": VOLUME,
    "AdaptiveMaxPool1d(4)": LINE,
    "AdaptiveMaxPool2d((2, 5))": IMAGE,
    "AdaptiveMaxPool3d(2)": VOLUME,
    "Upsample(scale_factor=2)": IMAGE,
    "UpsamplingBilinear2d((5, 11))": IMAGE,
    "PixelShuffle(2)": IMAGE,
    "BatchNorm1d(4, momentum=None)": (7, 4),
    "BatchNorm1d(4, affine=False)": LINE,
    "BatchNorm2d(4, 0.01, 0.3)": IMAGE,
    "BatchNorm2d(4, track_running_stats=False)": IMAGE,
    "BatchNorm3d(4)": VOLUME,
    "ReLU()": LINE,
    "ReLU(inplace=True)": LINE,
    "LeakyReLU()": LINE,
    "LeakyReLU(-0.5)": LINE,
    "LeakyReLU(0.2, True)": LINE,
    "Sigmoid()": LINE,
    "Tanh()": LINE,
    "Softmax(1)": LINE,
    "LogSoftmax(dim=-1)": LINE,
    "Dropout(0.0)": LINE,
    "Flatten()": IMAGE,
    "Flatten(0, 1)": IMAGE,
    "Unflatten(1, (2, -1))": IMAGE,
    "Identity(3, unused=True)": LINE,
    "GroupNorm(2, 4)": IMAGE,
}

# These are written in ops that the table above runs on the stand-in for a GPU.
COMPOSED = {
    "ReLU6()": LINE,
    "Hardtanh(-0.5, 0.7, True)": LINE,
    "Hardsigmoid()": LINE,
    "Hardswish()": LINE,
    "PReLU()": (11,),
    "PReLU(4, -0.3)": IMAGE,
    "ELU(0.7)": LINE,
    "ELU(inplace=True)": LINE,
    "SELU()": LINE,
    "CELU(0.6)": LINE,
    "Threshold(0.2, -3, True)": LINE,
    "Softshrink()": LINE,
    "Softmin(1)": LINE,
    "Softmax2d()": IMAGE,
    "ChannelShuffle(2)": IMAGE,
    "Unfold(3, padding=1)": IMAGE,
    "Fold((2, 12), 2)": LINE,
    "Fold((1, 19), (1, 2), 2, (0, 2), 2)": LINE[1:],
    "GELU()": LINE,
    "GELU('tanh')": LINE,
    "SiLU(True)": LINE,
    "Mish()": LINE,
    "Softplus()": LINE,
    "Softplus(3.0, 2.0)": LINE,
    "Softsign()": LINE,
    "LogSigmoid()": LINE,
    "GLU()": IMAGE,
    "GLU(1)": IMAGE,
    "Dropout1d(0.0)": LINE,
    "Dropout2d(1.0)": IMAGE,
    "LayerNorm(11)": LINE,
    "LayerNorm((9, 8), 0.1, bias=False)": IMAGE,
    "LayerNorm([4, 11], elementwise_affine=False)": LINE,
    "RMSNorm(11)": LINE,
    "GroupNorm(1, 4, affine=False)": (5, 4),
    "GroupNorm(4, 4, 0.1)": VOLUME,
    "InstanceNorm1d(4)": LINE[1:],
    "InstanceNorm2d(4, 0.01, 0.3, True, True)": IMAGE,
    "InstanceNorm3d(4, affine=True)": VOLUME,
    "LocalResponseNorm(3, 2.0)": IMAGE,
    "LocalResponseNorm(2, 1.0, 0.4, 2.0)": LINE,
    "LocalResponseNorm(7, 1.0, 0.5)": VOLUME,
    "LPPool1d(1, 3, 2)": LINE,
    "LPPool2d(2, 2, ceil_mode=True)": IMAGE,
    "LPPool2d(float('inf'), 3, 2)": IMAGE,
    "LPPool2d(6, (3, 2), 1)": IMAGE[1:],
    "LPPool3d(4.0, 2)": VOLUME,
    "ZeroPad1d(2)": LINE,
    "ZeroPad2d((1, 0, -1, 2))": IMAGE,
    "ConstantPad3d(1, 2.5)": VOLUME,
    "ReflectionPad1d((3, 1))": LINE,
    "ReflectionPad2d(2)": IMAGE,
    "ReplicationPad2d((0, 9, 1, 2))": IMAGE,
    "ReplicationPad3d(1)": VOLUME,
    "CircularPad2d((1, 2, 3, 0))": IMAGE,
}
SOURCES = [*LAYERS, *(pytest.param(source, marks=pytest.mark.large) for source in COMPOSED)]
LAYERS |= COMPOSED


@pytest.mark.parametrize("source", SOURCES)
def test_layer_matches_pytorchs(source, device):
    if source.startswith("LPPool2d(float('inf')") and torch.__version__ < "2.13":
        pytest.skip("this PyTorch has no infinite norm to compare with")
    ours, theirs = twins(lambda library: eval(source, vars(library.nn)), device)
    for training in (True, True, False):
        x = torch.randn(LAYERS[source], requires_grad=True)
        our_x = to_fuselet(x, device).requires_grad_()
        given, our_given = x * 1, our_x * 1
        expected, actual = theirs.train(training)(given), ours.train(training)(our_given)
        cotangent = torch.randn_like(expected)
        expected.backward(cotangent)
        actual.backward(to_fuselet(cotangent, device))
        assert_close(actual, expected, 1e-4)
        assert_close(our_given, given, label="input, which only inplace=True changes")
        assert_close(our_x.grad, x.grad, 1e-4, "input's gradient")
    for parameter, reference in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(parameter.grad, reference.grad, 1e-4, "parameter's gradient")
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("source", [*LAYERS, "BatchNorm2d(4, bias=False)"])
def test_layer_has_pytorchs_printed_form_and_keys(source):
    ours, theirs = twins(lambda library: eval(source, vars(library.nn)))
    assert (repr(ours), list(ours.state_dict())) == (repr(theirs), list(theirs.state_dict()))


@pytest.mark.parametrize("size", [(9, 7), (10, 8), (1, 2, 9, 8)])
def test_transposed_convolution_reaches_an_output_size(size):
    ours, theirs = twins(lambda library: library.nn.ConvTranspose2d(1, 2, 3, stride=2, padding=1))
    x = torch.randn(1, 1, 5, 4)
    assert_close(ours(to_fuselet(x, "cpu"), output_size=size), theirs(x, output_size=size))


@pytest.mark.parametrize("source", ["MaxPool2d(3, 2, 1, 1, True, True)", "AdaptiveMaxPool2d(3, True)"])
def test_max_pooling_returns_its_indices(source):
    ours, theirs = twins(lambda library: eval(source, vars(library.nn)))
    x = torch.randn(IMAGE)
    for actual, expected in zip(ours(to_fuselet(x, "cpu")), theirs(x), strict=True):
        assert_close(actual, expected, tolerance=0)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("margins", [(3, 0, 1, 2), (-1, 2, 1, -1)])
def test_padding_and_cropping_match_pytorchs(mode, margins):
    in_both(lambda lib: lib.nn.functional.pad(lib.arange(12.0).reshape(1, 3, 4), margins, mode).tolist())


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_acts_only_in_training(inplace, device):
    layer, x = nn.Dropout(0.25, inplace), fl.ones(10_000, device=device)
    assert layer.eval()(x).sum().item() == 10_000
    y = layer.train()(x)
    assert sorted(set(y.tolist())) == pytest.approx([0, 4 / 3])
    assert (y == 0).sum().item() == pytest.approx(2500, abs=200)
    assert fl.equal(x, y) == inplace


def test_batch_norm_refuses_one_value_for_each_channel_and_counts_nothing():
    layer = nn.BatchNorm1d(3)
    with pytest.raises((ValueError, RuntimeError), match="channel"):
        layer(fl.ones(1, 3))
    assert layer.num_batches_tracked.item() == 0
    assert layer.eval()(fl.ones(1, 3)).shape == (1, 3)


def test_layers_are_built_where_and_as_asked(device):
    for layer in (
        nn.Linear(2, 2, device=device, dtype=fl.double),
        nn.BatchNorm2d(2, device=device, dtype=fl.double),
    ):
        assert {(p.device.type, p.dtype) for p in layer.parameters()} == {(device, fl.float64)}


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.Conv2d(4, 6, 3, groups=4)", ValueError, "groups=4"),
        ("nn.Conv2d(4, 6, (3, 3, 3))", ValueError, "kernel_size"),
        ("nn.Conv2d(4, 6, 3, stride=0)", ValueError, "stride"),
        ("nn.Conv2d(4, 6, 3, stride=2, padding='same')", ValueError, "stride of 1"),
        ("nn.Conv2d(4, 6, 3, padding_mode='wrap')", ValueError, "wrap"),
        ("nn.ConvTranspose1d(4, 6, 3, padding='same')", TypeError, "same"),
        ("nn.ConvTranspose1d(1, 1, 3, 2)(fl.ones(1, 1, 4), [11])", ValueError, "9 to 10"),
        ("nn.MSELoss(size_average=False)", TypeError, "size_average"),
        ("nn.BatchNorm2d(3)(fl.ones(2, 3))", ValueError, r"4 dimensions.*\(2, 3\)"),
        ("nn.Parameter(3)", TypeError, "int"),
        ("nn.ReLU()([1.0])", TypeError, "relu"),
        ("nn.GELU('fast')(fl.ones(1))", ValueError, "fast"),
        ("nn.ELU()(fl.ones(1).long())", TypeError, "elu.*int64"),
        ("nn.PReLU(3)(fl.ones(2, 4))", ValueError, r"prelu.*\(2, 4\).*\(3,\)"),
        ("nn.Maxout(3)(fl.ones(2, 4))", ValueError, "divide by 3"),
        ("nn.LayerNorm(3)(fl.ones(3, 4))", ValueError, r"\(3, 4\).*\(3,\)"),
        ("nn.GroupNorm(3, 4)", ValueError, "num_groups=3"),
        ("nn.GroupNorm(2, 4)(fl.ones(2, 6))", ValueError, r"\(2, 6\).*\(4,\)"),
        ("nn.InstanceNorm2d(3)(fl.ones(2, 3, 1, 1))", ValueError, "more than one value"),
        ("nn.Dropout3d()(fl.ones(2, 3))", ValueError, "4 or 5"),
        ("nn.ZeroPad2d((1, 2))", ValueError, "4 integers"),
        ("nn.LPPool1d(0, 2)(fl.ones(1, 4))", ValueError, "norm_type"),
        ("nn.LogSumExpPool1d(5)(fl.ones(1, 4))", ValueError, "larger"),
        ("nn.LocallyConnected1d(2, 3, 8, 3)(fl.ones(1, 2, 9))", ValueError, r"\(7,\).*\(6,\)"),
        ("nn.Dropout(1.5)", ValueError, "1.5"),
        ("nn.functional.pad(fl.ones(1, 3), (3, 0), 'reflect')", ValueError, "too short"),
        ("nn.functional.pad(fl.ones(1, 3), (1, 0), 'circular', 2.0)", ValueError, "no value"),
    ],
)
def test_bad_arguments_are_named(source, error, message):
    with pytest.raises(error, match=message):
        eval(source)


def test_an_embedding_keeps_its_padding_row_at_zero():
    in_both(lambda lib: repr(lib.nn.Embedding(5, 3, padding_idx=-1, max_norm=2.0)))
    layer = nn.Embedding(5, 3, padding_idx=-1)
    layer(fl.tensor([4, 1, 1])).sum().backward()
    assert layer.weight[4].tolist() == [0, 0, 0]
    assert layer.weight.grad[:, 0].tolist() == [0, 2, 0, 0, 0]
    frozen = nn.Embedding.from_pretrained(fl.ones(2, 3), padding_idx=0)
    assert (frozen(fl.tensor(0)).tolist(), frozen.weight.requires_grad) == ([1, 1, 1], False)


def test_unpooling_gives_the_same_whenever_the_indices_are_evaluated():
    x, results = fl.randn(2, 3, 7, 6), []
    for reads in (False, True):
        fl.synchronize()
        y, indices = nn.MaxPool2d(2, return_indices=True)(x)
        if reads:
            indices.tolist()
        results.append(nn.MaxUnpool2d(2)(y, indices, x.shape).tolist())
        assert ("scatter" in fl.describe_last_plan()) == reads
    assert results[0] == results[1]
