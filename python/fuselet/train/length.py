"""How long a run is."""

from __future__ import annotations

from typing import Any, NamedTuple


class Length(NamedTuple):
    """The run ends at whichever limit comes first."""

    epochs: int | None = None
    updates: int | None = None
    seconds: float | None = None

    def check(self) -> None:
        require_counts(epochs=self.epochs, updates=self.updates)
        if self.seconds is not None and not 0 < self.seconds < float("inf"):
            raise ValueError(f"seconds must be a positive number, but got {self.seconds!r}")

    def most_updates(self, batches_per_epoch: int) -> float:
        return min((self.epochs or float("inf")) * batches_per_epoch, self.updates or float("inf"))


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if count is not None and not (hasattr(count, "__index__") and count > 0):
            raise ValueError(f"{name} must be a positive integer, but got {count!r}")
