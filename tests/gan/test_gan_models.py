import copy

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fuselet as fl
from fuselet import nn
from fuselet.gan import DCGAN, MLPGAN, DiffAugment
from support.compare import assert_close


def fitted(gan, data, updates=3, **options):
    fl.GANTrainer(gan).fit(data, updates=updates, batch_size=8, progress=False, **options)
    return gan


def assert_same(state, expected):
    assert list(state) == list(expected)
    assert [key for key in state if not fl.equal(state[key], expected[key])] == []


@pytest.mark.parametrize(
    "shape", [(1, 28, 28), (3, 32, 32), (3, 1, 1), (1, 5, 97), (4, 23, 6), (3, 109, 89), (2, 11, 12)]
)
def test_a_dcgan_fits_any_image(shape):
    assert fitted(DCGAN(shape, width=4), fl.rand(8, *shape), 1).sample(3).shape == (3, *shape)


@pytest.mark.parametrize("objective", fl.gan.OBJECTIVES)
@pytest.mark.parametrize("build", [lambda: DCGAN((1, 8, 8), width=4, classes=2), lambda: MLPGAN((1, 8, 8))])
def test_the_built_in_networks_play_every_game(build, objective):
    scalars = fl.GANTrainer(build(), objective).step((fl.rand(6, 1, 8, 8), fl.arange(6) % 2))
    assert all(value.isfinite() for value in scalars.values())


@pytest.mark.parametrize("norm", ["batch", "layer", "spectral", "none"])
@pytest.mark.large
def test_each_norm_trains(device, norm):
    gan = DCGAN((3, 8, 8), width=4, norm=norm, classes=3).to(device)
    samples = fitted(gan, (fl.rand(16, 3, 8, 8), fl.arange(16) % 3)).sample(5)
    assert samples.isfinite().all()
    assert samples.device == fl.device(device)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255), (1000, 1001)])
def test_images_come_back_in_the_datas_range(low, high):
    data = np.random.default_rng(0).integers(2, size=(32, 1, 8, 8)) * (high - low) + low
    samples = fitted(DCGAN((1, 8, 8), width=4), data.astype(np.uint8 if high == 255 else np.float64)).sample(
        64
    )
    assert low <= samples.min() < samples.max() <= high
    assert samples.max() - samples.min() > 0.1 * (high - low)


def test_each_column_comes_back_in_its_own_units():
    random = np.random.default_rng(0)
    table = np.stack([random.normal(5e4, 1e3, 4000), random.normal(0, 1e-4, 4000), np.full(4000, 7.0)], 1)
    gan = MLPGAN(3, hidden=(32, 32))
    fl.GANTrainer(gan).fit(table, updates=1000, progress=False)
    samples = gan.sample(4000).numpy().astype(np.float64)
    assert (np.abs(samples.mean(0) - table.mean(0)) <= 0.2 * table.std(0)).all()
    assert samples.std(0) == pytest.approx(table.std(0), rel=0.2)


def test_a_conditional_gan_draws_the_class_asked_for_and_keeps_the_datas_shares():
    labels = (fl.rand(4000) < 0.2).long()
    gan = MLPGAN(1, classes=2, hidden=(32, 32))
    fl.GANTrainer(gan).fit((fl.randn(4000, 1) + 10 * labels[:, None], labels), updates=800, progress=False)
    assert (gan.sample(200, 0) < 5).all()
    assert ((gan.sample(4, [1, 0, 1, 1])[:, 0] > 5) == fl.tensor([True, False, True, True])).all()
    assert (gan.sample(4000) > 5).float().mean().item() == pytest.approx(0.2, abs=0.04)


def test_a_conditional_gan_varies_within_a_class_as_the_data_does():
    digits = load_digits()
    images, labels = fl.tensor(digits.images[:, None]).float(), fl.tensor(digits.target)
    gan = DCGAN((1, 8, 8), classes=10, width=16)
    fl.GANTrainer(gan, diff_augment=False).fit((images, labels), updates=700, progress=False)
    spreads = [
        (gan.sample(100, c).std(0).mean() / images[labels == c].std(0).mean()).item() for c in range(10)
    ]
    assert min(spreads) > 0.7, spreads


def test_sampling_moves_nothing_and_a_sample_depends_on_its_own_noise_alone():
    for gan in DCGAN((1, 8, 8), width=4), fitted(DCGAN((1, 8, 8), width=4), fl.rand(16, 1, 8, 8)):
        before, noise = copy.deepcopy(gan.state_dict()), gan.noise(300)
        assert_close(gan(noise)[-1:], gan(noise[-1:]), 1e-4)
        assert gan.sample(0).shape == (0, 1, 8, 8)
        assert gan.generator.training
        assert_same(gan.state_dict(), before)


def test_an_interpolation_ends_at_its_samples_and_keeps_the_noises_length():
    gan = fl.gan.GAN(nn.Linear(50, 50, bias=False), nn.Linear(50, 1), 50)
    nn.init.eye_(gan.generator.weight)
    start, end = nn.functional.normalize(gan.noise(3)), nn.functional.normalize(gan.noise(3))
    end[2] = start[2]
    walks = gan.interpolate(start, end, 5)
    assert_close(walks[:, 0], start)
    assert_close(walks[:, -1], end)
    assert_close(walks.norm(dim=2), np.ones((3, 5)))


def test_pictures_have_their_layouts_and_leave_the_random_stream_alone():
    data = fl.rand(16, 1, 8, 8) * 255
    gan = fitted(DCGAN((1, 8, 8), width=4, classes=3), (data, fl.arange(16) % 3))
    stream = fl.get_rng_state()
    grids = [
        fl.gan.sample_grid(gan),
        fl.gan.interpolation_grid(gan, 2, 5),
        fl.gan.nearest_grid(gan, data, 4, 2),
    ]
    assert [grid.shape[1:] for grid in grids] == [(32, 82), (22, 52), (42, 32)]
    assert all(0 <= grid.min() < grid.max() <= 1 for grid in grids)
    assert fl.equal(grids[0], fl.gan.sample_grid(gan))
    assert fl.equal(stream, fl.get_rng_state())


def test_a_watched_and_resumed_run_equals_an_unbroken_one(tmp_path):
    data = (fl.rand(20, 1, 8, 8), fl.arange(20) % 2)

    def run(updates, seed=0, **options):
        fl.manual_seed(seed)
        gan = DCGAN((1, 8, 8), width=4, classes=2, norm="spectral")
        trainer = fl.GANTrainer(gan, discriminator_steps=2, extractor=nn.Flatten())
        trainer.fit(data, updates=updates, batch_size=8, progress=False, **options)
        return gan

    unbroken = run(10)
    run(5, out=tmp_path, validation=data)
    assert_same(
        run(10, seed=1, out=tmp_path, validation=data, resume=True).state_dict(), unbroken.state_dict()
    )
    saved, noise = fl.train.load_run(tmp_path).model(), unbroken.noise(4)
    assert_close(saved(noise, 1), unbroken(noise, 1))
    assert list(tmp_path.rglob("samples*.png"))


def test_the_pieces_of_diff_augment(device):
    images = (fl.rand(64, 1, 8, 8, device=device) + 1).requires_grad_()
    cut, moved, tinted = (DiffAugment(name)(images) for name in ("cutout", "translation", "color"))
    assert ((cut == images) | (cut == 0)).all()
    assert (cut == 0).sum((1, 2, 3)).max() == 16
    assert set((moved == 0).sum((1, 2, 3)).tolist()) == {0, 8, 15}
    assert 0.4 < (tinted - images).mean((1, 2, 3)).abs().max() <= 0.5
    (slope,) = fl.autograd.grad(moved.square().sum() / 2, images)
    assert_close(slope.sum(), moved.sum())


def test_small_sets_are_augmented_unless_told_otherwise():
    def augment(count, **options):
        trainer = fl.GANTrainer(DCGAN((1, 2, 2), width=4), **options)
        trainer.fit(fl.rand(count, 1, 2, 2), updates=1, progress=False)
        return trainer.diff_augment

    assert isinstance(augment(100), DiffAugment)
    assert augment(100, diff_augment=False) is None
    assert augment(6000) is None


def table_with_a_gap():
    table = fl.rand(8, 3)
    table[2, 1] = fl.nan
    return table


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DCGAN((28, 28)), r"must be \(channels, height, width\)"),
        (lambda: DCGAN((1, 0, 8)), "positive integers"),
        (lambda: DCGAN((1, 8, 8), norm="group"), "norm must be one of"),
        (lambda: MLPGAN(2).sample(-1), "number of samples"),
        (lambda: MLPGAN(2).sample(2, 1), "takes no labels"),
        (lambda: MLPGAN(2, classes=3).sample(2, [0, 1, 2]), "one integer, or 2"),
        (lambda: MLPGAN(2, classes=3).sample(2, 3), "label 3"),
        (lambda: MLPGAN(2, classes=3).sample(2, -1), "label -1"),
        (lambda: fitted(MLPGAN(2, classes=3), fl.rand(8, 2)), "needs labels"),
        (lambda: fitted(MLPGAN(2, classes=3), (fl.rand(8, 2), fl.arange(8))), "label 7"),
        (lambda: fitted(MLPGAN(2), fl.rand(8, 3)), r"shape \(2,\), but the data's is \(3,\)"),
        (lambda: fitted(fl.gan.GAN(nn.Linear(1, 2), nn.Linear(3, 1), 1), fl.rand(8, 3)), r"shape \(2,\)"),
        (lambda: fitted(MLPGAN(3), table_with_a_gap()), "NaN or an infinity in column 1"),
        (lambda: fl.gan.GAN(nn.Linear(1, 1), nn.Sequential(nn.Linear(1, 1), nn.Sigmoid()), 1), "Sigmoid"),
        (lambda: fl.GANTrainer(MLPGAN(2), "wgan"), "must be one of minimax"),
        (lambda: fl.GANTrainer(DCGAN((1, 8, 8), norm="batch"), "wasserstein"), "batch norm mixes"),
        (lambda: fl.GANTrainer(MLPGAN(2), optimizers=fl.GANTrainer(MLPGAN(2)).optimizers), "first optimizer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
