"""Work that must not move the default random stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fuselet._core import default_generator


@contextmanager
def keeping_stream() -> Iterator[None]:
    """After the block, the default generator is where it was before."""
    state = default_generator.get_state()
    try:
        yield
    finally:
        default_generator.set_state(state)
