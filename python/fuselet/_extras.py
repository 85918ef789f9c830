"""Libraries that only some features need, and that an extra of the package brings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Goes around the imports, and says what to install if one fails."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f'{feature} needs pip install "fuselet[{extra}]" ({error})') from error
