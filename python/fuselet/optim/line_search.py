"""A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6).

Its constants and safeguards are those of PyTorch's L-BFGS, so both try the same steps on a smooth function.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from fuselet._core import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    """The objective at `step` times the direction. `slope` is its derivative along the direction."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def strong_wolfe(
    attempt: Callable[[float], Trial], start: Trial, step: float, resolution: float, retries: int
) -> Trial:
    """Tries `step` and at most `retries` more. Returns `start` itself if no step lowers the loss.

    `start` has step 0 and a negative slope. Steps closer than `resolution` are not told apart.
    """

    def overshoots(trial: Trial) -> bool:
        sufficient = trial.loss <= start.loss + _DECREASE * trial.step * start.slope
        return not (sufficient and math.isfinite(trial.loss) and math.isfinite(trial.slope))

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Lengthen the step until an acceptable one lies between the last two.
    previous, latest, used = start, attempt(step), 0
    while not (overshoots(latest) or (used > 1 and latest.loss >= previous.loss)):
        if is_flat(latest) or used == retries:
            return latest
        if latest.slope >= 0:
            break
        least = latest.step + 0.01 * (latest.step - previous.step)
        previous, latest = latest, attempt(_cubic_minimum(previous, latest, least, 10 * latest.step))
        used += 1

    # Shrink that bracket. `best` is the end with the lower loss.
    best, other = (
        (previous, latest) if overshoots(latest) or previous.loss <= latest.loss else (latest, previous)
    )
    crowded = False
    for _ in range(used, retries):
        low, high = sorted((best.step, other.step))
        if high - low <= resolution:
            break
        step, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        # A step may come close to an end once. The next time, it is moved inwards.
        near_end = min(step - low, high - step) < margin
        if near_end and (crowded or step in (low, high)):
            step, near_end = min(max(step, low + margin), high - margin), False
        crowded = near_end
        trial = attempt(step)
        if overshoots(trial) or trial.loss >= best.loss:
            other = trial
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Of the cubic through both trials, within bounds. Where there is none, as on a plateau, their middle."""
    left, right = (a, b) if a.step <= b.step else (b, a)
    if not (math.isfinite(left.loss + left.slope) and math.isfinite(right.loss + right.slope)):
        return low + (0.9 if math.isfinite(right.loss + right.slope) else 0.1) * (
            high - low
        )  # Back off fast.
    if (width := right.step - left.step) > 0:
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        if 0 <= (discriminant := bend * bend - left.slope * right.slope) < math.inf:
            root = math.sqrt(discriminant)
            if denominator := right.slope - left.slope + 2 * root:
                return min(max(right.step - width * (right.slope + root - bend) / denominator, low), high)
    return (low + high) / 2
