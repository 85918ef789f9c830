"""A bad call raises at once, names its cause, and leaves the library usable."""

import re

import pytest

import fuselet as fl
from support.cases import execute

# The call, the exception, and what the message must mention. x is 2x3, and maps is 2x4x5x5.
BAD_CALLS = [
    ("x + new(4)", RuntimeError, "(2, 3)", "(4,)"),
    ("x.add_(new(5, 2, 3))", RuntimeError, "(2, 3)", "(5, 2, 3)"),
    ("whole.add_(0.5)", RuntimeError, "float32", "int64"),
    ("x + 'one'", TypeError, "str"),
    ("x.add(None)", TypeError, "None"),
    ("x & x", RuntimeError, "float32"),
    ("-(x > 0)", RuntimeError, "bool"),
    ("(x > 0) - (x > 0)", RuntimeError, "bool"),
    ("whole + 2**70", OverflowError, "64 bits"),
    ("whole.byte().clamp(0, 300)", RuntimeError, "300", "uint8"),
    ("whole.byte().fill_(300)", RuntimeError, "300", "uint8"),
    ("whole.fill_(nan)", RuntimeError, "nan", "int64"),
    ("whole.byte() // 256", RuntimeError, "256", "uint8"),
    ("lib.where(x > 0, whole.int(), 2**40)", RuntimeError, "int32"),
    ("x.div(2, rounding_mode='up')", RuntimeError, "up"),
    ("x.clamp()", RuntimeError, "min", "max"),
    ("lib.where(x, x, x)", RuntimeError, "bool", "float32"),
    ("x.masked_fill(x, 0)", RuntimeError, "bool", "float32"),
    ("x.sum(2)", IndexError, "2"),
    ("x.sum((0, 0))", RuntimeError, "0"),
    ("x.sum(colour=1)", TypeError, "colour"),
    ("whole.mean()", RuntimeError, "int64"),
    ("new(0, 3).amax(0)", (IndexError, RuntimeError), "max"),
    ("new(0).argmax()", (IndexError, RuntimeError), "argmax"),
    ("x.reshape(4, 2)", RuntimeError, "(4, 2)"),
    ("x.reshape(-1, -1)", RuntimeError, "-1"),
    ("x.reshape(-2, -3)", RuntimeError, "-2"),
    ("new(0, 3).reshape(0, -1)", RuntimeError, "-1"),
    ("x.reshape([1] * 70 + [6])", RuntimeError, "16"),
    ("x.unflatten(1, (2, 2))", RuntimeError, "(2, 2)"),
    ("x.permute(0, 0)", RuntimeError, "0"),
    ("x.permute(0)", RuntimeError, "permute"),
    ("x.transpose(0, 5)", IndexError, "5"),
    ("x.unsqueeze(4)", IndexError, "4"),
    ("maps.t()", RuntimeError, "2"),
    ("x.expand(2, 4)", RuntimeError, "(2, 3)", "(2, 4)"),
    ("x.expand(3)", RuntimeError, "(2, 3)"),
    ("x[0].expand(2, 3).add_(x)", RuntimeError),
    ("x.narrow(1, 2, 2)", (IndexError, RuntimeError), "narrow"),
    ("x.split([1, 1], 1)", RuntimeError, "3"),
    ("x.split(0)", RuntimeError, "split"),
    ("x.chunk(0)", RuntimeError, "chunk"),
    ("x[:0].chunk(2**40)", MemoryError, "chunk", "2^24"),
    ("x[0].expand(2**33, 3).split(1)", MemoryError, "split", "2^24"),
    ("x.tensor_split(2**31)", RuntimeError, "2^24"),
    ("whole.addmm_(whole[:, :2], whole, alpha=0.5)", RuntimeError, "float32", "int64"),
    ("x.repeat(2)", RuntimeError, "repeat"),
    ("lib.cat([])", (RuntimeError, ValueError), "cat"),
    ("lib.cat([x, new(2, 4)])", RuntimeError, "(2, 3)", "(2, 4)"),
    ("lib.stack([x, new(3, 3)])", RuntimeError, "(2, 3)", "(3, 3)"),
    ("x.topk(4)", RuntimeError, "4", "3"),
    ("x.sort(2)", IndexError, "sort"),
    ("x.kthvalue(0)", RuntimeError, "kthvalue"),
    ("x[:0].median(0)", IndexError, "median"),
    ("x.quantile(1.5)", RuntimeError, "1.5"),
    ("x.multinomial(4)", RuntimeError, "4", "replacement"),
    ("(-whole[0]).bincount()", RuntimeError, "-1"),
    ("x.repeat_interleave(-whole[0], 1)", RuntimeError, "negative"),
    ("x.diagonal(0, 1, -1)", RuntimeError, "differ"),
    ("x.index_add(0, whole[0], x)", RuntimeError, "(3, 3)", "(2, 3)"),
    ("x.masked_select(whole)", RuntimeError, "bool"),
    ("lib.searchsorted(x, new(3, 3))", RuntimeError, "(2, 3)", "(3, 3)"),
    ("lib.einsum('ij,jk', x, x)", RuntimeError, "'j'", "(2, 3)"),
    ("lib.einsum('ii', x)", RuntimeError, "'i'"),
    ("lib.einsum('i', x)", RuntimeError, "(2, 3)"),
    ("lib.einsum('ij->k', x)", RuntimeError, "output"),
    ("lib.einsum('ij->ii', x)", RuntimeError, "output"),
    ("lib.einsum('i.j', x)", RuntimeError, "letters"),
    ("lib.einsum('ij,ij', x)", RuntimeError, "2 operands"),
    ("lib.tensordot(x, x, 1)", RuntimeError, "(2, 3)"),
    ("lib.cdist(x, x.T)", RuntimeError, "(3, 2)"),
    ("F.interpolate(maps)", ValueError, "size"),
    ("F.interpolate(maps, 3, mode='linear')", ValueError, "(2, 4, 5, 5)"),
    ("F.interpolate(maps, 3, align_corners=True)", ValueError, "align_corners"),
    ("F.interpolate(maps, scale_factor=0.1)", RuntimeError, "(0, 0)"),
    ("F.interpolate(maps, 2**40)", RuntimeError, "2^24"),
    ("F.max_unpool2d(maps, maps.long()[0], 2)", RuntimeError, "(4, 5, 5)"),
    ("F.max_unpool2d(maps, maps.long(), 2, output_size=(12, 10))", ValueError, "(12, 10)"),
    ("F.embedding(x, x)", RuntimeError, "integer"),
    ("F.embedding(whole, x, padding_idx=2)", RuntimeError, "padding_idx"),
    ("x[2]", IndexError, "2"),
    ("x[:, -4]", IndexError, "-4", "3"),
    ("x[0, 0, 0]", IndexError, "2"),
    ("x[::0]", ValueError, "step"),
    ("x[::-1]", ValueError, "step"),
    ("x[..., ...]", IndexError),
    ("x[0.5]", (IndexError, TypeError), "float"),
    ("x[x]", IndexError, "float32"),
    ("x[[0, 7]]", IndexError, "7", "2"),
    ("x[new(3) > 0]", IndexError, "(3,)"),
    ("x[[0, 1], [0, 1, 2]]", (IndexError, RuntimeError), "(2,)", "(3,)"),
    ("x[0] = new(2); x", RuntimeError, "(2,)", "(3,)"),
    ("x.gather(1, x)", (IndexError, RuntimeError), "float32"),
    ("x.gather(1, whole[0])", RuntimeError, "gather"),
    ("x.scatter_add(1, whole, new(1, 1))", RuntimeError, "(1, 1)"),
    ("x @ x", RuntimeError, "(2, 3)"),
    ("x @ new(3, 2).double()", RuntimeError, "float32", "float64"),
    ("x @ new()", RuntimeError, "matmul"),
    ("new(2, 3, 4) @ new(3, 4, 5)", RuntimeError, "2", "3"),
    ("lib.mm(maps, maps)", RuntimeError, "(2, 4, 5, 5)"),
    ("x.dot(x)", RuntimeError, "(2, 3)"),
    ("F.linear(x, new(5, 4))", RuntimeError, "(2, 3)", "4"),
    ("F.linear(x, new(5, 3), new(4))", RuntimeError, "4", "5"),
    ("F.conv2d(maps, new(6, 3, 3, 3))", RuntimeError, "conv", "4", "3"),
    ("F.conv2d(maps, new(6, 4, 7, 7))", RuntimeError, "conv", "5", "7"),
    ("F.conv2d(maps, new(6, 4, 3, 3), new(5))", RuntimeError, "bias", "5", "6"),
    ("F.conv2d(maps, new(6, 4, 3, 3), stride=0)", RuntimeError, "stride"),
    ("F.conv2d(maps, new(6, 4, 3, 3), stride=(1, 1, 1))", RuntimeError, "stride"),
    ("F.conv2d(maps, new(6, 4, 3, 3), padding=-1)", RuntimeError, "padding"),
    ("F.conv2d(maps, new(6, 4, 3, 3), padding='same', stride=2)", RuntimeError, "same"),
    ("F.conv2d(maps, new(6, 4, 3, 3), dilation=0)", RuntimeError, "dilation"),
    ("F.conv2d(maps, new(5, 2, 3, 3), groups=2)", RuntimeError, "groups"),
    ("F.conv2d(maps, new(6, 4, 3, 3), groups=0)", RuntimeError, "groups"),
    ("F.conv2d(maps, new(6, 4, 0, 3))", RuntimeError, "conv"),
    ("F.conv2d(x, new(6, 4, 3, 3))", RuntimeError, "(2, 3)"),
    ("F.conv2d(maps.double(), new(6, 4, 3, 3))", RuntimeError, "float64", "float32"),
    ("F.conv2d(maps.byte(), new(6, 4, 3, 3))", RuntimeError, "uint8"),
    ("F.conv_transpose2d(maps, new(3, 4, 3, 3))", RuntimeError, "4", "3"),
    ("F.conv_transpose2d(maps, new(4, 4, 3, 3), output_padding=1)", RuntimeError, "padding"),
    ("F.conv_transpose2d(maps, new(4, 4, 3, 3), padding=9)", RuntimeError, "conv"),
    ("F.max_pool2d(maps, 6)", RuntimeError, "pool", "6"),
    ("F.max_pool2d(maps, 0)", RuntimeError, "kernel"),
    ("F.max_pool2d(maps, 2, padding=2)", RuntimeError, "padding"),
    ("F.avg_pool2d(x, 2)", RuntimeError, "(2, 3)"),
    ("F.adaptive_avg_pool2d(maps, -1)", RuntimeError, "-1"),
    ("F.batch_norm(maps, new(3), new(3))", RuntimeError, "3", "4"),
    ("F.batch_norm(maps, None, None)", (RuntimeError, ValueError), "running"),
    ("F.batch_norm(x[:1], None, None, training=True)", ValueError, "(1, 3)"),
    ("F.batch_norm(maps[:1, :, :1, :1], None, None, training=True)", ValueError, "(1, 4, 1, 1)"),
    ("F.cross_entropy(x, whole[0])", (RuntimeError, ValueError), "(2, 3)", "(3,)"),
    ("F.cross_entropy(x, whole[:, :1])", (RuntimeError, ValueError), "(2, 3)", "(2, 1)"),
    ("F.cross_entropy(x, whole[:, 0], reduction='all')", ValueError, "all"),
    ("F.mse_loss(new(4, 1), new(4))", (RuntimeError, ValueError), "(4, 1)", "(4,)"),
    ("F.dropout(x, 1.5)", ValueError, "1.5"),
    ("F.pad(x, (1, 2, 3))", RuntimeError, "pad"),
    ("lib.zeros(2, -3)", RuntimeError, "-3"),
    ("lib.arange(0, 5, 0)", RuntimeError, "step"),
    ("lib.randint(5, 5, (2,))", RuntimeError, "5"),
    ("lib.rand(2, dtype=lib.int64)", RuntimeError, "int64"),
    ("lib.tensor([[1, 2], [3]])", ValueError),
    ("lib.tensor(['one'])", (TypeError, ValueError)),
    ("x.to('tpu')", (RuntimeError, ValueError), "tpu"),
    ("x.item()", RuntimeError, "(2, 3)"),
    ("bool(x)", RuntimeError, "(2, 3)"),
    ("len(new())", TypeError),
    ("whole.requires_grad_()", RuntimeError, "int64"),
    ("x.sum().backward()", RuntimeError, "grad"),
    ("(x.requires_grad_() * 2).backward()", RuntimeError, "(2, 3)"),
    ("(x.requires_grad_() * 2).backward(new(3))", RuntimeError, "(2, 3)", "(3,)"),
    ("x.requires_grad_().add_(1)", RuntimeError, "leaf"),
    ("x.requires_grad_()[0].zero_()", RuntimeError, "leaf"),
    ("x.requires_grad_().numpy()", RuntimeError),
    ("x.grad = new(3); x", RuntimeError, "(2, 3)", "(3,)"),
    ("lib.set_num_threads(0)", (RuntimeError, ValueError), "0"),
]

# These depend on values, so they may raise as late as when the result is read.
BAD_VALUES = [
    ("F.cross_entropy(x, lib.tensor([0, 3], device=device))", IndexError, "3"),
    ("F.cross_entropy(x, lib.tensor([-1, 0], device=device))", IndexError, "-1"),
    ("F.cross_entropy(x, whole[:, 0] + 70)", IndexError, "cross_entropy", "71", "3"),
    ("F.cross_entropy(x, whole[:, 0] * 7, x[0])", IndexError, "cross_entropy: label 7", "3 classes"),
    ("F.cross_entropy(x, -whole[:, 0], label_smoothing=0.1)", IndexError, "cross_entropy: label -1"),
    ("F.nll_loss(x, lib.tensor([0, 3], device=device))", IndexError, "nll_loss: label 3", "3 classes"),
    ("F.multi_margin_loss(x, whole[:, 0] * 7)", IndexError, "multi_margin_loss: label 7"),
    ("m = lib.metrics.Accuracy(); m.update(x, whole[:, 0] * 7); m.compute()", IndexError, "metric: label 7"),
    ("m = lib.metrics.F1(2); m.update(whole * 2, whole); m.compute()", IndexError, "label 2", "2 classes"),
    ("x[whole * 9]", IndexError, "9", "2"),
    ("x[:, whole * -9]", IndexError, "-9", "3"),
    ("x[whole[0] * 9] = 1; x", IndexError, "9", "2"),
    ("x.gather(1, whole * 9)", IndexError, "9", "3"),
    ("x.gather(1, -whole)", IndexError, "-1"),
    ("x.scatter_add(1, whole * 9, x)", IndexError, "9", "3"),
    ("x.index_select(1, whole[0] * 9)", IndexError, "9", "3"),
    ("F.embedding(whole * 9, x)", IndexError, "embedding", "9", "2"),
    ("F.one_hot(whole * 9, 3)", IndexError, "one_hot", "9", "3"),
    ("F.max_unpool2d(maps, maps.long() * 100, 2)", IndexError, "max_unpool", "100"),
    ("(x - 1).multinomial(1)", RuntimeError, "multinomial"),
    ("(x - 2 * x.triu(2)).multinomial(1)", RuntimeError, "negative"),
    ("x.triu(1).multinomial(2)", RuntimeError, "above zero"),
    ("whole // (whole - 1)", ZeroDivisionError),
    ("whole % 0", ZeroDivisionError),
]


def table(rows):
    return pytest.mark.parametrize("row", rows, ids=[row[0] for row in rows])


def run(source, device):
    def new(*shape):
        return fl.ones(shape, device=device)

    inputs = {"x": new(2, 3), "whole": new(2, 3).long(), "maps": new(2, 4, 5, 5), "new": new}
    return execute(fl, source, device, inputs)


def mentioning(words):
    return "(?s)" + "".join(f"(?=.*{re.escape(word)})" for word in words) or None


@table(BAD_CALLS)
def test_bad_call_raises_at_its_own_line(row):
    source, exception, *words = row
    with pytest.raises(exception, match=mentioning(words)):
        run(source, "cpu")
    assert fl.ones(3).sum().item() == 3


@table(BAD_VALUES)
def test_bad_value_raises_by_the_time_it_is_read(row, device):
    source, exception, *words = row
    with pytest.raises(exception, match=mentioning(words)):
        run(source, device)[0].tolist()
    assert fl.ones(3, device=device).sum().item() == 3
