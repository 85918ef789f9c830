"""A failed step takes back its own updates, and nothing else is lost."""

import numpy as np
import pytest

import fuselet as fl
from fuselet import nn


def stored(values, device):
    return fl.tensor(np.asarray(values, np.float32), device=device)


def doomed(device):
    """A value whose index turns out to be out of range only when the plan runs."""
    return stored([1, 2], device)[fl.tensor([4], device=device) + 1].sum()


def fail_with(*values):
    with pytest.raises(IndexError, match="index 5"):
        fl.synchronize()


def test_unrelated_results_and_writes_survive(device):
    pixels, weight = stored([255, 510], device), stored([[1, 2], [3, 4]], device)
    scaled = pixels / 5
    pixels /= 255
    weight.copy_(stored([[5, 6], [7, 8]], device).t())
    fail_with(doomed(device))
    assert (scaled.tolist(), pixels.tolist(), weight.tolist()) == ([51, 102], [1, 2], [[5, 7], [6, 8]])


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_write_between_steps_outlives_the_next_step(by_hand, device):
    weight = nn.Parameter(stored([-3, 3], device))
    optimizer = fl.optim.SGD([weight], lr=1)
    weight.data.clamp_(-1, 1)
    (weight.sum() * doomed(device)).backward()
    with pytest.raises(IndexError, match="index 5"):
        weight.data.sub_(weight.grad) if by_hand else optimizer.step()
        fl.synchronize()
    assert weight.tolist() == [-1, 1]


def test_fresh_batch_norm_statistics_go_back(device):
    norm = nn.BatchNorm1d(2).to(device)
    fail_with(norm(fl.randn(4, 2, device=device)), doomed(device))
    assert norm.running_mean.tolist() == [0, 0]
    assert norm.num_batches_tracked.item() == 0


def test_a_copy_of_an_update_that_was_taken_back_raises(device):
    total = stored([1], device)
    total += doomed(device)
    copies = [total.clone(), fl.cat([total])]
    fail_with()
    assert total.tolist() == [1]
    for copy in copies:
        with pytest.raises(IndexError, match="has no value"):
            copy.tolist()


def test_a_later_failure_leaves_the_tape_alone(device):
    weight, factor = stored([1, 1], device).requires_grad_(), stored([1, 2], device)
    factor *= 10
    total = (factor * weight).sum()
    del factor
    assert total.item() == 30
    fail_with(doomed(device))
    total.backward()
    assert weight.grad.tolist() == [10, 20]


def test_an_expanded_tensor_costs_nothing_until_it_is_copied(device):
    huge = stored([1, 2], device).expand(10**12, 2)
    assert huge[5].tolist() == [1, 2]
    assert huge[7:9, 1].tolist() == [2, 2]
    with pytest.raises(MemoryError):
        huge.contiguous()
