"""Recurrent layers and cells against PyTorch's: outputs, states, and first and second derivatives."""

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import nn
from support.cases import flattened
from support.compare import assert_close, to_fuselet
from support.twins import assert_same_state, twins


def plain(lib, layer, x):
    return layer(x)


def last_output(lib, layer, x):
    return layer(x)[0][:, -1]


def last_state(lib, layer, x):
    return layer(x)[1]


def continued(lib, layer, x):
    """The second call starts from a state, which takes a gradient."""
    return layer(x.flip(0), layer(x)[1])


def packed(lib, layer, x):
    rnn = lib.nn.utils.rnn
    lengths = [(3 * i) % len(x) + 1 for i in range(x.shape[1])]
    y, state = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), layer(x)[1])
    return rnn.pad_packed_sequence(y)[0], state


def stepped(lib, cell, x):
    states = [None]
    for row in x:
        states.append(cell(row, states[-1]))
    return states[1:]


def compare(source, shape, use, device, dtype="float32", order=1):
    ours, theirs = twins(lambda lib: eval(f"nn.{source}", {"nn": lib.nn}).to(getattr(lib, dtype)), device)
    assert repr(ours) == repr(theirs)
    assert_same_state(ours, theirs)
    given = torch.randn(shape, dtype=getattr(torch, dtype))
    results = []
    for lib, layer, x in ((fl, ours, to_fuselet(given, device)), (torch, theirs, given)):
        leaves = [x.requires_grad_(), *layer.parameters()]
        found = [outputs := flattened(use(lib, layer, x))]
        for remaining in reversed(range(order)):
            loss = sum((y * (i + 1)).sin().sum() for i, y in enumerate(outputs))
            found.append(outputs := lib.autograd.grad(loss, leaves, create_graph=remaining > 0))
        results.append(flattened(found))
    for i, (actual, expected) in enumerate(zip(*results, strict=True)):
        assert_close(actual, expected, 1e-4 if dtype == "float32" else 1e-10, f"result {i}")


@pytest.mark.parametrize(
    ("source", "shape", "use"),
    [
        ("LSTM(3, 19, bidirectional=True)", (4, 5, 3), packed),
        ("GRU(3, 35, bias=False)", (3, 2, 3), continued),
        ("RNN(3, 6, nonlinearity='relu')", (4, 3), plain),
        (
            "GRU(3, 5, bidirectional=True)",
            (2, 9, 3),
            packed,
        ),  # Too short for the GPU to keep the weight on chip.
        ("LSTMCell(3, 7)", (2, 3, 3), stepped),
        ("LSTM(2, 128, batch_first=True)", (2, 3, 2), last_output),  # It overflows the GPU's registers.
    ],
)
def test_each_kernel(source, shape, use, backend):
    compare(source, shape, use, backend)


@pytest.mark.large
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("source", "shape", "use"),
    [
        ("LSTM(28, 128, batch_first=True)", (64, 28, 28), plain),
        ("LSTM(5, 300)", (4, 2, 5), continued),
        ("LSTM(5, 24, 2, bidirectional=True)", (7, 101, 5), packed),
        ("LSTM(5, 9, 2, proj_size=4, bidirectional=True)", (4, 3, 5), packed),
        ("LSTM(5, 9, bias=False)", (6, 5), continued),
        ("GRU(5, 260, bidirectional=True)", (5, 11, 5), packed),
        ("GRU(5, 150, 3)", (5, 4, 5), last_state),
        ("RNN(5, 200, 2, bidirectional=True)", (6, 3, 5), continued),
        ("RNN(5, 8)", (6, 0, 5), plain),
        ("GRUCell(5, 33, bias=False)", (3, 5), stepped),
        ("RNNCell(5, 8, nonlinearity='relu')", (3, 4, 5), stepped),
    ],
)
def test_sizes_and_options(source, shape, use, threads, device):
    fl.set_num_threads(threads)
    compare(source, shape, use, device)


@pytest.mark.large
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("source", ["RNN(3, 4)", "LSTM(3, 70, bidirectional=True)", "GRU(3, 4, 2)"])
def test_double_precision_and_second_derivatives(source, order, device):
    compare(source, (4, 3, 3), packed, device, "float64", order)


def test_dropout_falls_between_layers_in_training_only():
    net, x = nn.GRU(3, 4, 2, dropout=1.0), fl.randn(5, 2, 3)
    top = nn.GRU(4, 4)
    top.load_state_dict(
        {key[:-1] + "0": value for key, value in net.state_dict().items() if key.endswith("1")}
    )
    without_input = top(fl.zeros(5, 2, 4))[0]
    assert fl.allclose(net(x)[0], without_input)
    assert not fl.allclose(net.eval()(x)[0], without_input)


def test_the_plan_does_not_grow_with_the_length():
    net, counts = nn.LSTM(3, 8), []
    for length in (4, 400):
        net.zero_grad()
        fl.synchronize()
        net(fl.randn(length, 2, 3))[0].sum().backward()
        fl.synchronize()
        counts.append(fl.describe_last_plan().split()[0])
    assert counts[0] == counts[1]


def test_reading_the_output_before_the_backward_pass_changes_nothing():
    net, x, grads = nn.LSTM(3, 8), fl.randn(4, 2, 3), []
    for reads in (False, True):
        loss = net(x)[1][1].sum()
        if reads:
            loss.item()
        grads.append(fl.autograd.grad(loss, net.weight_hh_l0)[0])
    assert fl.equal(*grads)


def test_a_failed_step_leaves_the_layers_results_readable():
    net, x = nn.LSTM(3, 8), fl.randn(4, 2, 3)
    expected = net(x)[1][1].tolist()
    y, (_, c) = net(x)
    lost = x[fl.tensor([9]) + 1]
    with pytest.raises(IndexError):
        lost.tolist()
    y.tolist()
    assert c.tolist() == expected


def test_padding_and_packing_agree_with_pytorch():
    arrays = [np.arange(2.0 * length).reshape(length, 2) + length for length in (2, 4, 1, 4)]

    def program(lib):
        rnn, items = lib.nn.utils.rnn, [lib.tensor(array) for array in arrays]
        pack = rnn.pack_sequence(items, enforce_sorted=False)
        ordered = rnn.pack_padded_sequence(rnn.pad_sequence(items)[:, 1:3], lib.tensor([3, 1]))
        results = [
            rnn.pad_sequence(items, True, -1.0, "left"),
            pack.batch_sizes,
            rnn.unpack_sequence(pack.float()),
            rnn.pad_packed_sequence(pack, True, 9.0, total_length=6),
            ordered[:2],
            rnn.pad_packed_sequence(ordered),
        ]
        return [tensor.tolist() for tensor in flattened(results)]

    assert program(fl) == program(torch)


@pytest.mark.parametrize(
    ("call", "error", "mention"),
    [
        ("nn.LSTM(3, 4)(new(5, 2, 7))", RuntimeError, "size 3"),
        ("nn.LSTM(3, 4)(new(0, 2, 3))", RuntimeError, "at least one"),
        ("nn.LSTM(3, 4)(new(5, 2, 3).double())", RuntimeError, "float64"),
        ("nn.LSTM(3, 4)(new(5, 2, 3), new(2, 2, 4))", TypeError, "pair"),
        ("nn.GRU(3, 4)(new(5, 2, 3), new(2, 2, 4))", RuntimeError, "1 layers"),
        ("nn.GRU(3, 4)(new(5, 2, 3), new(1, 1, 4))", RuntimeError, r"\(2, 4\)"),
        ("nn.GRU(3, 4)(new(3))", ValueError, "3-d"),
        ("nn.GRU(3, 4)(rnn.PackedSequence(new(4, 3), fl.tensor([1, 3])))", RuntimeError, "batch_sizes"),
        ("nn.GRU(3, 4)(rnn.PackedSequence(new(4, 3), fl.tensor([3, 2])))", RuntimeError, "batch_sizes"),
        ("nn.GRU(3, 4, proj_size=2)", ValueError, "LSTM"),
        ("nn.RNN(3, 4, nonlinearity='elu')", ValueError, "elu"),
        ("nn.GRUCell(3, 4)(new(3), new(1, 4))", RuntimeError, "1-d"),
        ("rnn.pack_padded_sequence(new(3, 2), [1, 3])", RuntimeError, "enforce_sorted"),
        ("rnn.pack_padded_sequence(new(3, 2), [4, 1])", RuntimeError, "1 to 3"),
        ("rnn.pack_padded_sequence(new(3, 2), [3, 0])", RuntimeError, "1 to 3"),
    ],
)
def test_a_bad_call_names_its_cause(call, error, mention):
    with pytest.raises(error, match=mention):
        eval(call, {"fl": fl, "nn": nn, "rnn": nn.utils.rnn, "new": fl.zeros})


def test_dropout_that_cannot_act_is_reported():
    with pytest.warns(UserWarning, match="num_layers=1"):
        nn.LSTM(2, 3, dropout=0.5)


def test_a_packed_sequence_finds_the_way_back_from_its_order():
    x, rnn = fl.randn(4, 3, 2), nn.utils.rnn
    whole = rnn.pack_padded_sequence(x, [1, 4, 2], enforce_sorted=False)
    rebuilt = rnn.PackedSequence(whole.data, whole.batch_sizes, whole.sorted_indices)
    padded, lengths = rnn.pad_packed_sequence(rebuilt)
    assert (lengths.tolist(), padded[0].tolist()) == ([1, 4, 2], x[0].tolist())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("instruction_set", fl._core.instruction_sets())
def test_gates_are_accurate_from_tiny_sums_to_infinite_ones(dtype, instruction_set):
    fl._core.set_instruction_set(instruction_set)
    sizes = np.append(np.geomspace(1e-12, 60, 200), [1e3, 1e30, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes]).astype(dtype)[:, None]
    cell = nn.LSTMCell(1, 1, bias=False).to(getattr(fl, dtype))
    nn.init.ones_(cell.weight_ih)
    c = cell(fl.tensor(x))[1]
    with np.errstate(over="ignore"):
        expected = np.tanh(x, dtype=float) / (1 + np.exp(-x, dtype=float))
    np.testing.assert_allclose(c.detach().numpy(), expected, rtol=8 * np.finfo(dtype).eps, atol=1e-37)
