"""ONNX Runtime runs what we export, at batch sizes that the export never saw."""

import copy
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import models, nn
from fuselet.export import ExportError
from support.compare import assert_close


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def exported_ops(net, shape, path, batches=(1, 3), device="cpu", reference=None):
    """Also compares the outputs with those of the reference, which by default is the net."""
    fl.export_onnx(net, fl.zeros(2, *shape, device=device), path)
    runtime = session(path)
    reference = reference or (net.eval() if isinstance(net, nn.Module) else net)
    for batch in batches:
        x = fl.randn(batch, *shape, device=device)
        with fl.no_grad():
            expected = reference(x.clone())
        results = expected if isinstance(expected, tuple) else [expected]
        for ours, theirs in zip(results, runtime.run(None, {"input": x.cpu().numpy()}), strict=True):
            assert ours.cpu().numpy().dtype == theirs.dtype
            assert_close(ours, theirs, 1e-4)
    return Counter(node.op_type for node in onnx.load(path).graph.node if node.op_type != "Identity")


def calibrated(net, shape):
    """Batch norm gets real statistics, lest the signal die out, and weights that start equal get noise."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | models.Perceptron):
            for tensor in layer.parameters():
                tensor.data += fl.rand_like(tensor) * 0.2
    with fl.no_grad():
        net(fl.randn(16, *shape))
    return net


MODELS = {
    "MLP([12, 8, 3], dropout=0.5)": (12,),
    "Perceptron(5)": (5,),
    "lenet5()": (1, 28, 28),
    "lenet5_1998()": (1, 32, 32),
    "resnet20()": (3, 32, 32),
    "DenseAutoencoder((1, 6, 6), noise=0.5)": (1, 6, 6),
    "ConvAutoencoder((1, 14, 9), (4, 8))": (1, 14, 9),
    "BayesianSegNet(widths=(4, 8), depths=(1, 2))": (3, 9, 12),
    "classifier('googlenet', (3, 32, 32), 10)": (3, 32, 32),
    "classifier('resnet9', (3, 16, 16), 10)": (3, 16, 16),
    "classifier('se_resnet18', (3, 32, 32), 10)": (3, 32, 32),
    "classifier(default_pattern((2, 40)), (2, 40), 3)": (2, 40),
}


@pytest.mark.parametrize("source", MODELS)
def test_models_give_our_outputs(source, tmp_path):
    """A deep random net magnifies rounding, so the reference runs in float64."""
    net = calibrated(eval(source, vars(models)), shape := MODELS[source]).eval()
    exact = copy.deepcopy(net).double()
    ops = exported_ops(net, shape, tmp_path / "net.onnx", reference=lambda x: exact(x.double()).float())
    assert not fl.allclose(*net(fl.randn(2, *shape)), rtol=1e-3)
    assert not ops.keys() & {"Where", "Transpose", "Sqrt", "Cast"}


def test_a_convnet_becomes_the_usual_ops_under_its_own_names(tmp_path, device):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(), nn.AdaptiveAvgPool2d(1)
    net = calibrated(nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2)), (3, 5, 5)).to(device)
    path = tmp_path / "net.onnx"
    fl.export_onnx(net, np.zeros((1, 3, 5, 5)), path, input_names=["image"], output_names=["logits"])
    graph = onnx.load(path).graph
    assert net.training and not any(layer._hooks for layer in net.modules())
    assert {"0.weight", "0.bias", "1.running_mean", "6.bias"} <= {tensor.name for tensor in graph.initializer}
    ports = [*session(path).get_inputs(), *session(path).get_outputs()]
    assert [(port.name, port.shape) for port in ports] == [
        ("image", ["batch", 3, 5, 5]),
        ("logits", ["batch", 2]),
    ]
    expected = ["Conv", "BatchNormalization", "Relu", "GlobalAveragePool", "Reshape", "Gemm"]
    assert list(exported_ops(net, (3, 5, 5), path, [1], device).elements()) == expected


LAYERS = {
    "ConvTranspose2d(4, 6, 3, 2, 1, 1, 2)": "ConvTranspose",
    "ConvTranspose2d(4, 2, (3, 2), 3, 0, 2, dilation=2)": "ConvTranspose",
    "Conv2d(4, 4, (2, 3), padding='same', dilation=(1, 2), groups=2)": "Conv",
    "Conv2d(4, 4, 2, 4, 1)": "Conv",
    "BatchNorm2d(4, affine=False)": "BatchNormalization",
    "MaxPool2d(3, 2, 1, ceil_mode=True)": "MaxPool",
    "MaxPool2d(2, 1, dilation=2)": "MaxPool",
    "AvgPool2d(3, 2, 1, True, False)": "AveragePool",
    "AvgPool2d(2, ceil_mode=True)": "AveragePool",
    "AvgPool2d(3, 2, 1)": "AveragePool",
    "Upsample(scale_factor=2)": "Resize",
    "Upsample(scale_factor=(2, 3), mode='bilinear')": "Resize",
    "Upsample(scale_factor=2, mode='bilinear', align_corners=True)": "Resize",
    "ConstantPad1d((2, 0), 0.5)": "Pad",
    "LeakyReLU(0.2, True)": "LeakyRelu",
    "Softmax(1)": "Softmax",
    "LogSoftmax(-1)": "LogSoftmax",
    "ReLU6(True)": "Clip",
    "Hardtanh(-0.5)": "Clip",
    "Hardsigmoid()": "HardSigmoid",
    "Hardswish()": "HardSwish",
    "ELU(0.5)": "Elu",
    "SELU()": "Selu",
    "GELU()": "Gelu",
    "GELU('tanh')": "Gelu",
    "Mish()": "Mish",
    "Softplus()": "Softplus",
    "PReLU(4)": "PRelu",
    "LayerNorm((7, 6), bias=False)": "LayerNormalization",
    "InstanceNorm2d(4)": "InstanceNormalization",
    "LocalResponseNorm(3, 2.0)": "LRN",
    "utils.spectral_norm(Conv2d(4, 2, 3))": "Conv",
}


@pytest.mark.parametrize("source", LAYERS)
def test_a_layer_is_one_op(source, tmp_path):
    assert exported_ops(eval(source, vars(nn)), (4, 7, 6), tmp_path / "net.onnx") == {LAYERS[source]: 1}


@pytest.mark.parametrize(
    "source",
    [
        "GroupNorm(2, 4)",
        "LocalResponseNorm(2, 2.0)",
        "LocallyConnected2d(4, 3, (7, 6), 3, 2, 1)",
        "AvgPool2d(3, 2, 1, True)",
        "AvgPool2d(3, 2, 1, True, divisor_override=2)",
        "AdaptiveAvgPool2d((3, 9))",
        "AdaptiveMaxPool2d((3, 4))",
        "MaxPool2d(3, 2, 1, 1, True)",
        "Upsample((9, 4), mode='bicubic')",
        "Sequential(Flatten(2), Upsample(scale_factor=2, mode='linear'), Conv1d(4, 2, 3), Linear(82, 3))",
        "Sequential(ReflectionPad2d(2), ReplicationPad2d(1), ConstantPad2d(1, 0.5), LPPool2d(2, 2))",
        "Sequential(Maxout(2), LogSumExpPool2d(3, 2), Softplus(2), RMSNorm(2), GLU())",
    ],
)
def test_other_layers_are_composed(source, tmp_path):
    assert exported_ops(eval(source, vars(nn)), (4, 7, 6), tmp_path / "net.onnx").total() > 1


@pytest.mark.parametrize(
    "formula",
    [
        "x, x.clamp(-1, 0.5), fl.ones(3)",
        "x.trunc() + x.round(), x.expm1(), x.abs().log1p()",
        "x.atan2(x.flip(1)), x.abs() ** x, x // 0.3, x % -0.7",
        "(n := (x * 9).long()) // -4, n % 5, (n & 6) ^ ~n, fl.where(x > 0, x != 1, ~(x <= -1) | x.isnan())",
        "x.var(1), x.prod(2), x.amin(), x.argmax(1), *x.max(2), x.sum(0), x.double().logsumexp((1, 2))",
        "x @ x.mT, x.flatten(1) @ x.flatten(1).T, x.transpose(0, 2).reshape(-1, 3)",
        "x.gather(2, x.argmin(2, True)), x[:, [2, 0]], x[-1], x[..., 1::2], x.tril()",
        "x.scatter(1, x.argmax(1, True), 5.0), x.scatter_add(2, (x > 0).long(), x)",
        "(y := x * 1).__setitem__((slice(None), slice(0, 3, 2)), x[:, :1]) or y, x.zero_()",
        "fl.cat([x, x.new_zeros(len(x) + 1, 3, 4)]) / len(x), x[fl.arange(len(x)), x[:, 0, :3].argmax(1)]",
        "F.embedding(x.argmax(1), fl.arange(6.0).reshape(3, 2)), F.layer_norm(x, [4]) + F.gelu(x)",
    ],
)
def test_tensor_ops(formula, tmp_path):
    assert exported_ops(eval(f"lambda x: ({formula})", {"fl": fl, "F": F}), (3, 4), tmp_path / "net.onnx")


def test_several_inputs_named_outputs_and_a_fixed_batch(tmp_path):
    def net(x, scale):
        return {"rows": fl.stack([row.sum() * scale for row in x]), "scale": scale + 1}

    fl.export_onnx(net, (fl.zeros(2, 3), fl.tensor(1.0)), tmp_path / "net.onnx", dynamic_batch=False)
    feed = {"input_0": np.ones((2, 3), np.float32), "input_1": np.array(2, np.float32)}
    assert [y.tolist() for y in session(tmp_path / "net.onnx").run(["rows", "scale"], feed)] == [[6, 6], 3]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x if x.sum() > 0 else -x", "reads a value"),
        ("x[x > 0]", "reads a value"),
        ("x.cumprod(0)", "running product along the batch"),
        ("gru(fl.nn.utils.rnn.pack_sequence([x[:2], x[:1]]))[1]", "PackedSequence"),
        ("x + fl.randn_like(x)", "random numbers"),
        ("x + fl.tensor(np.random.rand(3))", "changes from call to call"),
        ("fl.stack(list(x))", "dynamic_batch=False"),
        ("x.reshape(6)", "another batch size"),
        ("x / len(x) ** 2", "not linear"),
        ("x.bfloat16().float()", "bfloat16"),
        ("[x, 3]", "must return"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_the_old_file(formula, message, tmp_path):
    (path := tmp_path / "net.onnx").write_text("old")
    with pytest.raises(ExportError, match=message):
        fl.export_onnx(
            eval(f"lambda x: {formula}", {"fl": fl, "np": np, "gru": nn.GRU(3, 2)}), fl.ones(2, 3), path
        )
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("layer", "ops"),
    [
        ("LSTM(3, 4, 2, batch_first=True, bidirectional=True)", {"LSTM": 4}),
        ("GRU(3, 4, 2, batch_first=True, bidirectional=True)", {"GRU": 4}),
        ("GRU(3, 4, bias=False)", {"GRU": 1}),  # Its first axis is time.
        ("RNN(3, 4, batch_first=True)", {"RNN": 1}),
        ("RNN(3, 4, nonlinearity='relu', bidirectional=True)", {"RNN": 2}),
        ("LSTM(3, 4, batch_first=True, proj_size=2)", {"LSTM": 0}),
    ],
)
def test_a_recurrent_layer_is_one_op_for_each_pass(layer, ops, tmp_path):
    net = eval(f"nn.{layer}")

    def flat(x):
        y, state = net(x)
        return (y, *state) if isinstance(state, tuple) else (y, state)

    found = exported_ops(flat, (5, 3), tmp_path / "net.onnx")
    assert {op: found[op] for op in ops} == ops
    assert not found["Gemm"] or "proj_size" in layer


def test_a_state_goes_in_and_out_along_its_own_batch_axis(tmp_path):
    lstm, path = nn.LSTM(3, 4, 2, batch_first=True), tmp_path / "net.onnx"
    example = fl.zeros(2, 5, 3), fl.zeros(2, 2, 4), fl.zeros(2, 2, 4)
    fl.export_onnx(lambda x, h, c: lstm(x, (h, c)), example, path, batch_axis=(0, 1, 1))
    inputs = fl.randn(7, 5, 3), fl.randn(2, 7, 4), fl.randn(2, 7, 4)
    results = session(path).run(None, {f"input_{i}": x.numpy() for i, x in enumerate(inputs)})
    y, state = lstm(inputs[0], inputs[1:])
    for ours, theirs in zip((y, *state), results, strict=True):
        assert_close(ours.detach(), theirs, 1e-5)
    with pytest.raises(ValueError, match="batch_axis for each of 3"):
        fl.export_onnx(lstm, example, path, batch_axis=(0, 1))
    with pytest.raises(ValueError, match="have no batch_axis"):
        fl.export_onnx(lstm, example[0], path, batch_axis=3)


def test_cells_and_a_decoder_whose_input_is_constant(tmp_path):
    cell, gru, start = nn.LSTMCell(3, 3), nn.GRU(2, 3), fl.randn(4, 2)
    ops = exported_ops(lambda x: (*cell(x, cell(x)), gru(start, x[:1])[0]), (3,), tmp_path / "net.onnx")
    assert (ops["LSTM"], ops["GRU"]) == (2, 1)


@pytest.mark.parametrize(
    "formula",
    [
        "(*x.round().sort(1), *x.round().sort(0, descending=True), *x.topk(2), x.median(2).values)",
        "(x.cumsum(0), x.cumsum(2), x.cumprod(1), *x.round().cummax(2), *x.cummin(1), (x > 0).cumsum(1))",
        "(fl.searchsorted(x.round().sort().values, x.round(), right=True), fl.bucketize(x, fl.arange(3.0)))",
    ],
)
def test_sorting_and_running_totals(formula, tmp_path):
    exported_ops(eval(f"lambda x: {formula}"), (5, 8), tmp_path / "net.onnx")


def test_a_net_that_keeps_state_is_refused_and_stays_usable(tmp_path):
    class Summing(nn.Module):
        def forward(self, x):
            self.total += x.sum()
            return x

    net = Summing()
    net.register_buffer("total", fl.ones(()))
    with pytest.raises(ExportError, match="'total'"):
        fl.export_onnx(net, fl.zeros(2, 3), tmp_path / "net.onnx")
    net(fl.ones(2))
    assert net.total.item() == 3
