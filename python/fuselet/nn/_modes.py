"""Another mode for the length of a `with` block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fuselet.nn.module import Module


@contextmanager
def keeping_modes(*nets: Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, so one that was frozen in a training net stays frozen."""
    modes = [(module, module.training) for net in nets for module in net.modules()]
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def evaluating(*nets: Module) -> Iterator[None]:
    with keeping_modes(*nets):
        for net in nets:
            net.eval()
        yield
