"""Where a run stands: all that its next step depends on, and so all that a checkpoint holds."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

from fuselet import _core, distributed
from fuselet._core import default_generator
from fuselet.data import Batches, Subset, classes_of
from fuselet.distributed.world import world
from fuselet.train.best import Best
from fuselet.train.checkpoint import VERSION, VERSION_KEY, require_same, snapshot
from fuselet.train.history import History
from fuselet.train.length import Length
from fuselet.train.tally import Tally

if TYPE_CHECKING:
    from fuselet.train.base import BaseTrainer


class RunState:
    def __init__(
        self, trainer: BaseTrainer, batches: Batches, length: Length, best: Best, callbacks: list[Any]
    ) -> None:
        length.check()
        if not len(batches):
            raise ValueError(f"{len(batches.dataset)} samples do not make a batch")
        self.trainer, self.batches, self.length, self.best = trainer, batches, length, best
        self._stateful_callbacks = [callback for callback in callbacks if hasattr(callback, "state_dict")]
        self._classes, self._selection = classes_of(batches.dataset), _selection(batches)
        self.tally = Tally()  # Of the present epoch.
        self.batch = 0  # The next one of the present epoch.
        self.updates = 0
        self.seconds = 0.0

    def checkpoint(self) -> dict[str, Any]:
        trainer = self.trainer
        local = {
            "random": default_generator.get_state(),
            "tally": self.tally.state_dict(),
            "trainer": trainer.local_state(),
            "callbacks": [callback.state_dict() for callback in self._stateful_callbacks],
        }
        return {
            VERSION_KEY: VERSION,
            "settings": self._settings(),
            "classes": self._classes,
            "selection": self._selection,
            "length": list(self.length),
            "seed": self.batches.seed,
            "epoch": trainer.epoch,
            "batch": self.batch,
            "updates": trainer.updates,
            "updates_of_run": self.updates,
            "seconds": self.seconds,
            "history": list(trainer.history.rows),
            "best": self.best.state_dict(),
            "parts": {name: snapshot(part.state_dict()) for name, part in trainer.parts.items()},
            "ranks": distributed.gather(snapshot(local)),
        }

    def load(self, checkpoint: dict[str, Any]) -> None:
        trainer = self.trainer
        require_same(checkpoint["settings"], self._settings())
        self._require_same_data(checkpoint)
        local = snapshot(checkpoint["ranks"][world.rank])
        require_same(
            {"parts": list(checkpoint["parts"]), "callbacks with state": len(local["callbacks"])},
            {"parts": list(trainer.parts), "callbacks with state": len(self._stateful_callbacks)},
        )
        self.best.load_state_dict(checkpoint["best"])
        for name, part in trainer.parts.items():
            part.load_state_dict(snapshot(checkpoint["parts"][name]))
        for callback, state in zip(self._stateful_callbacks, local["callbacks"], strict=True):
            callback.load_state_dict(state)
        trainer.load_local_state(local["trainer"])
        self.tally.load_state_dict(local["tally"])
        default_generator.set_state(local["random"])
        self.batches.seed, self.batch = checkpoint["seed"], checkpoint["batch"]
        self.updates, self.seconds = checkpoint["updates_of_run"], checkpoint["seconds"]
        trainer.epoch, trainer.updates = checkpoint["epoch"], checkpoint["updates"]
        trainer.history = History(map(dict, checkpoint["history"]), self.best.epoch or None)
        _core.evaluate()

    def _require_same_data(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("classes") and self._classes:
            require_same(checkpoint, {"classes": self._classes})
        if checkpoint.get("selection", self._selection) != self._selection:
            raise ValueError(
                "it was trained on another subset of the data, so held-out samples would not stay held out: "
                "split the data with the same seed each time"
            )

    def _settings(self) -> dict[str, Any]:
        """What the position in the data depends on."""
        batches = self.batches
        return {
            "ranks": world.size,
            "samples": len(batches.dataset),
            "batch size": batches.batch_size,
            "batches in an epoch": len(batches),
        }


def _selection(batches: Batches) -> int:
    """A checksum of the indices that pick the training samples out of a larger set."""
    import numpy as np

    choices, dataset = [getattr(batches.sampler, "indices", ())], batches.dataset
    while isinstance(dataset, Subset):
        choices.append(dataset.indices)
        dataset = dataset.dataset
    checksum = 0
    for indices in choices:
        listed = indices.tolist() if hasattr(indices, "tolist") else list(indices)
        checksum = zlib.crc32(np.array(listed).tobytes(), checksum)
    return checksum
