"""Averages what the steps return, without reading it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fuselet import _core, distributed
from fuselet._core import Tensor

Totals = dict[str, tuple[float, int]]  # Each scalar's sum, and the number of samples in it.


class Tally:
    """Sums stay on the device, in float64. Each addition runs with the plan of the step after it."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._samples: dict[str, int] = {}

    def add(self, scalars: Mapping[str, Tensor | float], samples: int) -> None:
        sums = self._sums
        for name, value in scalars.items():
            if not isinstance(value, Tensor):
                sums[name] = sums.get(name, 0.0) + float(value) * samples
            elif isinstance(sums.get(name), Tensor):
                sums[name].add_(value.detach(), alpha=samples)
            elif value.ndim:
                raise ValueError(f"a step must return scalars, but '{name}' has shape {value.shape}")
            else:
                start = _core.full((), sums.get(name, 0.0), dtype=_core.float64, device=value.device)
                sums[name] = start.add_(value.detach(), alpha=samples)
            self._samples[name] = self._samples.get(name, 0) + samples

    def read(self) -> Totals:
        """Over all ranks."""
        totals: Totals = {}
        for state in distributed.gather(self.state_dict()):
            for name, (total, samples) in state.items():
                before = totals.get(name, (0.0, 0))
                totals[name] = before[0] + total, before[1] + samples
        return totals

    def state_dict(self) -> Totals:
        return {name: (float(total), self._samples[name]) for name, total in self._sums.items()}

    def load_state_dict(self, state: Totals) -> None:
        self._sums = {name: total for name, (total, _) in state.items()}
        self._samples = {name: samples for name, (_, samples) in state.items()}


def means(totals: Totals, since: Totals | None = None) -> dict[str, float]:
    earlier = dict.fromkeys(totals, (0.0, 0)) | (since or {})
    return {
        name: (total - earlier[name][0]) / (samples - earlier[name][1])
        for name, (total, samples) in totals.items()
        if samples > earlier[name][1]
    }
