"""The benchmark's nets, on small batches: they follow PyTorch, and they repeat bit for bit."""

import dataclasses
import functools

import numpy as np
import pytest
import torch

import fuselet as fl
from engine_fuselet import Fuselet
from engine_loop import Loop
from engines import Settings
from support.compare import to_numpy
from workloads import WORKLOADS

BATCH_SIZES = {"mlp": 16, "lenet": 8, "convnet": 12, "resnet20": 8, "resnet9": 4, "dcgan": 6, "wgan-gp": 6}
NETS = [pytest.param(n, marks=[pytest.mark.large] * (n not in ("mlp", "lenet"))) for n in BATCH_SIZES]
STEPS = 4


class Reference(Loop):
    library = torch

    def finish(self):
        pass


def trainer(engine, name, device="cpu", precision="float32"):
    workload = dataclasses.replace(WORKLOADS[name], batch_size=BATCH_SIZES[name])
    return engine(workload, Settings(device, precision))


@functools.cache
def pytorch_losses(name):
    return trainer(Reference, name).first_losses(STEPS)


def first_gradients(engine):
    engine.set_dropout(False)
    for optimizer in engine.optimizers:
        optimizer.param_groups[0]["lr"] = 0.0
    engine.step(*engine.batches[0])
    net = engine.nets[0]
    grads = {name: to_numpy(parameter.grad) for name, parameter in net.named_parameters()}
    return grads | {name: to_numpy(buffer) for name, buffer in net.named_buffers()}


@functools.cache
def pytorch_gradients(name):
    return first_gradients(trainer(Reference, name))


@pytest.mark.parametrize("name", NETS)
def test_losses_follow_pytorchs(name, device):
    losses, expected = trainer(Fuselet, name, device).first_losses(STEPS), pytorch_losses(name)
    np.testing.assert_allclose(losses[0], expected[0], rtol=1e-4)
    # Adam's first updates are nearly sign(gradient), which magnifies rounding.
    np.testing.assert_allclose(losses, expected, rtol=5e-3)


@pytest.mark.parametrize("name", NETS)
def test_gradients_and_statistics_match_pytorchs(name, device):
    actual, expected = first_gradients(trainer(Fuselet, name, device)), pytorch_gradients(name)
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        # Of a million ReLU inputs, a few lie within rounding of zero and fall on the other side.
        assert np.linalg.norm(actual[key] - values) <= 2e-2 * np.linalg.norm(values), key


@pytest.mark.cuda
@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_reduced_precision_stays_near(name, precision):
    fl._core.set_allow_tf32(True, True)
    losses = trainer(Fuselet, name, "cuda", precision).first_losses(2)
    np.testing.assert_allclose(losses, pytorch_losses(name)[:2], rtol=5e-2)


@pytest.mark.parametrize("name", NETS[:4])
def test_runs_repeat_bit_for_bit(name, device):
    def run():
        fl.manual_seed(1)
        engine = trainer(Fuselet, name, device)
        engine.seconds_per_step(STEPS)
        return [to_numpy(value).tobytes() for value in engine.nets[0].state_dict().values()]

    fl.set_num_threads(3)
    assert run() == run()
