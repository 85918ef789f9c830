"""Builds one thing in both libraries, with the same weights."""

import torch

import fuselet as fl
from support.compare import assert_close, to_fuselet


def twins(build, device="cpu"):
    """`build(library)` makes a module. Returns Fuselet's and PyTorch's."""
    torch.manual_seed(0)
    ours, theirs = build(fl).to(device), build(torch)
    ours.load_state_dict({key: to_fuselet(value, device) for key, value in theirs.state_dict().items()})
    return ours, theirs


def assert_same_state(ours, theirs, tolerance=1e-5):
    state, expected = ours.state_dict(), theirs.state_dict()
    assert list(state) == list(expected)
    for key, value in state.items():
        assert_close(value, expected[key], tolerance, key)


def in_both(program):
    """Runs `program(library)`, which returns plain values, and requires the same from each."""
    assert program(fl) == program(torch)
