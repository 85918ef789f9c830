import numpy as np
import pytest
import scipy.sparse
from sklearn import neural_network
from sklearn.datasets import load_digits, make_regression
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fuselet as fl
from fuselet import nn
from fuselet.interop.sklearn import BernoulliRBM, Classifier, Regressor

SHORT = {"epochs": 8, "learning_rate": 0.02}
DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = (DIGITS / 16).astype(np.float32)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [Classifier(**SHORT), Regressor(**SHORT), BernoulliRBM(n_iter=2)], ids=str
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_a_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Classifier(epochs=5, random_state=0))
    names = np.array(list("abcdefghij"))[LABELS]
    search = GridSearchCV(pipeline, {"classifier__learning_rate": [1e-6, 1e-2]}, cv=2)
    search.fit(DIGITS[:1000], names[:1000])
    assert search.best_params_ == {"classifier__learning_rate": 1e-2}
    assert search.score(DIGITS[1000:], names[1000:]) > 0.88


def convnet(shape=(1, 8, 8), outputs=10):
    return nn.Sequential(nn.Conv2d(shape[0], 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, outputs))


@pytest.mark.large
@pytest.mark.parametrize("model", ["INPUT -> CONV3 -> BN -> RELU -> POOL -> FC", convnet])
def test_rows_become_images(model, device):
    options = {"epochs": 3, "learning_rate": 0.01, "random_state": 0, "device": device}
    folded = Classifier(model, **options).fit(DIGITS.reshape(-1, 1, 8, 8), LABELS)
    flat = Classifier(model, input_shape=(1, 8, 8), **options).fit(scipy.sparse.csr_array(DIGITS), LABELS)
    assert flat.score(DIGITS, LABELS) > 0.9
    np.testing.assert_allclose(
        flat.predict_proba(DIGITS), folded.predict_proba(DIGITS.reshape(-1, 1, 8, 8)), atol=1e-3
    )


def test_a_given_module_and_the_global_stream_are_left_alone():
    net = convnet()
    weight, stream = net[0].weight.clone(), fl.get_rng_state()
    fitted = Classifier(net, input_shape=(1, 8, 8), epochs=1).fit(DIGITS[:100], LABELS[:100])
    assert net[0].weight.equal(weight)
    assert not fitted.model_[0].weight.equal(weight)
    assert fl.get_rng_state().equal(stream)


def test_regression_on_unscaled_targets_stops_early():
    X, y = make_regression(300, 4, n_targets=2, noise=20, random_state=0)
    fitted = Regressor(epochs=500, patience=3, learning_rate=0.02, random_state=0).fit(X, 1e6 + 100 * y)
    assert fitted.n_iter_ < 100
    assert fitted.score(X, 1e6 + 100 * y) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [({"input_shape": (3, 8, 8)}, "input_shape"), ({"epochs": 0}, "epochs"), ({"model": "nope"}, "nope")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Classifier(**options).fit(DIGITS, LABELS)


BINARY = (DIGITS > 0.5).astype(np.float64)


def rbms(**options):
    return BernoulliRBM(**options), neural_network.BernoulliRBM(**options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bool])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_rbm_has_scikit_learns_arguments_and_attributes(method, dtype):
    def layout(rbm):
        getattr(rbm, method)(BINARY[:25].astype(dtype))
        rbm.components_ *= 1
        fitted = {name: value for name, value in vars(rbm).items() if name.endswith("_")}
        results = {name: getattr(rbm, name)(BINARY[:3].astype(dtype)) for name in ("transform", "gibbs")}
        return {name: (np.shape(x), np.asarray(x).dtype) for name, x in (fitted | results).items()}

    ours, theirs = rbms()
    assert ours.get_params() == theirs.get_params()
    assert layout(ours) == layout(theirs)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()
    assert ours.gibbs(BINARY[0]).shape == theirs.gibbs(BINARY[0]).shape


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize(
    "X", [BINARY[:50], 3 * DIGITS[:50].astype(np.float64) - 1], ids=["binary", "outside"]
)
def test_the_same_weights_give_the_same_features_and_scores(X, form):
    ours, theirs = rbms(n_components=20, n_iter=1, random_state=0)
    vars(ours).update(vars(theirs.fit(BINARY)))
    np.testing.assert_allclose(ours.transform(form(X)), theirs.transform(form(X)), rtol=1e-8)
    flips = np.where(np.eye(64, dtype=bool), 1 - X[:, None], X[:, None]).reshape(-1, 64)
    gains = theirs._free_energy(X)[:, None] - theirs._free_energy(flips).reshape(-1, 64)
    errors = np.abs(ours.score_samples(form(X))[:, None] + 64 * np.logaddexp(0, gains))
    assert errors.min(1).max() < 1e-8
    assert len(set(errors.argmin(1))) > 25


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_an_update_is_scikit_learns_when_nothing_is_left_to_chance(form):
    X, (ours, theirs) = 3 * DIGITS[:10] - 1, rbms(n_components=7, n_iter=0, random_state=0)
    for rbm in (ours, theirs):
        rbm.fit(X).intercept_visible_ += np.resize([-50, 50], 64)
        rbm.partial_fit(form(X))
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-6)


def test_a_short_last_batch_does_not_shrink_the_biases():
    rbm = BernoulliRBM(4, batch_size=2000, n_iter=1, learning_rate=1, random_state=0).fit(np.ones((3, 5)))
    np.testing.assert_allclose(rbm.intercept_visible_, 0.5, atol=0.05)


def test_the_rbm_learns_as_well_and_its_features_classify(capsys):
    ours, theirs = rbms(n_components=64, n_iter=8, learning_rate=0.05, random_state=0)
    pipeline = make_pipeline(ours.set_params(verbose=1), LogisticRegression(max_iter=500))
    assert pipeline.fit(BINARY[:1500], LABELS[:1500]).score(BINARY[1500:], LABELS[1500:]) > 0.75
    assert "Iteration 8, pseudo-likelihood = -" in capsys.readouterr().out
    twin = neural_network.BernoulliRBM()
    vars(twin).update(vars(ours))
    scores = [rbm.score_samples(BINARY).mean() for rbm in (twin, theirs.fit(BINARY[:1500]))]
    assert scores[0] == pytest.approx(scores[1], rel=0.1)
    assert not np.array_equal(ours.gibbs(BINARY), ours.gibbs(BINARY))
    assert np.mean(ours.gibbs(BINARY) == BINARY) == pytest.approx(
        np.mean(theirs.gibbs(BINARY) == BINARY), abs=0.02
    )
