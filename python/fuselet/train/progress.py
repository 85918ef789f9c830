"""Shows a run on standard error: a line for each epoch, and in a terminal or notebook also a bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import Any

from fuselet.train.history import format_scores

_ALWAYS_SHOWN = 100  # After so many epochs, there is at most one line a second.


class Progress:
    def __init__(self, epochs: int | None, done: float) -> None:
        from tqdm.auto import tqdm

        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        self._bar = tqdm(
            total=1.0, initial=done, bar_format=layout, disable=None, leave=False, dynamic_ncols=True
        )
        self._of = f"/{epochs}" if epochs else ""
        self._start = self._last_line = time.perf_counter()
        self._done_at_start = done

    def show(self, epoch: int, done: float, samples: int, means: Mapping[str, float]) -> None:
        self._bar.n = done
        self._bar.set_description_str(f"epoch {epoch}{self._of}", refresh=False)
        self._bar.set_postfix_str(f"{self._pace(done, samples)}, {format_scores(means)}")

    def show_epoch(self, logs: Mapping[str, Any], done: float, samples: int) -> None:
        now = time.perf_counter()
        if done >= 1 or logs["epoch"] <= _ALWAYS_SHOWN or now - self._last_line >= 1:
            self._last_line = now
            self.say(f"epoch {logs['epoch']}{self._of}: {format_scores(logs)} [{self._pace(done, samples)}]")

    def say(self, text: str) -> None:
        self._bar.write(text, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()

    def _pace(self, done: float, samples: int) -> str:
        seconds, gained = time.perf_counter() - self._start, done - self._done_at_start
        left = self._bar.format_interval(seconds * (1 - done) / gained) if gained > 0 else "?"
        return f"{samples / seconds:,.0f} samples/s, {left} left"
