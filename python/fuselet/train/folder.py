"""Writes the folder of a run."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fuselet.serialization import atomic, save
from fuselet.train.history import History

RUN_VERSION = 1
RUN, LAST, BEST, MODEL = "run.json", "last.safetensors", "best.safetensors", "model.safetensors"

_OUTPUTS = (
    *(LAST, RUN, BEST, MODEL, "history.csv"),
    *("epoch-[0-9]*.safetensors", "pictures/*-[0-9]*.png", "tensorboard/events.out.tfevents.*"),
)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], notes: Mapping[str, Any] | None) -> None:
        self.path = Path(path).expanduser()
        self._notes = dict(notes or {})
        self._stale: list[Path] = []
        self._summary: str | None = None
        self._best_written: object = None

    @contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[Path | None]:
        """Keeps other runs out, and gives the checkpoint to resume from, if there is one."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, and a run needs a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError(f"another run is writing to {self.path}") from None
            for draft in self.path.glob(".fuselet-*.tmp"):  # Left by a kill during a save.
                draft.unlink()
            if resume and (self.path / LAST).exists():
                yield self.path / LAST
                return
            self._stale = [file for pattern in _OUTPUTS for file in self.path.glob(pattern)]
            if self._stale and not overwrite:
                choices = (
                    "overwrite it" if resume or not (self.path / LAST).exists() else "resume or overwrite it"
                )
                found = self._stale[0].relative_to(self.path)
                raise FileExistsError(
                    f"{self.path} holds an earlier run ({found}): {choices}, or choose another folder"
                )
            yield None

    def describe(self, description: dict[str, Any]) -> None:
        summary = {"version": RUN_VERSION, "description": description, "notes": self._notes}
        self._summary = json.dumps(summary, indent=1) + "\n"

    def write_checkpoint(self, checkpoint: dict[str, Any], kept_epoch: int | None = None) -> None:
        """It holds all that the other files do, and comes before them. So a kill loses nothing."""
        # An overwritten run goes only now, when the new one has shown that it works.
        while self._stale:
            if (file := self._stale.pop()) != self.path / LAST:
                file.unlink(missing_ok=True)
        save(checkpoint, self.path / LAST)
        if kept_epoch is not None:
            save(checkpoint, self.path / f"epoch-{kept_epoch:04}.safetensors")

    def write_results(
        self, weights: Mapping[str, Any], best: dict[str, Any] | None, history: History
    ) -> None:
        save(weights, self.path / MODEL)
        if self._summary is not None:
            atomic.write(self.path / RUN, self._summary.encode())
            self._summary = None
        if best is not self._best_written and best is not None:
            save(best, self.path / BEST)
            self._best_written = best
        atomic.write(self.path / "history.csv", history.to_csv().encode())

    def picture_file(self, name: str, epoch: int) -> Path:
        (self.path / "pictures").mkdir(exist_ok=True)
        return self.path / "pictures" / f"{name}-{epoch:04}.png"
