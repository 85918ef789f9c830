import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

import fuselet as fl
from fuselet.gan import distances, measures, pictures
from support.compare import assert_close


@pytest.fixture
def sets(monkeypatch):
    monkeypatch.setattr(distances, "_PAIRS_AT_ONCE", 5000)
    random = np.random.default_rng(0)
    return random.normal(size=(300, 6)), random.normal(size=(200, 6)) @ random.normal(size=(6, 6)) / 2 + 0.3


def test_frechet_distance_matches_its_definition(sets):
    (a, b), (x, y) = (np.cov(features.T) for features in sets), sets
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert fl.gan.frechet_distance(x, y) == pytest.approx(expected)


def test_frechet_distance_survives_fewer_samples_than_features():
    x = np.random.default_rng(0).normal(size=(5, 40))
    assert fl.gan.frechet_distance(x, x + 1) == pytest.approx(40, abs=1e-4)


def test_kernel_distance_matches_its_definition(sets):
    def mean(a, b):
        kernel = (a @ b.T / 6 + 1) ** 3
        return (kernel[~np.eye(len(a), dtype=bool)] if a is b else kernel).mean()

    x, y = sets
    assert fl.gan.kernel_distance(x, y) == pytest.approx(mean(x, x) + mean(y, y) - 2 * mean(x, y))


@pytest.mark.parametrize("offset", [0, 1e8])
def test_precision_and_recall_match_their_definition(sets, offset):
    def among(samples, members):
        return (cdist(samples, members) <= np.sort(cdist(members, members))[:, 3]).any(1).mean()

    x, y = sets
    assert fl.gan.precision_recall(x + offset, y + offset) == (among(y, x), among(x, y))


def test_a_dropped_mode_costs_recall_and_not_precision():
    def mixture(modes):
        return fl.randn(1000, 2) + 20 * fl.randint(modes, (1000, 1))

    measures = fl.gan.compare(mixture(2), mixture(1))
    assert measures.precision > 0.95
    assert 0.4 < measures.recall < 0.55


def test_any_extractor_serves_and_its_statistics_stay(device):
    extractor = fl.nn.Sequential(fl.nn.BatchNorm2d(1), fl.nn.AvgPool2d(2)).to(device)
    real, same, brighter = (fl.rand(80, 1, 4, 4, device=device) + shift for shift in (0, 0, 0.5))
    near, far = (fl.gan.compare(real, fake, extractor=extractor) for fake in (same, brighter))
    assert far.frechet_distance == pytest.approx(1, abs=0.2)
    assert near.frechet_distance < 0.05
    assert extractor.training
    assert extractor[0].num_batches_tracked == 0


def test_resnet_features_take_grey_images_of_any_size(tmp_path):
    fl.save(fl.models.resnet18().state_dict(), tmp_path / "weights.safetensors")
    stream = fl.get_rng_state()
    extractor = fl.gan.ResNetFeatures(str(tmp_path / "weights.safetensors"), size=32)
    assert fl.equal(stream, fl.get_rng_state())
    grey = fl.rand(2, 1, 9, 40)
    assert extractor(grey).shape == (2, 512)
    assert_close(extractor(grey), extractor(grey.expand(2, 3, 9, 40)), 1e-4)


def test_nearest_examples_are_found_across_batches(monkeypatch):
    monkeypatch.setattr(pictures, "_SEARCH_BATCH_SIZE", 2)
    data, samples = fl.rand(21, 1, 3, 3), fl.rand(4, 1, 3, 3)
    samples[0] = data[17]
    found = fl.gan.nearest_examples(samples, data, 3)
    expected = cdist(samples.flatten(1).numpy(), data.flatten(1).numpy())
    assert found.indices.tolist() == expected.argsort()[:, :3].tolist()
    assert fl.equal(found.examples, data[found.indices])
    assert_close(found.distances, np.sort(expected)[:, :3])
    assert found.distances[0, 0] == 0


@pytest.mark.parametrize(
    ("real", "fake", "message"),
    [
        (np.ones((9, 2)), np.ones((9, 3)), "same features"),
        (np.ones((9, 2)), np.ones((1, 2)), "at least"),
        (np.ones((9, 2)), np.full((9, 2), np.nan), "fake features hold a NaN"),
    ],
)
@pytest.mark.parametrize("name", ["frechet_distance", "kernel_distance", "precision_recall"])
def test_bad_features_are_named(name, real, fake, message):
    with pytest.raises(ValueError, match=message):
        getattr(fl.gan, name)(real, fake)


def test_measuring_goes_batch_by_batch_through_what_a_loader_draws():
    gan, rows = fl.gan.MLPGAN(np.int64(2), hidden=[4]), fl.randn(300, 2)
    stream = fl.Generator().manual_seed(0)
    fake = fl.cat([gan.sample(count, generator=stream) for count in (64, np.int64(36))])
    held_out = fl.data.SubsetRandomSampler(range(100))
    loader = fl.data.DataLoader(fl.data.TensorDataset(rows), 8, sampler=held_out)
    assert fl.gan.measure(gan, loader) == pytest.approx(fl.gan.compare(rows[:100], fake), rel=1e-4)
    assert fl.gan.nearest_examples(rows[200:], loader).indices.max() < 100


def test_the_default_extractor_sees_the_real_range_as_0_to_1(monkeypatch):
    seen = []
    monkeypatch.setattr(measures, "_pretrained", lambda device: lambda x: seen.append(x) or x)
    fl.gan.measure(fl.gan.MLPGAN((1, 2, 2), hidden=[4]), fl.arange(400.0).reshape(100, 1, 2, 2))
    assert_close(fl.cat(seen[:2]).flatten().sort().values, np.arange(400) / 399)


def test_samples_without_a_channel_axis_are_drawn_in_grey():
    grid = fl.gan.sample_grid(fl.gan.MLPGAN((5, 7), hidden=[4]), columns=2)
    assert grid.shape == (3, 2 * 5 + 6, 2 * 7 + 6)
