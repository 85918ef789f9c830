"""Hyper-parameter search with Optuna, for any trainer."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import optuna

from fuselet.data import load
from fuselet.data.seeds import draw_seed, mix, seeded
from fuselet.train import BaseTrainer, Callback
from fuselet.train.history import is_score, rises

__all__ = ["PruningCallback", "SearchResult", "search"]

_Build = Callable[[optuna.Trial], BaseTrainer | tuple[BaseTrainer, dict[str, Any]]]
_SAMPLERS = {"bayesian": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}


class PruningCallback(Callback):
    """Reports `monitor` after each epoch that has it, and ends `fit` with `TrialPruned` if Optuna says so."""

    def __init__(self, trial: optuna.Trial, monitor: str = "val_loss") -> None:
        self.trial, self.monitor = trial, monitor

    def on_epoch(self, trainer: Any, logs: dict[str, Any]) -> None:
        if self.monitor in logs:
            self.trial.report(float(logs[self.monitor]), logs["epoch"])
            if trainer.progress < 1 and self.trial.should_prune():
                raise optuna.TrialPruned(
                    f"{self.monitor} was {logs[self.monitor]:.4g} at epoch {logs['epoch']}"
                )
        elif any(name.startswith("val_") for name in logs):
            self._refuse(logs)

    def on_end(self, trainer: Any) -> None:
        if self.monitor not in trainer.history:
            self._refuse(trainer.history)

    def _refuse(self, names: Any) -> None:
        raise ValueError(
            f"there is no '{self.monitor}' to report; choose from {list(filter(is_score, names))}"
        )


class SearchResult(NamedTuple):
    """The best trial's settings, score and trainer, and the whole study."""

    params: dict[str, Any]
    score: float
    trainer: BaseTrainer | None  # With its best weights. None if an earlier search in the study had the best.
    study: optuna.Study


def search(
    build: _Build,
    data: Any,
    *,
    trials: int = 20,
    method: Literal["bayesian", "random"] = "bayesian",
    monitor: str = "val_loss",
    mode: Literal["min", "max"] | None = None,
    prune: bool | optuna.pruners.BasePruner = True,
    timeout: float | None = None,
    seed: int | None = None,
    storage: Any = None,
    name: str | None = None,
    **options: Any,
) -> SearchResult:
    """Fits `build(trial)` to `data` for each of `trials`, and keeps the one with the best `monitor`.

    `build` asks the trial for its settings and returns a trainer, or a trainer and further options for its
    `fit`. `options` go to every `fit`, and `out` gets a folder for each trial. `mode` is needed only
    for a score of your own that should rise. A trial that diverges counts as pruned.
    With `storage` and `name`, Optuna keeps the study, and a later search adds to it.
    """
    if method not in _SAMPLERS or mode not in (None, "min", "max"):
        raise ValueError(
            f"method must be in {list(_SAMPLERS)} and mode 'min' or 'max', got {method!r}, {mode!r}"
        )
    rising = mode == "max" if mode else rises(monitor)
    seed = draw_seed() if seed is None else seed
    data = load(data) if isinstance(data, str | os.PathLike) else data
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        pruner={True: optuna.pruners.MedianPruner(), False: optuna.pruners.NopPruner()}.get(prune, prune),
        direction="maximize" if rising else "minimize",
        load_if_exists=True,
    )
    if (study.direction == optuna.study.StudyDirection.MAXIMIZE) != rising:
        raise ValueError(
            f"the stored study '{name}' does not {'maximise' if rising else 'minimise'} its score"
        )
    # A search that goes on must not repeat the draws of the one before it.
    study.sampler = _SAMPLERS[method](seed=mix(seed, len(study.trials)) % 2**32)
    trainers: dict[int, BaseTrainer] = {}

    def objective(trial: optuna.Trial) -> float:
        with seeded(mix(seed, trial.number)):
            built = build(trial)
            trainer, own = built if isinstance(built, tuple) else (built, {})
            if not mode and trainer.higher_is_better(monitor.removeprefix("val_")) != rising:
                raise ValueError(f"the name '{monitor}' does not say which way it improves: give mode=")
            settings = {"progress": False, "restore_best": True, **options, **own}
            settings["callbacks"] = [*settings.get("callbacks", ()), PruningCallback(trial, monitor)]
            if settings.get("out") is not None:
                settings["out"] = Path(settings["out"]) / f"trial-{trial.number}"
            try:
                history = trainer.fit(data, monitor=monitor, mode="max" if rising else "min", **settings)
            except FloatingPointError as error:
                raise optuna.TrialPruned(str(error)) from error
        trainers[trial.number] = trainer
        scores = {row["epoch"]: row.get(monitor, math.nan) for row in history.rows}
        return float(scores.get(history.best_epoch, math.nan))

    def keep_only_the_best(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        best = study.best_trial.number if _has_result(study) else None
        for number in set(trainers) - {best}:
            del trainers[number]

    study.optimize(objective, n_trials=trials, timeout=timeout, callbacks=[keep_only_the_best])
    if not _has_result(study):
        raise RuntimeError(f"none of the {len(study.trials)} trials finished: they diverged or were pruned")
    return SearchResult(study.best_params, study.best_value, trainers.get(study.best_trial.number), study)


def _has_result(study: optuna.Study) -> bool:
    return bool(study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE]))
