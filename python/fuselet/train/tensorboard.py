"""Logs a run for TensorBoard, by the number of updates."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fuselet._core import Tensor
from fuselet._extras import needs_extra


class TensorBoard:
    def __init__(self, folder: Path, updates: int) -> None:
        with needs_extra("tensorboard", "logging for TensorBoard"):
            from tensorboardX import SummaryWriter
        # Purging hides what a killed run had logged after the checkpoint that this one resumes from.
        self._open = partial(SummaryWriter, str(folder), purge_step=updates + 1)
        self._writer: Any = None

    def log(self, updates: int, logs: Mapping[str, Any], pictures: Mapping[str, Tensor]) -> None:
        self._writer = self._writer or self._open()
        for name, value in logs.items():
            if name != "updates" and isinstance(value, float | int):
                self._writer.add_scalar(name, value, updates)
        for name, picture in pictures.items():
            self._writer.add_image(name, picture.detach().float().clamp(0, 1).cpu().numpy(), updates)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
