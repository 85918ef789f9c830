"""What the planner promises beyond right values: fusion, updates in place, and work that stays linear."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn

LARGE = (600, 512)  # Past the size at which a write to a slice is evaluated at once.


def steps(device):
    return fl.describe_last_plan(device).splitlines()[1:]


def stored(array, device):
    return fl.tensor(np.asarray(array, np.float32), device=device)


def test_a_chain_and_its_reductions_are_one_step(device):
    data = np.linspace(-1, 1, 35).reshape(5, 7)
    y = (stored(data, device) * 2 + 1).relu()
    total, largest = y.sum(0), y.amax(0)
    fl.evaluate()
    assert len(steps(device)) == 1
    expected = np.maximum(data * 2 + 1, 0)
    np.testing.assert_allclose(total.numpy(), expected.sum(0), rtol=1e-6)
    np.testing.assert_allclose(largest.numpy(), expected.max(0), rtol=1e-6)


def test_padding_copies_its_input_once(device):
    data = np.arange(120).reshape(2, 3, 4, 5)
    padded = F.pad(stored(data, device), (1, 2, 3, -1), value=7)
    np.testing.assert_array_equal(
        padded.numpy(), np.pad(data[:, :, :3], [(0, 0), (0, 0), (3, 0), (1, 2)], constant_values=7)
    )
    assert sum("map (1,)" not in step for step in steps(device)) == 1


def test_a_sum_waits_to_share_a_later_sweep(device):
    data = np.arange(35).reshape(5, 7)
    x, y = stored(data, device), stored(data % 3, device)
    total, product = y.sum(0), (y * (x - x.amax(1, True))).sum(0)
    fl.evaluate()
    assert len(steps(device)) == 2
    assert total.tolist() == (data % 3).sum(0).tolist()
    assert product.tolist() == (data % 3 * (data - data.max(1, keepdims=True))).sum(0).tolist()


@pytest.mark.parametrize("p", [2.5, 3])
def test_the_differences_of_all_pairs_stay_out_of_memory(p):
    a, b = (fl.randn(200, 64, requires_grad=True) for _ in range(2))
    fl.evaluate()
    fl.cdist(a, b, p).sum().backward()
    fl.evaluate()
    assert not [step for step in steps("cpu") if "(200, 200, 64)" in step and "store" in step]


def test_bias_and_relu_ride_on_the_product(device):
    x, weight, bias = (stored(np.ones(shape), device) for shape in [(3, 4), (5, 4), (5,)])
    y = F.linear(x, weight, bias).relu()
    fl.evaluate()
    (step,) = steps(device)
    assert "+bias +relu" in step
    assert y.tolist() == [[5.0] * 5] * 3


def test_an_optimizer_updates_every_parameter_in_place_in_one_step(device):
    net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)).to(device)
    optimizer = fl.optim.Adam(net.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        net(stored(np.ones((3, 4)), device)).sum().backward()
        optimizer.step()
    (commit,) = (step for step in steps(device) if "commit" in step)
    assert "and 3 more" in commit
    assert "out" not in commit.split("=>")[1]


def test_filters_are_converted_to_channels_last_once(device):
    x, weight = stored(np.ones((1, 1, 1, 1)), device), stored(np.arange(36).reshape(2, 2, 3, 3), device)
    image = x.expand(1, 2, 3, 3).clone()
    fl.evaluate()
    for _ in range(2):
        y = F.conv2d(image, weight)
        fl.evaluate()
    assert not any(step.split(": ")[1].startswith("map (2, 9, 2)") for step in steps(device))
    assert y.flatten().tolist() == [sum(range(18)), sum(range(18, 36))]
    assert weight.flatten().tolist() == list(range(36))


@pytest.mark.parametrize("dtype", [fl.float32, fl.bfloat16, fl.int32])
def test_a_write_to_a_row_of_a_large_tensor_touches_only_that_row(device, dtype):
    table = fl.zeros(2 * LARGE[0], LARGE[1], dtype=dtype, device=device)
    fl.evaluate()
    for row in (3, 5):
        table[row] = row
    assert all(f"map ({LARGE[1]},)" in step for step in steps(device))
    table[5] += 1
    table[7] = table[3]
    assert table[2:9, 0].tolist() == [0, 3, 0, 6, 0, 3, 0]


def test_a_write_to_a_large_tensor_leaves_older_values_alone(device):
    table = stored(np.zeros(LARGE), device)
    weight = fl.ones((), device=device, requires_grad=True)
    snapshot, loss = table.clone(), (table * weight).sum()
    table[1] = 1
    del snapshot
    snapshot = table.clone()
    table[2:] = table[1:-1]
    loss.backward()
    assert weight.grad.item() == 0
    assert snapshot[:4, 0].tolist() == [0, 1, 0, 0]
    assert table[:4, 0].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_failed_write_leaves_a_large_tensor_as_it_was(device, indexed):
    table = stored(np.ones(LARGE), device)
    index = fl.tensor([0], device=device) + LARGE[0]

    def write():
        table[index if indexed else slice(1)] = 2 * table[index]
        fl.synchronize()

    with pytest.raises(IndexError, match="index 600"):
        write()
    assert table.sum().item() == table.numel()


def full_sweeps(device, size):
    return sum(f"map ({size},)" in step for step in steps(device))


def test_the_gradients_of_many_slices_sweep_the_tensor_once(device):
    x = stored(np.ones((11, 7)), device).requires_grad_()
    sum((row * i).sum() for i, row in enumerate(x.unbind())).backward()
    fl.evaluate()
    assert full_sweeps(device, 77) == 1
    assert x.grad[:, 0].tolist() == list(range(11))


def test_a_recurrence_through_a_tensor_does_not_copy_it_at_each_step(device):
    states = fl.ones(11, 7, device=device)
    for t in range(1, 11):
        states[t] = states[t - 1] * 2
    fl.evaluate()
    assert full_sweeps(device, 77) == 1
    assert states[:, 0].tolist() == [2.0**t for t in range(11)]


def test_an_indexed_write_to_a_large_tensor_happens_in_place(device):
    table = stored(np.zeros(LARGE), device)
    table[fl.tensor([4, 1], device=device)] = stored([[1], [2]], device)
    assert full_sweeps(device, table.numel()) == 0
    assert table[:5, 0].tolist() == [0, 2, 0, 0, 1]


def test_a_reshape_that_needs_a_copy_makes_it_once(device):
    data = np.arange(24).reshape(2, 3, 4)
    rows = stored(data, device).permute(0, 2, 1).reshape(2, 12)
    for i in range(2):
        total = (rows[i] * 2).sum().item()
        assert total == 2 * data[i].sum()
    assert len(steps(device)) == 1


def test_a_training_step_records_few_nodes_for_each_layer(device):
    net = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU()).to(device)
    x = stored(np.ones((2, 2, 4, 4)), device)
    fl.evaluate()
    net(x).sum().backward()
    assert fl.statistics(device)["pending_nodes"] <= 24


@pytest.mark.cuda
def test_a_gpu_converts_all_weights_in_one_step_and_all_gradients_in_another():
    weights = [stored(np.full((4, 4), 0.5), "cuda").requires_grad_() for _ in range(4)]
    x = stored(np.ones((2, 4)), "cuda")
    with fl.autocast("cuda", dtype=fl.bfloat16):
        for weight in weights:
            x = F.linear(x, weight)
    x.sum().backward()
    fl.evaluate()
    assert sum(" more cast ->" in step for step in steps("cuda")) == 2
    assert [weight.grad[0, 0].item() for weight in weights] == [16.0] * 4


def test_writes_through_a_flattened_view_happen_in_place():
    table = stored(np.zeros(LARGE), "cpu")
    table.view(-1)[LARGE[1] + 1] = 1
    assert full_sweeps("cpu", table.numel()) == 0
    table[fl.tensor([0, 1]), fl.tensor([1, 0])] = 2
    assert full_sweeps("cpu", table.numel()) == 0
    assert table[:2, :2].tolist() == [[0, 2], [2, 1]]


def test_views_that_are_kept_pin_no_old_copies(device):
    table, rows = stored(np.zeros(LARGE), device), []
    before = fl.statistics(device)["bytes_in_use"]
    for i in range(8):
        table[i] = i
        rows.append(table[i])
    assert fl.statistics(device)["bytes_in_use"] - before < table.numel()
    assert [row[0].item() for row in rows] == list(range(8))


@pytest.mark.parametrize(
    "formula", [lambda p: p / p.norm(), lambda p: p + fl.randn_like(p), lambda p: p[:1] + p]
)
def test_an_update_formula_must_be_elementwise(formula):
    with pytest.raises(RuntimeError, match="only use elementwise ops"):
        parameter = fl.ones(2, 3, requires_grad=True)
        parameter.grad = fl.ones(2, 3)
        fl._core.update_each(lambda p, grad: (formula(p),), [[parameter]])


def test_a_first_step_leaves_no_spare_copies_of_the_filters():
    net = nn.Conv2d(256, 256, 3)
    optimizer = fl.optim.SGD(net.parameters(), lr=0.1)
    fl.empty_cache()
    net(fl.ones(1, 256, 3, 3)).sum().backward()
    optimizer.step()
    counts = fl.statistics()
    assert counts["arena_bytes"] + counts["bytes_cached"] < 2 * net.weight.numel()


@pytest.mark.large
def test_an_activation_is_made_again_for_the_backward_pass():
    x, first, second = fl.randn(1, 1, 64, 64), fl.randn(64, 1, 1, 1), fl.randn(128, 64, 3, 3)
    grads, makings = [], []
    for held in (False, True):
        leaves = [weight.clone().requires_grad_() for weight in (first, second)]
        hidden = F.conv2d(x, leaves[0]).erf()
        large = F.interpolate(F.conv2d(hidden, leaves[1], padding=1), scale_factor=4, mode="bilinear")
        grads.append(fl.autograd.grad(large.square().sum(), leaves))
        del large
        if not held:
            del hidden
        fl.evaluate()
        makings.append(sum(" erf " in step for step in steps("cpu")))
    assert makings == [2, 1]
    assert all(map(fl.equal, *grads))
