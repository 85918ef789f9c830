import copy
import pickle

import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.compare import assert_close, to_fuselet
from support.twins import assert_same_state, twins

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")

NORMALISED = {
    "utils.spectral_norm(Conv2d(4, 3, (3, 2)))": (2, 4, 5, 5),
    "utils.spectral_norm(Linear(5, 3), n_power_iterations=3)": (2, 5),
    "utils.spectral_norm(ConvTranspose2d(4, 3, 2))": (2, 4, 3, 3),
    "utils.weight_norm(Conv1d(4, 3, 2))": (2, 4, 5),
    "utils.weight_norm(Linear(5, 3), dim=None)": (2, 5),
}


@pytest.mark.large
@pytest.mark.parametrize("source", NORMALISED)
def test_a_normalised_weight_trains_as_in_pytorch(source, device):
    layers = twins(lambda library: eval(source, vars(library.nn)), device)
    x = torch.randn(NORMALISED[source])
    inputs, outputs = (to_fuselet(x, device), x), []
    for library, layer, x in zip((fl, torch), layers, inputs, strict=True):
        optimizer = library.optim.SGD(layer.parameters(), 0.1)
        for training in (True, True, False):
            optimizer.zero_grad()
            (layer.train(training)(x).square().mean() - layer(x.sin()).mean()).backward()  # As in a GAN.
            optimizer.step()
        outputs.append(layer(x))
    assert_same_state(*layers, 1e-4)
    for twin in (copy.deepcopy(layers[0]), pickle.loads(pickle.dumps(layers[0]))):
        remove = nn.utils.remove_spectral_norm if "spectral" in source else nn.utils.remove_weight_norm
        assert_close(twin(inputs[0]), outputs[1], 1e-4)
        assert list(remove(twin).state_dict()) == ["bias", "weight"]
        assert_close(twin(inputs[0]), outputs[1], 1e-4)


def test_a_failed_step_leaves_the_singular_vectors_and_running_statistics():
    net = nn.Sequential(
        nn.InstanceNorm1d(2, track_running_stats=True), nn.utils.spectral_norm(nn.Linear(3, 3))
    )
    before = copy.deepcopy(net)
    fl.evaluate()
    with pytest.raises(IndexError):
        F.cross_entropy(net(fl.randn(1, 2, 3))[0], fl.ones(2).long() * 7).item()
    assert_same_state(net, before, tolerance=0)


@pytest.mark.large
@pytest.mark.parametrize(
    "call",
    [
        "clip_grad_norm_(params, 0.1)",
        "clip_grad_norm_(params, 100.0, 1)",
        "clip_grad_norm_(params, 0.05, 'inf')",
        "clip_grad_norm_(next(params), 0.05, 3.0, True)",
        "clip_grad_value_(params, 0.05)",
    ],
)
def test_accumulated_and_clipped_gradients_match_pytorchs(call, device):
    nets, x, norms = twins(lambda library: library.nn.Linear(3, 2), device), torch.randn(4, 3), []
    for library, net, batch in zip((fl, torch), nets, (to_fuselet(x, device), x), strict=True):
        optimizer = library.optim.SGD(net.parameters(), 1.0)
        for part in batch.chunk(2):
            net(part).square().mean().backward()
        norms.append(eval(call, vars(library.nn.utils), {"params": net.parameters()}))
        optimizer.step()
    assert_same_state(*nets)
    assert_close(nets[0].weight.grad, nets[1].weight.grad)
    if "norm" in call:
        assert_close(*norms)


def test_clipping_reads_nothing_unless_asked_to():
    weight = nn.Parameter(fl.ones(3))
    (weight * fl.inf).sum().backward()
    before = fl.statistics()["plans_run"]
    nn.utils.clip_grad_norm_(weight, 1.0)
    assert fl.statistics()["plans_run"] == before
    with pytest.raises(RuntimeError, match="nan"):
        nn.utils.clip_grad_norm_(weight, 1.0, error_if_nonfinite=True)


def test_parameters_go_to_a_vector_and_back():
    net, vector = nn.Conv2d(2, 3, 2), fl.arange(27.0)
    nn.utils.vector_to_parameters(vector, net.parameters())
    assert net.bias.tolist() == [24, 25, 26]
    assert fl.equal(nn.utils.parameters_to_vector(net.parameters()), vector)
    with pytest.raises(ValueError, match="27 elements"):
        nn.utils.vector_to_parameters(vector[1:], net.parameters())


def test_normalising_twice_or_removing_nothing_raises():
    with pytest.raises(ValueError, match="already"):
        nn.utils.weight_norm(nn.utils.spectral_norm(nn.Linear(2, 2)))
    with pytest.raises(ValueError, match="no WeightNorm"):
        nn.utils.remove_weight_norm(nn.utils.spectral_norm(nn.Linear(2, 2)))
