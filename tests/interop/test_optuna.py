import optuna
import pytest

import fuselet as fl
from fuselet.interop.optuna import PruningCallback, search


@pytest.fixture
def data():
    x = fl.randn(32, 3)
    return x, x @ fl.tensor([1.0, -2, 3])


def trainer(rate):
    net = fl.nn.Linear(3, 1)
    return fl.Trainer(net, fl.optim.SGD(net.parameters(), lr=rate))


def build(trial):
    return trainer(trial.suggest_float("lr", 1e-4, 0.3, log=True))


@pytest.mark.parametrize(("method", "sampler"), [("bayesian", "TPESampler"), ("random", "RandomSampler")])
def test_a_search_finds_a_good_rate_and_prunes_bad_ones(method, sampler, data):
    result = search(build, data, validation=data, epochs=8, trials=16, method=method, seed=0)
    assert type(result.study.sampler).__name__ == sampler
    assert result.params["lr"] > 0.1
    assert result.trainer.evaluate(data)["loss"] == pytest.approx(result.score)
    pruned = result.study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert pruned
    assert all(len(trial.intermediate_values) < 8 for trial in pruned)


def test_a_seed_repeats_a_search_and_a_stored_one_goes_on(data, tmp_path):
    def run(**options):
        return search(build, data, epochs=1, trials=2, monitor="loss", seed=1, **options).study

    stored = {"storage": optuna.storages.InMemoryStorage(), "name": "rates", "out": tmp_path}
    assert [t.value for t in run().trials] == [t.value for t in run(**stored).trials]
    assert len({trial.params["lr"] for trial in run(**stored).trials}) == 4
    assert sorted(folder.name for folder in tmp_path.iterdir()) == [f"trial-{n}" for n in range(4)]
    with pytest.raises(ValueError, match="maximise"):
        run(mode="max", **stored)


def test_accuracy_rises_and_a_trial_may_choose_how_to_fit(data):
    def build(trial):
        net = fl.nn.Linear(3, 2)
        epochs = trial.suggest_categorical("epochs", [1, 20])
        return fl.Trainer(net, fl.optim.SGD(net.parameters(), lr=0.3)), {"epochs": epochs}

    labelled = data[0], data[1] > 0
    result = search(
        build, labelled, validation=labelled, monitor="val_accuracy", trials=5, seed=0, prune=False
    )
    assert result.score == max(trial.value for trial in result.study.trials) > 0.9
    assert len(result.trainer.history.rows) == result.params["epochs"] == 20


def test_a_diverging_trial_does_not_end_the_search(data):
    rates = iter([1e20, 0.1, 1e20])
    result = search(lambda _: trainer(next(rates)), data, monitor="loss", epochs=4, trials=2)
    assert [trial.state.name for trial in result.study.trials] == ["PRUNED", "COMPLETE"]
    with pytest.raises(RuntimeError, match="diverged"):
        search(lambda _: trainer(next(rates)), data, monitor="loss", epochs=4, trials=1)


def test_the_callback_in_a_study_of_ones_own(data):
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=1e-9, n_warmup_steps=3))
    fit = trainer(0.01).fit
    options = {"epochs": 9, "validation": data, "validate_every": 2, "progress": False}
    study.optimize(lambda trial: fit(data, callbacks=[PruningCallback(trial)], **options), n_trials=1)
    assert (study.trials[0].state.name, list(study.trials[0].intermediate_values)) == ("PRUNED", [2, 4])
    for validation in (data, None):
        with pytest.raises(ValueError, match="no 'val_score'"):
            fit(data, 1, validation=validation, callbacks=[PruningCallback(study.ask(), "val_score")])


def test_a_score_improves_the_way_that_its_trainer_says(data):
    def build(trial):
        return fl.Trainer(fl.nn.Linear(3, 1), metrics=["mse", spread])

    spread = fl.metrics.MeanAbsoluteError()
    spread.name, spread.higher_is_better = "spread", True
    result = search(build, data, monitor="mse", epochs=1, trials=3)
    assert result.score == min(trial.value for trial in result.study.trials)
    with pytest.raises(ValueError, match="give mode="):
        search(build, data, monitor="spread", epochs=1, trials=1)
