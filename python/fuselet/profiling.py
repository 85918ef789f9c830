"""Times each kernel of the plans that run inside a `with` block."""

from __future__ import annotations

import atexit
import sys
from typing import NamedTuple, Self

from fuselet import _core

__all__ = ["KernelTime", "PlanTime", "profile"]


class KernelTime(NamedTuple):
    description: str  # Its kind and sizes, and every op that is fused into it.
    microseconds: float  # The median of its last 128 runs.
    chain: int | None  # Kernels with one number here run together, on a few images at a time.


class PlanTime(NamedTuple):
    device: _core.device
    runs: int
    kernels: list[KernelTime]  # In the order in which they run.

    @property
    def microseconds(self) -> float:
        return sum(kernel.microseconds for kernel in self.kernels)


class profile:
    """Fills `plans`, in the order of their first runs, with the work of all threads. Print it for a table.

    Work that is pending at the start is left out, and what is pending at the end is counted.
    """

    def __init__(self) -> None:
        self.plans: list[PlanTime] = []

    def __enter__(self) -> Self:
        _core.synchronize()
        _core.start_profile()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        try:
            if error is None:
                _core.synchronize()
        finally:
            self.plans = [
                PlanTime(device, runs, [KernelTime(*kernel) for kernel in kernels])
                for device, runs, kernels in _core.stop_profile()
            ]

    def table(self, least_share: float = 0.01) -> str:
        """Lists each plan that took at least `least_share` of the time."""
        total = sum(plan.microseconds * plan.runs for plan in self.plans)
        shown = [plan for plan in self.plans if plan.microseconds * plan.runs >= least_share * total]
        parts = [_plan_table(plan) for plan in shown] if self.plans else ["no plan ran"]
        if hidden := len(self.plans) - len(shown):
            parts.append(f"{hidden} plans took under {100 * least_share:g}% of the time each")
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.table()


def profile_until_exit() -> None:
    """What `FUSELET_PROFILE=1` does."""
    whole = profile().__enter__()

    @atexit.register
    def report() -> None:
        whole.__exit__(SystemExit)
        print(whole, file=sys.stderr)


def _plan_table(plan: PlanTime) -> str:
    total, previous = plan.microseconds, None
    lines = [
        f"{len(plan.kernels)} kernels on {plan.device} ran {plan.runs} times, in {total:.1f} us each time"
    ]
    for description, time, chain in plan.kernels:
        mark, previous = " " if chain is None else "|" if chain == previous else "+", chain
        lines.append(f"{time:10.1f} us {100 * time / (total or 1):5.1f}%  {mark} {description}")
    return "\n".join(lines)
