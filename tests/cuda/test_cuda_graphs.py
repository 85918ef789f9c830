"""A plan replays as one CUDA graph, whatever changes between its launches."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import _core, nn

pytestmark = pytest.mark.cuda


def graph_counts():
    report = _core.cuda_report("cuda")
    return np.array([report["graphs_captured"], report["graphs_launched"]])


class Training:
    def __init__(self, device, width=4, size=6):
        fl.manual_seed(0)
        self.device, self.size = device, size
        self.net = nn.Sequential(
            *(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(width * size * size // 4, 3)),
        ).to(device)
        self.optimizer = fl.optim.SGD(self.net.parameters(), lr=0.01, momentum=0.5)
        self.images = [fl.randn(8, width, size, size).to(device) for _ in range(16)]
        self.labels = fl.randint(0, 3, (8,)).to(device)
        fl.synchronize()

    def step(self, index, labels=None):
        self.optimizer.param_groups[0]["lr"] = 0.1 / (self.size**3 + 20 * index)
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.net(self.images[index]), self.labels if labels is None else labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def state(self):
        return {name: value.tolist() for name, value in self.net.state_dict().items()}


@pytest.mark.parametrize("sizes", [(4, 6), pytest.param((256, 16), marks=pytest.mark.large)], ids=str)
def test_new_inputs_rates_and_masks_need_no_new_capture(sizes):
    on_cpu = Training("cpu", *sizes)
    expected = [on_cpu.step(index).item() for index in range(16)]
    training = Training("cuda", *sizes)
    losses = [training.step(index) for index in range(8)]
    before = graph_counts()
    losses += [training.step(index) for index in range(8, 16)]
    assert (graph_counts() - before).tolist() == [0, 8]
    np.testing.assert_allclose([loss.item() for loss in losses], expected, rtol=2e-4)


def test_a_graph_follows_the_arena_when_it_moves():
    def run(disturb):
        training, kept = Training("cuda"), []
        for index in range(6):
            training.step(index)
            if disturb:
                arena = _core.statistics("cuda")["arena_bytes"]
                fl.cuda.empty_cache()
                kept.append(fl.tensor(np.zeros(arena - 64, np.uint8), device="cuda"))
        assert not any(filler.any().item() for filler in kept)
        return training.state()

    assert run(disturb=True) == run(disturb=False)


@pytest.mark.gpu
@pytest.mark.large
def test_a_library_operand_may_move_and_settle():
    matrices = [fl.full((1024, 1024), float(value), device="cuda") for value in range(3)]
    fl.synchronize()
    kept = []
    for value in [1] * 4 + [0, 2, 1, 2] + [0] * 20 + [1, 2]:
        kept.append(matrices[value] @ matrices[value].clone().fill_(1))
        assert (kept[-1] == 1024 * value).all().item()


def test_a_bad_label_stops_its_step_and_those_queued_behind_it():
    training = Training("cuda")
    for index in range(3):
        training.step(index)
    before = training.state()
    bad = training.labels + 7 * (fl.arange(8, device="cuda") == 5)
    label = bad[5].item()
    with pytest.raises(IndexError, match=str(label)):
        training.step(3, bad)
        training.step(4)
        fl.synchronize()
    assert training.state() == before
    assert np.isfinite(training.step(5).item())
    assert training.state() != before


def test_the_host_may_run_far_ahead():
    """Both pinned rings wrap round several times before anything is read."""
    total = fl.zeros(3, device="cuda")
    for step in range(3000):
        total += (total * 0).sum() + step
        _core.evaluate()
    arrays = [np.full(700_001, value, np.float32) for value in range(12)]
    uploads = [fl.tensor(array, device="cuda") for array in arrays]
    assert total.tolist() == [3000 * 2999 / 2] * 3
    for upload, array in zip(uploads, arrays, strict=True):
        np.testing.assert_array_equal(upload.cpu().numpy(), array)
