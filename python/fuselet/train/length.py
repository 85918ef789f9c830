"""How long a run is."""

from __future__ import annotations

from typing import NamedTuple

from fuselet._counts import require_counts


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
