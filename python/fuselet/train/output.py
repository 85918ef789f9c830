"""All that a run writes or shows. Under MPI it is rank 0's alone, and on the other ranks does nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fuselet import data, distributed
from fuselet._core import Tensor
from fuselet.train.checkpoint import read_checkpoint
from fuselet.train.folder import LAST, RunFolder
from fuselet.train.progress import Progress
from fuselet.train.tensorboard import TensorBoard


class Saved(NamedTuple):
    path: str
    checkpoint: dict[str, Any]


class Output:
    def __init__(self, folder: RunFolder | None, progress: bool, tensorboard: bool) -> None:
        leads = distributed.rank() == 0
        self.checkpoint_file = folder and folder.path / LAST
        self.folder = folder if leads else None
        self._wants_progress, self._wants_board = progress and leads, tensorboard
        self._progress: Progress | None = None
        self._board: TensorBoard | None = None
        self._open = ExitStack()

    @contextmanager
    def opened(self, resume: bool | str | os.PathLike[str], overwrite: bool) -> Iterator[Saved | None]:
        """Gives every rank what there is to resume from, so they need no shared disk."""
        with self._open:
            saved = None
            if not isinstance(resume, bool) and distributed.rank() == 0:
                path = Path(resume).expanduser()
                path = path / LAST if path.is_dir() else path
                if self.checkpoint_file and path.resolve() == self.checkpoint_file.resolve():
                    resume = True
                else:
                    saved = _read(path)
            if self.folder:
                if last := self._open.enter_context(self.folder.claimed(resume is True, overwrite)):
                    saved = _read(last)
                elif resume is True and self._wants_progress:
                    print(f"{self.folder.path} has no checkpoint yet: starting a new run", file=sys.stderr)
            shared = distributed.broadcast(saved)
            yield shared and Saved(*shared)

    def start(
        self, describe: Callable[[], dict[str, Any]], epochs: int | None, updates: int, done: float
    ) -> None:
        if self.folder:
            self.folder.describe(describe())
            if self._wants_board:
                self._board = TensorBoard(self.folder.path / "tensorboard", updates)
                self._open.callback(self._board.close)
        if self._wants_progress:
            self._progress = Progress(epochs, done)
            self._open.callback(self._progress.close)

    def say(self, text: str) -> None:
        if self._progress:
            self._progress.say(text)

    def report(
        self, epoch: int, updates: int, done: float, samples: int, recent: Mapping[str, float]
    ) -> None:
        if self._progress:
            self._progress.show(epoch, done, samples, recent)
        if self._board:
            self._board.log(updates, {f"recent/{name}": mean for name, mean in recent.items()}, {})

    def report_epoch(
        self, logs: Mapping[str, Any], done: float, samples: int, pictures: Mapping[str, Tensor]
    ) -> None:
        if self._progress:
            self._progress.show_epoch(logs, done, samples)
        if self._board:
            self._board.log(logs["updates"], logs, pictures)
        if self.folder:
            for name, picture in pictures.items():
                data.save_image(picture, self.folder.picture_file(name, logs["epoch"]))


def _read(path: Path) -> Saved:
    return Saved(str(path), read_checkpoint(path))
