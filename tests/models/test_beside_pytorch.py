"""PyTorch runs the same source, which checks the engine on every kind of block."""

import numpy as np
import pytest
import torch

import fuselet as fl
from support.compare import to_fuselet, to_numpy
from support.twins import twins
from zoo import models_in_pytorch

NETS = {
    "lenet5_1998": (lambda m: m.lenet5_1998(), (1, 32, 32)),
    "autoencoder": (lambda m: m.ConvAutoencoder((2, 13, 10), widths=(8, 16)), (2, 13, 10)),
    "response norm": (
        lambda m: m.from_pattern("CONV(24, 5, 2) -> RELU -> LRN -> POOL(3, 2) -> FC", (3, 21, 21), 4),
        (3, 21, 21),
    ),
    "inception": (lambda m: m.Inception(12, 8, (6, 16), (4, 8), 5), (12, 9, 11)),
    "resnet20": (lambda m: m.resnet20(), (3, 15, 15)),
    "squeezed bottlenecks": (lambda m: m.ResNet(m.Bottleneck, (1, 2), width=8, squeeze=True), (3, 40, 40)),
    "segnet": (lambda m: m.BayesianSegNet(widths=(8, 16), depths=(1, 2), dropout=0), (3, 13, 18)),
}


@pytest.mark.large
@pytest.mark.parametrize("name", NETS)
def test_gradients_in_training_and_outputs_in_evaluation(name, device):
    build, shape = NETS[name]
    ours, theirs = twins(lambda library: build(fl.models if library is fl else models_in_pytorch()), device)
    # In float32, a ReLU input within rounding of zero may fall on the other side.
    ours, theirs, images = ours.double(), theirs.double(), torch.randn(4, *shape).double()

    def results(library, net, x):
        net(x).sin().sum().backward()
        gradient = library.cat([parameter.grad.flatten() for parameter in net.parameters()])
        with library.no_grad():
            return to_numpy(gradient), to_numpy(net.eval()(x))

    pairs = zip(results(fl, ours, to_fuselet(images, device)), results(torch, theirs, images), strict=True)
    for actual, expected in pairs:
        assert np.linalg.norm(actual - expected) < 1e-9 * np.linalg.norm(expected)
