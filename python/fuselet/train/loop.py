"""The loop that all trainers share.

Nothing of a step is pending once the loop moves on. So reading scores, saving and resuming cannot change how
the next step is planned, and with that how it is rounded.
"""

from __future__ import annotations

import math
from time import perf_counter
from typing import TYPE_CHECKING, Any, NoReturn

from fuselet import _core, distributed
from fuselet._core import default_generator
from fuselet.autograd import enable_grad, no_grad
from fuselet.data import Batches
from fuselet.distributed.world import Purpose, meet, separate_stream, share_stream, world
from fuselet.train.best import Best
from fuselet.train.callbacks import by_event
from fuselet.train.checkpoint import VERSION, VERSION_KEY, broken_tensor, require_same, snapshot
from fuselet.train.history import History, plain
from fuselet.train.interrupts import Interrupted, Interrupts
from fuselet.train.length import Length
from fuselet.train.output import Output, Saved
from fuselet.train.tally import Tally, Totals, means

if TYPE_CHECKING:
    from fuselet.train.base import BaseTrainer

_REPORT_SECONDS = 0.25
_SAVE_SECONDS = 300.0
# Very short epochs go without a checkpoint once saving has taken this much of the time.
_FREE_SAVING_SECONDS, _SAVING_SHARE = 1.0, 0.03


class Loop:
    """One call of `fit`. Under MPI, every decision rests on values that all ranks have agreed on."""

    def __init__(
        self,
        trainer: BaseTrainer,
        batches: Batches,
        length: Length,
        best: Best,
        validation: Any,
        validate_every: int,
        callbacks: list[Any],
    ) -> None:
        length.check()
        if not len(batches):
            raise ValueError(f"{len(batches.dataset)} samples do not make a batch")
        self._trainer, self._batches, self._length, self._best = trainer, batches, length, best
        self._validation, self._validate_every = validation, validate_every
        self._handlers = by_event(callbacks)
        self._stateful_callbacks = [callback for callback in callbacks if hasattr(callback, "state_dict")]
        self._interrupts = Interrupts()
        self._tally = Tally()
        self._reported: Totals = {}
        self._batch = self._updates = self._samples = self._signal = 0
        self._seconds = self._saving_seconds = 0.0

    def run(self, saved: Saved | None, output: Output, keep_every: int | None) -> None:
        trainer, self._output, self._keep_every = self._trainer, output, keep_every
        trainer.epoch, trainer.history, trainer.stopping = 0, History(), False
        was_training = trainer.model.training
        trainer.schedules.start()
        trainer.fitting = True
        try:
            with self._interrupts, enable_grad():
                if not was_training:
                    trainer.model.train()
                self._start(saved)
                if self._train():
                    self._finish()
                else:
                    saved_in = f"; saved {output.checkpoint_file}" if output.checkpoint_file else ""
                    output.say(f"stopped after update {trainer.updates}{saved_in}")
                share_stream()  # Also a barrier: the files are whole before any rank reads them.
                self._interrupts.caught = self._signal or self._interrupts.caught
        finally:
            trainer.fitting, world.share = False, 1 / world.size
            trainer.schedules.finish()
            if not was_training:
                trainer.model.eval()

    def _start(self, saved: Saved | None) -> None:
        trainer = self._trainer
        trainer.prepare(self._batches.dataset)
        distributed.broadcast_tensors(t for m in trainer.modules() for t in (*m.parameters(), *m.buffers()))
        separate_stream(self._batches.seed)
        if saved:
            try:
                self._load(saved.checkpoint)
            except (KeyError, RuntimeError, TypeError, ValueError) as error:
                raise ValueError(f"cannot resume from {saved.path}: {error}") from error
        if not any(self._length):
            self._length = Length(*saved.checkpoint["length"]) if saved else Length(trainer.default_epochs)
        self._most_updates = self._length.most_updates(len(self._batches))
        self._good = self._checkpoint()
        self._origin = perf_counter() - self._seconds
        self._agree()
        self._next_report, self._next_save = self._seconds, self._seconds + _SAVE_SECONDS
        epochs = self._length.epochs or (
            self._length.updates and -(-self._length.updates // len(self._batches))
        )
        with trainer.observing():
            self._output.start(trainer.describe, epochs, trainer.updates, trainer.progress)
        self._notify("on_start")

    def _train(self) -> bool:
        """Returns False if a signal has cut the run short."""
        while self._batch or not self._is_over():  # An epoch that has begun gets its row in the history.
            self._take_steps()
            if self._signal:
                break
            if self._batch < len(self._batches):
                self._save()  # Before the row, so that a longer run can go on as if it had never ended here.
                return self._end_epoch(is_whole=False)
            self._end_epoch(is_whole=True)
            if self._signal:
                break
        self._save()
        return not self._signal

    def _finish(self) -> None:
        trainer = self._trainer
        if self._best.restore and self._best.weights is not None:
            trainer.model.load_state_dict(self._best.weights)
            self._output.say(
                f"restored the weights of epoch {self._best.epoch}, the best by {self._best.monitor}"
            )
        if folder := self._output.folder:
            folder.write_results(trainer.model.state_dict(), self._best.weights, trainer.history)
        self._notify("on_end")

    def _take_steps(self) -> None:
        trainer, schedules, batches = self._trainer, self._trainer.schedules, self._batches
        if self._is_over():
            return
        if self._batch == 0:
            trainer.start_epoch()
        _core.evaluate()
        for batch in batches.epoch(trainer.epoch, self._batch):
            mine, everyones = batches.sizes(self._batch)
            world.share = mine / everyones
            if batches.weights is not None and len(batch) == 2:
                batch.insert(1, None)  # There are no targets.
            schedules.before_update(trainer.progress)
            scalars = trainer.step(batch)
            _core.evaluate()
            schedules.after_update()
            self._tally.add(scalars, mine)
            self._samples += everyones
            self._batch += 1
            self._updates += 1
            trainer.updates += 1
            if self._handlers["on_step"]:
                self._notify("on_step", scalars)
            self._agree()
            if self._seconds >= self._next_report:
                self._report()
            if trainer.progress >= 1 or trainer.stopping or self._signal:
                break

    def _agree(self) -> None:
        trainer, limit = self._trainer, self._length.seconds
        self._seconds, stopping, signal = meet(
            Purpose.PROGRESS, perf_counter() - self._origin, trainer.stopping, self._interrupts.caught
        )
        trainer.stopping, self._signal = bool(stopping), int(signal)
        done = self._updates / self._most_updates
        trainer.progress = min(1.0, max(done, self._seconds / limit) if limit else done)

    def _is_over(self) -> bool:
        trainer = self._trainer
        return trainer.progress >= 1 or trainer.stopping or bool(self._signal) or self._best.is_exhausted

    def _report(self) -> None:
        trainer, totals = self._trainer, self._finite_totals()
        recent = means(totals, since=self._reported)
        self._output.report(trainer.epoch + 1, trainer.updates, trainer.progress, self._samples, recent)
        self._reported, self._next_report = totals, self._seconds + _REPORT_SECONDS
        if self._seconds >= self._next_save:
            self._save()

    def _end_epoch(self, is_whole: bool) -> bool:
        """Returns False if a signal has cut the validation short, which a resumed run then repeats."""
        trainer, epoch = self._trainer, self._trainer.epoch + 1
        scores = means(self._finite_totals())
        with trainer.observing(), no_grad():
            scores |= plain(trainer.epoch_scores())
        self._require_finite(distributed.broadcast(scores))
        distributed.broadcast_tensors(buffer for module in trainer.modules() for buffer in module.buffers())
        validates = self._validation is not None and (epoch % self._validate_every == 0 or self._is_over())
        if validates:
            try:
                scores |= self._validate()
            except Interrupted:
                self._agree()
                return False
        self._agree()
        logs = {"epoch": epoch, **scores, "updates": trainer.updates, "seconds": self._seconds}
        if trainer.optimizers:
            logs["lr"] = trainer.optimizers[0].param_groups[0]["lr"]
        trainer.epoch = epoch
        trainer.history.rows.append(logs)
        self._notify("on_epoch", logs)
        logs.update(distributed.broadcast(plain(logs)))
        score = self._best.observe(trainer, logs) if validates or self._validation is None else None
        trainer.history.best_epoch = self._best.epoch or None
        self._agree()
        if is_whole:
            trainer.schedules.after_epoch(score)
            self._batch, self._tally, self._reported = 0, Tally(), {}
            keeps = self._keep_every is not None and epoch % self._keep_every == 0
            if keeps or self._saving_seconds < _FREE_SAVING_SECONDS + _SAVING_SHARE * self._seconds:
                self._save(kept_epoch=epoch if keeps else None)
        self._output.report_epoch(logs, trainer.progress, self._samples, self._pictures())
        return True

    def _validate(self) -> dict[str, Any]:
        # Ranks cannot leave alone, so under MPI Ctrl-C waits for the end of the validation.
        with self._trainer.observing(), no_grad(), self._interrupts.abandoning(world.size == 1):
            scores = self._trainer.validate(self._validation, self._batches.batch_size)
        return {f"val_{name}": score for name, score in scores.items()}

    def _pictures(self) -> dict[str, Any]:
        if not self._output.folder:
            return {}
        with self._trainer.observing(), no_grad():
            return self._trainer.pictures()

    def _notify(self, event: str, *arguments: Any) -> None:
        if self._handlers[event]:
            with self._trainer.observing():
                for handler in self._handlers[event]:
                    handler(self._trainer, *arguments)
            _core.evaluate()

    def _finite_totals(self) -> Totals:
        totals = self._tally.read()
        self._require_finite(means(totals))
        return totals

    def _require_finite(self, scores: dict[str, Any]) -> None:
        for name, score in scores.items():
            if isinstance(score, float) and not math.isfinite(score):
                self._give_up(f"{name} has become {score}")

    def _give_up(self, cause: str) -> NoReturn:
        trainer, updates = self._trainer, self._trainer.updates
        self._load(self._good)
        self._write()
        distributed.barrier()
        file = self._output.checkpoint_file
        raise FloatingPointError(
            f"{cause} by update {updates}; try a lower learning rate, and check the data for NaN. The "
            f"model is back at its last good checkpoint, of update {trainer.updates}"
            + (f": {file}" if file else "")
        )

    def _save(self, kept_epoch: int | None = None) -> None:
        start = perf_counter()
        self._finite_totals()
        checkpoint = self._checkpoint()
        # A finite loss vouches only for the weights before its update.
        if name := distributed.broadcast(broken_tensor(self._trainer.parts, checkpoint["parts"])):
            self._give_up(f"{name} has become NaN or infinite")
        self._good = checkpoint
        self._write(kept_epoch)
        self._saving_seconds += meet(Purpose.PROGRESS, perf_counter() - start)[0]
        self._next_save = self._seconds + _SAVE_SECONDS

    def _write(self, kept_epoch: int | None = None) -> None:
        if folder := self._output.folder:
            folder.write_checkpoint(self._good, kept_epoch)
            folder.write_results(self._good["parts"]["model"], self._best.weights, self._trainer.history)

    def _settings(self) -> dict[str, Any]:
        """What the position in the data depends on."""
        batches = self._batches
        return {
            "ranks": world.size,
            "samples": len(batches.dataset),
            "batch size": batches.batch_size,
            "batches in an epoch": len(batches),
        }

    def _checkpoint(self) -> dict[str, Any]:
        trainer = self._trainer
        local = {
            "random": default_generator.get_state(),
            "tally": self._tally.state_dict(),
            "trainer": trainer.local_state(),
            "callbacks": [callback.state_dict() for callback in self._stateful_callbacks],
        }
        return {
            VERSION_KEY: VERSION,
            "settings": self._settings(),
            "length": list(self._length),
            "seed": self._batches.seed,
            "epoch": trainer.epoch,
            "batch": self._batch,
            "updates": trainer.updates,
            "updates_of_run": self._updates,
            "seconds": self._seconds,
            "history": list(trainer.history.rows),
            "best": self._best.state_dict(),
            "parts": {name: snapshot(part.state_dict()) for name, part in trainer.parts.items()},
            "ranks": distributed.gather(snapshot(local)),
        }

    def _load(self, checkpoint: dict[str, Any]) -> None:
        trainer = self._trainer
        require_same(checkpoint["settings"], self._settings())
        local = snapshot(checkpoint["ranks"][world.rank])
        require_same(
            {"parts": list(checkpoint["parts"]), "callbacks with state": len(local["callbacks"])},
            {"parts": list(trainer.parts), "callbacks with state": len(self._stateful_callbacks)},
        )
        self._best.load_state_dict(checkpoint["best"])
        for name, part in trainer.parts.items():
            part.load_state_dict(snapshot(checkpoint["parts"][name]))
        for callback, state in zip(self._stateful_callbacks, local["callbacks"], strict=True):
            callback.load_state_dict(state)
        trainer.load_local_state(local["trainer"])
        self._tally.load_state_dict(local["tally"])
        default_generator.set_state(local["random"])
        self._batches.seed, self._batch = checkpoint["seed"], checkpoint["batch"]
        self._updates, self._seconds = checkpoint["updates_of_run"], checkpoint["seconds"]
        trainer.epoch, trainer.updates = checkpoint["epoch"], checkpoint["updates"]
        trainer.history = History(checkpoint["history"], self._best.epoch or None)
        _core.evaluate()
