"""Steps that run depth-first over slices of the batch give what PyTorch gives."""

import pytest
import torch

import fuselet as fl
from fuselet import _core
from support.compare import assert_close, to_fuselet


def residual(library, x, weights, scale):
    functional = library.nn.functional
    x = functional.conv2d(x, weights[0], padding=1).relu()
    y = functional.conv2d(x, weights[1], padding=1)
    y = functional.batch_norm(y, None, None, scale, scale / 2, training=True).relu()
    y = functional.max_pool2d(functional.conv2d(y, weights[2], padding=1) + x, 2)
    return functional.conv2d(y, weights[1]).mean((2, 3))


def across_images(library, x, weights, scale):
    """Steps that mix images lie between steps that do not."""
    functional = library.nn.functional
    x = functional.avg_pool2d(functional.conv2d(x, weights[0], padding=1), 3, 1, 1)
    y = functional.conv2d((x - x.mean(0)) * x[:1], weights[1], padding=1).sigmoid()
    y = library.cat([y[1:], y[:1]]) * scale[:, None, None] + x
    return functional.conv2d(y.transpose(2, 3), weights[2], stride=2).sum(1)


def one_image_for_all(library, x, weights, scale):
    """Every slice reads one image of a batch whose memory a chain could otherwise reuse."""
    functional = library.nn.functional
    with library.no_grad():
        y = functional.conv2d(x, weights[0], padding=1)
        y = functional.conv2d((y - y.mean()) * y[1:2], weights[1], padding=1)
        y = y / y.std()
    return (
        functional.conv2d(functional.conv2d(x, weights[0]) * scale[:, None, None], weights[1] + weights[2])
        + y.mean() * y[..., 2:-2, 2:-2]
    )


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize(("threads", "batch"), [(1, 9), (2, 23), (3, 30), (16, 47)])
@pytest.mark.parametrize("net", [residual, across_images, one_image_for_all])
def test_results_and_gradients(net, threads, batch, instruction_set):
    _core.set_instruction_set(instruction_set)
    fl.set_num_threads(threads)
    torch.manual_seed(0)
    values = [torch.randn(batch, 3, 18, 18), torch.rand(16) + 0.5, torch.randn(16, 3, 3, 3) / 5]
    values += [torch.randn(16, 16, 3, 3) / 12 for _ in range(2)]

    def results(library, tensors):
        x, scale, *weights = (tensor.requires_grad_() for tensor in tensors)
        out = net(library, x, weights, scale)
        (out * out).sum().backward()
        return [out, *(tensor.grad for tensor in tensors)]

    actual = results(fl, [to_fuselet(value, "cpu") for value in values])
    fl.synchronize()
    assert "chain" in _core.describe_last_plan()
    for got, wanted in zip(actual, results(torch, [value.double() for value in values]), strict=True):
        assert_close(got, wanted, 2e-4)


ROW_WISE = {
    "softmax": ((3001, 7, 11), lambda functional, x, w: (x * w[:, None]).softmax(1)),
    "log_softmax": ((701, 300), lambda functional, x, w: (x + w).log_softmax(1)),
    "group_norm": ((2503, 83), lambda functional, x, w: functional.group_norm(x, 1, w, w / 2)),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ROW_WISE)
def test_maps_over_rows(name, threads):
    fl.set_num_threads(threads)
    torch.manual_seed(0)
    shape, formula = ROW_WISE[name]
    values = [torch.randn(shape), torch.rand(shape[1]) + 0.5, torch.randn(shape)]

    def results(library, x, w, cotangent):
        out = formula(library.nn.functional, x.requires_grad_(), w.requires_grad_())
        out.backward(cotangent)
        return [out, x.grad, w.grad]

    actual = results(fl, *(to_fuselet(value, "cpu") for value in values))
    fl.synchronize()
    assert "chain" in _core.describe_last_plan()
    for got, wanted in zip(actual, results(torch, *(value.double() for value in values)), strict=True):
        assert_close(got, wanted, 2e-5)


@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1)])
def test_a_relu_before_a_max_pool_is_undone_on_the_pooled_map(window):
    torch.manual_seed(0)
    values = [torch.randn(16, 2, 12, 12), torch.randn(6, 2, 5, 5), torch.randn(6) - 6]

    def gradients(library, tensors):
        functional = library.nn.functional
        maps = functional.conv2d(*(tensor.requires_grad_() for tensor in tensors), padding=2).relu()
        loss = (functional.max_pool2d(maps, *window) + 1).square().sum()
        del maps
        loss.backward()
        return [tensor.grad for tensor in tensors]

    actual = gradients(fl, [to_fuselet(value, "cpu") for value in values])
    fl.synchronize()
    plan = _core.describe_last_plan()
    assert plan.index("gate") < plan.index("max-grad")
    for got, wanted in zip(actual, gradients(torch, [value.double() for value in values]), strict=True):
        assert_close(got, wanted, 2e-4)
