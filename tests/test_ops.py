"""Runs the op table on every back end."""

import functools

import pytest

from op_table import CASES
from support.cases import FirstOrder, SecondOrder


def parameters(cases):
    return [pytest.param(c, id=c.name, marks=[pytest.mark.large] * c.large) for c in cases]


@functools.lru_cache(maxsize=1)
def reference(order, case):
    return order(case)


# As fixtures, the cases vary more slowly than the back ends, which can then share a reference.
@pytest.fixture(params=parameters(CASES))
def first_order(request):
    return reference(FirstOrder, request.param)


@pytest.fixture(params=parameters(case for case in CASES if case.twice))
def second_order(request):
    return reference(SecondOrder, request.param)


def test_values_and_gradients(first_order, backend):
    first_order.check(backend)


def test_second_derivatives(second_order, device):
    second_order.check(device)
