"""In evaluation mode, batch norm becomes part of the convolution before it."""

import numpy as np
import pytest
import torch

import fuselet as fl
from support.compare import assert_close, to_fuselet
from support.twins import twins

LAYERS = {
    "bias": lambda nn: [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)],
    "no bias": lambda nn: [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4)],
    "not affine": lambda nn: [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, affine=False)],
    "groups": lambda nn: [nn.Conv2d(3, 6, 3, groups=3), nn.BatchNorm2d(6)],
    "one channel": lambda nn: [nn.Conv2d(3, 1, 3), nn.BatchNorm2d(1)],
    "transposed": lambda nn: [nn.ConvTranspose2d(3, 4, 2, 2), nn.BatchNorm2d(4)],
    "signal": lambda nn: [nn.Flatten(2), nn.Conv1d(3, 4, 5), nn.BatchNorm1d(4)],
}


def trained_twins(layers, device):
    def build(library):
        net = library.nn.Sequential(*layers(library.nn), library.nn.ReLU()).eval()
        for tensor in net[-2].state_dict().values():
            if tensor.ndim:
                tensor.uniform_(0.2, 1.5)
        return net

    ours, theirs = twins(build, device)
    images = torch.randn(2, 3, 8, 8)
    return ours, theirs.requires_grad_(False), to_fuselet(images, device), images


def run(net, images):
    fl.evaluate()
    with fl.no_grad():
        output = net(images)
    fl.evaluate()
    return output, fl.describe_last_plan(images.device)


@pytest.mark.parametrize("name", LAYERS)
def test_the_convolution_takes_over_norm_and_relu(name, device):
    ours, theirs, x, images = trained_twins(LAYERS[name], device)
    output, plan = run(ours, x)
    assert "+bias +relu" in plan.splitlines()[-1]
    np.testing.assert_allclose(output.numpy(), theirs(images), atol=1e-5)


def test_changed_weights_and_statistics_act_at_once(device):
    ours, theirs, x, images = trained_twins(LAYERS["bias"], device)
    for key in ("0.bias", "1.running_mean", "1.weight", "0.weight"):
        for net in ours, theirs:
            net.state_dict()[key].mul_(-2)
        output, _ = run(ours, x)
        np.testing.assert_allclose(output.numpy(), theirs(images), atol=1e-5)


def test_a_convolution_that_is_read_elsewhere_keeps_its_own_values(device):
    ours, theirs, x, images = trained_twins(LAYERS["bias"], device)
    with fl.no_grad():
        maps = ours[0](x)
        assert_close(ours[1](maps), theirs[:2](images))
    assert_close(maps, theirs[0](images))


def test_gradients_flow_through_a_net_in_evaluation_mode(device):
    ours, theirs, x, images = trained_twins(LAYERS["bias"], device)
    for net, input in (ours, x), (theirs.requires_grad_(), images):
        net(input.requires_grad_()).square().sum().backward()
    for tensor, expected in zip([x, *ours.parameters()], [images, *theirs.parameters()], strict=True):
        assert_close(tensor.grad, expected.grad)


@pytest.mark.parametrize(
    "layers",
    [
        lambda nn: [nn.Conv2d(3, 4, 8), nn.BatchNorm2d(4)],
        lambda nn: [nn.ConvTranspose2d(3, 6, 2, groups=3), nn.BatchNorm2d(6)],
    ],
    ids=["filter larger than the output", "transposed groups"],
)
def test_only_an_epilogue_that_scales_takes_some_norms(layers, device):
    ours, theirs, x, images = trained_twins(layers, device)
    output, plan = run(ours, x)
    assert ("+relu" in plan) == (x.device.type == "cpu")
    np.testing.assert_allclose(output.numpy(), theirs(images), atol=1e-5)


@pytest.mark.parametrize("groups", [1, 12])
@pytest.mark.parametrize("activation", ["relu", "relu6"])
def test_a_residual_block_ends_in_its_convolution(activation, groups, device):
    def layers(nn):
        return [nn.Conv2d(3, 12, 1), nn.Conv2d(12, 12, 3, padding=1, groups=groups), nn.BatchNorm2d(12)]

    def block(library, net):
        def forward(x):
            x = net[0](30 * x)
            return getattr(library.nn.functional, activation)(x + net[1:3](x))

        return forward

    ours, theirs, x, images = trained_twins(layers, device)
    output, plan = run(block(fl, ours), x)
    if x.device.type == "cpu":
        assert "+scale +bias +addend +relu" + " +ceiling" * (activation == "relu6") in plan
    np.testing.assert_allclose(output.numpy(), block(torch, theirs)(images), atol=1e-4)
