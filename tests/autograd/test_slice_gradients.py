"""Gradients that pass through slices, which are looked up past writes or left where they lie."""

from itertools import pairwise

import numpy as np
import pytest

import fuselet as fl
from fuselet import _core

PENDING_LIMIT = 2**15


def filled_table(rows, order):
    x, table = fl.ones(rows, 2, requires_grad=True), fl.zeros(rows, 2)
    for previous, row in pairwise(order):
        table[row] = x[row] + table[previous]
    return x, table


@pytest.mark.parametrize("order", [range(50), range(49, -1, -1), [17 * i % 50 for i in range(50)]])
def test_a_table_that_is_filled_row_by_row(order):
    x, table = filled_table(50, order)
    table.sum().backward()
    assert x.grad[list(order), 0].tolist() == [0, *range(49, 0, -1)]


def test_an_evaluation_may_fall_anywhere_in_the_backward_pass():
    for room in range(6, 20):
        x, table = filled_table(4, range(4))
        total = table.sum()
        total.item()
        # Views that are held count as pending, and are never run.
        padding = [x.detach().t() for _ in range(PENDING_LIMIT - room)]
        total.backward()
        assert x.grad[:, 0].tolist() == [0, 3, 2, 1]
        del padding


def test_a_read_past_a_write_of_a_placeholder():
    table = fl.arange(8.0).view(4, 2) + 1
    table[0] = 0
    table[1] = _core.placeholder(table, [2])
    fl.evaluate()
    assert table[3].tolist() == [7, 8]


def gradients_of_pieces(device, size=20_001):
    pieces = [fl.zeros(size, device=device, requires_grad=True) for _ in range(3)]
    cotangent = fl.arange(3.0 * size, device=device).view(3, size).clone()
    fl.evaluate()
    fl.stack(pieces).backward(cotangent)
    fl.evaluate()
    return cotangent, [piece.grad for piece in pieces]


def test_the_pieces_of_a_stored_gradient_take_no_memory():
    before = fl.statistics()
    cotangent, gradients = gradients_of_pieces("cpu")
    after = fl.statistics()
    grown = after["bytes_in_use"] - before["bytes_in_use"] - after["arena_bytes"] + before["arena_bytes"]
    assert grown < 2.2 * 4 * cotangent.numel()
    del cotangent
    assert [gradient[1].item() for gradient in gradients] == [1, 20_002, 40_003]


def test_the_clone_of_a_slice_lets_go_of_the_rest():
    whole = fl.ones(1 << 20)
    fl.evaluate()
    before = fl.statistics()["bytes_in_use"]
    half = whole[: 1 << 19].clone()
    del whole
    fl.evaluate()
    assert fl.statistics()["bytes_in_use"] < before - 3 * half.numel()


@pytest.mark.parametrize(
    ("rows", "beside"),
    [
        (1, lambda whole: whole),
        (32, lambda whole: whole),
        (1, lambda whole: whole[1:].clone()),
        (4, lambda whole: [whole[i : i + 4].clone() for i in range(1, 30)]),
    ],
)
def test_a_clone_lets_go_of_what_was_evaluated_beside_it(rows, beside):
    def in_tensors():
        fl.evaluate()
        return fl.statistics()["bytes_in_use"] - fl.statistics()["arena_bytes"]

    before = in_tensors()
    whole = fl.randn(64, 1 << 14)
    kept, others = whole[:rows].clone(), beside(whole)
    fl.evaluate()
    del whole, others
    assert in_tensors() - before < 1.5 * 4 * kept.numel()


def test_writes_to_a_gradient_and_to_its_source_stay_apart(device):
    cotangent, gradients = gradients_of_pieces(device)
    expected = cotangent.numpy(force=True).copy()
    gradients[1].mul_(2)
    np.testing.assert_array_equal(cotangent.numpy(force=True), expected)
    cotangent.add_(1)
    fl.evaluate()
    np.testing.assert_array_equal(fl.stack(gradients).numpy(force=True), expected * [[1], [2], [1]])


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 2), (2, 6)],
        [(4, 6), (0, 1), (1, 4)],
        [(0, 2), (3, 6)],
        [(0, 3), (2, 5)],
        [(1, 3), (3, 6)],
        [(0, 3), (3, 5)],
        [(0, 3), (3, 6), (0, 3), (3, 6)],
    ],
)
def test_slices_that_cover_a_tensor_or_nearly_do(spans, device):
    x, expected = fl.ones(6, 6, requires_grad=True, device=device), np.zeros((6, 6))
    for weight, (start, stop) in enumerate(spans, 1):
        expected[:, start:stop] += weight
    sum(weight * x[:, start:stop].sum() for weight, (start, stop) in enumerate(spans, 1)).backward()
    assert x.grad.tolist() == expected.tolist()


def test_slices_along_two_axes_do_not_cover_a_tensor(device):
    x = fl.ones(2, 2, requires_grad=True, device=device)
    (x[:1].sum() + 2 * x[:, 1:].sum()).backward()
    assert x.grad.tolist() == [[1, 3], [0, 2]]


def test_the_gradient_of_a_split_needs_no_zeros():
    x = fl.randn(4, 6, requires_grad=True)
    fl.synchronize()
    with fl.profile() as taken:
        values, gates = x.chunk(2, 1)
        (values * gates).sum().backward()
        fl.synchronize()
    assert not any("(24,)" in kernel.description for plan in taken.plans for kernel in plan.kernels)
    assert x.grad.tolist() == x.detach().roll(3, 1).tolist()
