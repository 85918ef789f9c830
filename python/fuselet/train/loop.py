"""The loop that all trainers share.

Nothing of a step is pending once the loop moves on. So reading scores, saving and resuming cannot change how
the next step is planned, and with that how it is rounded.
"""

from __future__ import annotations

import math
from time import perf_counter
from typing import Any, NoReturn

from fuselet import _core, distributed
from fuselet.autograd import enable_grad, no_grad
from fuselet.distributed.world import Purpose, meet, separate_stream, share_stream, world
from fuselet.train.callbacks import by_event
from fuselet.train.checkpoint import broken_tensor
from fuselet.train.history import History, plain
from fuselet.train.interrupts import Interrupted, Interrupts
from fuselet.train.length import Length
from fuselet.train.output import Output, Saved
from fuselet.train.state import RunState
from fuselet.train.tally import Tally, Totals, means

_REPORT_SECONDS = 0.25
_SAVE_SECONDS = 300.0
# Very short epochs go without a checkpoint once saving has taken this much of the time.
_FREE_SAVING_SECONDS, _SAVING_SHARE = 1.0, 0.03


class Loop:
    """One call of `fit`. Under MPI, every decision rests on values that all ranks have agreed on."""

    def __init__(self, state: RunState, validation: Any, validate_every: int, callbacks: list[Any]) -> None:
        self._state = state
        self._trainer, self._batches, self._best = state.trainer, state.batches, state.best
        self._validation, self._validate_every = validation, validate_every
        self._handlers = by_event(callbacks)
        self._interrupts = Interrupts()
        self._reported: Totals = {}
        self._samples = self._signal = 0
        self._saving_seconds = 0.0

    def run(self, saved: Saved | None, output: Output, keep_every: int | None) -> None:
        trainer, self._output, self._keep_every = self._trainer, output, keep_every
        trainer.epoch, trainer.history, trainer.stopping = 0, History(), False
        was_training = trainer.model.training
        trainer.schedules.start()
        trainer.fitting = True
        trainer.dataset, trainer.sample_weight = self._batches.dataset, self._batches.weights
        try:
            if not was_training:
                trainer.model.train()
            self._start(saved)
            with self._interrupts, enable_grad():
                if self._train():
                    self._finish()
                else:
                    saved_in = f"; saved {output.checkpoint_file}" if output.checkpoint_file else ""
                    output.say(f"stopped after update {trainer.updates}{saved_in}")
                share_stream()  # Also a barrier: the files are whole before any rank reads them.
                self._interrupts.caught = self._signal or self._interrupts.caught
        finally:
            trainer.fitting, trainer.dataset, trainer.sample_weight = False, None, None
            world.share = 1 / world.size
            trainer.schedules.finish()
            if not was_training:
                trainer.model.eval()

    def _start(self, saved: Saved | None) -> None:
        state, trainer = self._state, self._trainer
        trainer.prepare(self._batches.dataset)
        distributed.broadcast_tensors(t for m in trainer.modules() for t in (*m.parameters(), *m.buffers()))
        separate_stream(self._batches.seed)
        if saved:
            try:
                state.load(saved.checkpoint)
            except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise ValueError(f"cannot resume from {saved.path}: {error}") from error
        if not any(state.length):
            state.length = Length(*saved.checkpoint["length"]) if saved else Length(trainer.default_epochs)
        trainer.most_updates = state.length.most_updates(len(self._batches))
        self._good = state.checkpoint()
        self._origin = perf_counter() - state.seconds
        self._agree()
        self._next_report, self._next_save = state.seconds, state.seconds + _SAVE_SECONDS
        epochs = (
            math.ceil(trainer.most_updates / len(self._batches)) if trainer.most_updates < math.inf else None
        )
        with trainer.observing():
            self._output.start(trainer.describe, epochs, trainer.updates, trainer.progress)
        self._notify("on_start")

    def _train(self) -> bool:
        """Returns False if a signal has cut the run short."""
        while self._state.batch or not self._is_over():  # An epoch that has begun gets its row of history.
            self._take_steps()
            if self._signal:
                break
            if self._state.batch < len(self._batches):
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
        state, trainer, batches = self._state, self._trainer, self._batches
        schedules = trainer.schedules
        if self._is_over():
            return
        if state.batch == 0:
            trainer.start_epoch()
        _core.evaluate()
        for batch in batches.epoch(trainer.epoch, state.batch):
            mine, everyones = batches.sizes(state.batch)
            world.share = mine / everyones
            if batches.weights is not None and len(batch) == 2:
                batch.insert(1, None)  # There are no targets.
            schedules.before_update(trainer.progress)
            scalars = trainer.step(batch)
            _core.evaluate()
            schedules.after_update()
            state.tally.add(scalars, mine)
            self._samples += everyones
            state.batch += 1
            state.updates += 1
            trainer.updates += 1
            if self._handlers["on_step"]:
                self._notify("on_step", scalars)
            self._agree()
            if state.seconds >= self._next_report:
                self._report()
            if trainer.progress >= 1 or trainer.stopping or self._signal:
                break

    def _agree(self) -> None:
        state, trainer, limit = self._state, self._trainer, self._state.length.seconds
        state.seconds, stopping, signal = meet(
            Purpose.PROGRESS, perf_counter() - self._origin, trainer.stopping, self._interrupts.caught
        )
        trainer.stopping, self._signal = bool(stopping), int(signal)
        done = state.updates / trainer.most_updates
        trainer.progress = min(1.0, max(done, state.seconds / limit) if limit else done)

    def _is_over(self) -> bool:
        trainer = self._trainer
        return trainer.progress >= 1 or trainer.stopping or bool(self._signal) or self._best.is_exhausted

    def _report(self) -> None:
        trainer, totals = self._trainer, self._finite_totals()
        recent = means(totals, since=self._reported)
        self._output.report(trainer.epoch + 1, trainer.updates, trainer.progress, self._samples, recent)
        self._reported, self._next_report = totals, self._state.seconds + _REPORT_SECONDS
        if self._state.seconds >= self._next_save:
            self._save()

    def _end_epoch(self, is_whole: bool) -> bool:
        """Returns False if a signal has cut the validation short, which a resumed run then repeats."""
        state, trainer, epoch = self._state, self._trainer, self._trainer.epoch + 1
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
        logs = {"epoch": epoch, **scores, "updates": trainer.updates, "seconds": state.seconds}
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
            state.batch, state.tally, self._reported = 0, Tally(), {}
            keeps = self._keep_every is not None and epoch % self._keep_every == 0
            if keeps or self._saving_seconds < _FREE_SAVING_SECONDS + _SAVING_SHARE * state.seconds:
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
        totals = self._state.tally.read()
        self._require_finite(means(totals))
        return totals

    def _require_finite(self, scores: dict[str, Any]) -> None:
        for name, score in scores.items():
            if isinstance(score, float) and not math.isfinite(score):
                self._give_up(f"{name} has become {score}")

    def _give_up(self, cause: str) -> NoReturn:
        trainer, updates = self._trainer, self._trainer.updates
        self._state.load(self._good)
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
        checkpoint = self._state.checkpoint()
        # A finite loss vouches only for the weights before its update.
        if name := distributed.broadcast(broken_tensor(self._trainer.parts, checkpoint["parts"])):
            self._give_up(f"{name} has become NaN or infinite")
        self._good = checkpoint
        self._write(kept_epoch)
        self._saving_seconds += meet(Purpose.PROGRESS, perf_counter() - start)[0]
        self._next_save = self._state.seconds + _SAVE_SECONDS

    def _write(self, kept_epoch: int | None = None) -> None:
        if folder := self._output.folder:
            folder.write_checkpoint(self._good, kept_epoch)
            folder.write_results(self._good["parts"]["model"], self._best.weights, self._trainer.history)
