"""When evaluation happens changes nothing but rounding, and what is pending stays bounded."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import _core, nn
from support.compare import assert_close, to_numpy

MEGABYTE = 2**20


class Training:
    def __init__(self, device):
        fl.manual_seed(0)
        layers = [nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()]
        self.net = nn.Sequential(*layers, nn.Dropout(0.2), nn.Linear(16, 3)).to(device)
        self.optimizer = fl.optim.Adam(self.net.parameters(), lr=0.01)
        self.images = fl.randn(6, 2, 4, 4).to(device)
        self.labels = fl.tensor([0, 1, 2, 0, 1, 2], device=device)

    def step(self, labels=None, pause=lambda: None):
        self.optimizer.zero_grad()
        x = self.images
        for layer in self.net:
            x = layer(x)
            pause()
        loss = F.cross_entropy(x, self.labels if labels is None else labels)
        pause()
        loss.backward()
        pause()
        self.optimizer.step()
        return loss

    def state(self):
        moments = [self.optimizer.state[p]["exp_avg"] for p in self.net.parameters()]
        return [value.tolist() for value in (*self.net.state_dict().values(), *moments)]


def memory(device):
    counts = _core.statistics(device)
    return counts["bytes_in_use"] + counts["bytes_cached"] + counts["arena_bytes"]


def test_reading_at_every_moment_changes_only_rounding(device):
    results = []
    for pause in (lambda: None, fl.synchronize):
        training = Training(device)
        results.append([training.step(pause=pause) for _ in range(3)] + [*training.net.parameters()])
    for lazy, eager in zip(*results, strict=True):
        assert_close(lazy, eager, 1e-4)


def test_old_results_keep_their_values(device):
    training = Training(device)
    weight = training.net[0].weight
    kept, expected = [], []
    for _ in range(4):
        before = weight.detach().clone()
        loss = training.step()
        kept += [before, loss, weight.grad, weight.detach().cpu().numpy()]
        expected += [value.tolist() for value in kept[-4:]]
    assert [value.tolist() for value in kept] == expected
    assert expected[0] != expected[4] == expected[3]


def test_a_pending_result_is_not_changed_by_a_later_write(device):
    x = fl.tensor([1.0, 2.0], device=device)
    doubled, copy = x * 2, x.clone()
    x.add_(10)
    x[0] = 0
    assert [x.tolist(), doubled.tolist(), copy.tolist()] == [[0, 12], [2, 4], [1, 2]]


def test_scalars_and_offsets_take_effect_without_a_new_plan(device):
    array = np.arange(40, dtype=np.float32)
    x = fl.tensor(array, device=device)

    def check(a, b, start):
        expected = (array[start : start + 8] * a + b) * a - array[start]
        assert ((x[start : start + 8] * a + b) * a - x[start]).tolist() == expected.tolist()

    check(2.0, 2.0, 1)
    plans = _core.statistics(device)["plans_built"]
    for arguments in ((1.0, 0.0, 0), (0.0, 1.0, 3), (-1.5, 2.0, 32), (2.0, 3.0, 16)):
        check(*arguments)
    assert _core.statistics(device)["plans_built"] == plans


def test_a_changed_rate_or_mode_takes_effect_at_once(device):
    training = Training(device)
    for _ in range(3):
        training.step()
    plans = _core.statistics(device)["plans_built"]
    weight, norm = training.net[0].weight, training.net[1]
    before = weight.tolist()
    training.optimizer.param_groups[0]["lr"] = 0.0
    training.step()
    assert weight.tolist() == before
    assert _core.statistics(device)["plans_built"] <= plans + 1  # Reading a weight reorders it.
    statistics = norm.running_mean.tolist()
    training.net.eval()
    assert training.step().item() == training.step().item()
    assert norm.running_mean.tolist() == statistics


def test_inputs_that_alias_in_one_run_and_not_in_the_next(device):
    def run(a, b):
        total = a + b
        a.mul_(2)
        return (total + b).tolist()

    x, y = fl.tensor([1.0], device=device), fl.tensor([10.0], device=device)
    assert [run(x, x), run(x, y), run(y, y), run(x, y)] == [[4], [22], [40], [44]]


@pytest.mark.large
def test_memory_is_bounded_when_nothing_is_read(device):
    total = fl.zeros(MEGABYTE // 4, device=device)
    batch = np.ones(MEGABYTE // 4, np.float32)
    start = peak = memory(device)
    for _ in range(1500):
        total = total + fl.from_numpy(batch).to(device)
        peak = max(peak, memory(device))
    assert peak - start < 700 * MEGABYTE
    assert total.min().item() == 1500


@pytest.mark.large
def test_the_graph_is_bounded_when_nothing_is_read(device):
    x = fl.zeros(3, device=device)
    for _ in range(200_000):
        x += 1
    assert _core.statistics(device)["pending_nodes"] < 100_000
    assert x.tolist() == [200_000] * 3


def test_summing_losses_keeps_no_activations_and_builds_no_plans(device):
    training = Training(device)
    total, losses, counts = 0, [], []
    for _ in range(30):
        loss = training.step()
        total = total + loss
        losses.append(to_numpy(loss))
        del loss
        counts.append(_core.statistics(device))
    for key in ("bytes_in_use", "plans_built", "pending_nodes"):
        assert counts[-1][key] <= counts[5][key], key
    assert total.item() == pytest.approx(sum(losses))


def test_the_plan_cache_is_bounded_when_shapes_keep_changing():
    start = memory("cpu")
    for size in range(1, 3000):
        assert (fl.ones(size, 100) * 2).sum(1)[-1].item() == 200
    assert _core.statistics()["plans_cached"] < 1500
    assert memory("cpu") - start < 100 * MEGABYTE


@pytest.mark.parametrize("good_steps", [1, 3])
def test_a_failed_step_changes_nothing(good_steps, device):
    training, unbroken = Training(device), Training(device)
    for run in (training, unbroken):
        fl.manual_seed(1)
        for _ in range(good_steps):
            run.step()
    with pytest.raises(IndexError, match=r"cross_entropy.*\b[345]\b"):
        training.step(training.labels + 3).item()
    assert training.state() == unbroken.state()
    for run in (training, unbroken):
        fl.manual_seed(2)
        run.step()
    assert training.state() == unbroken.state()


def test_a_failed_first_step_keeps_the_first_weights(device):
    expected = [value.tolist() for value in Training(device).net.state_dict().values()]
    training = Training(device)
    with pytest.raises(IndexError, match="cross_entropy"):
        training.step(training.labels - 3).item()
    assert [value.tolist() for value in training.net.state_dict().values()] == expected


def test_results_of_a_failed_plan_raise_each_time_they_are_read(device):
    x = fl.tensor([1.0, 2.0], device=device)
    bad = x[x.long() + 5]
    with pytest.raises(IndexError):
        bad.tolist()
    for result in (lambda: bad, lambda: bad + 1):
        with pytest.raises((IndexError, RuntimeError)):
            result().tolist()
    assert (x + 1).tolist() == [2, 3]
