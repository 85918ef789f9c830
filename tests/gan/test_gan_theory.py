"""Goodfellow et al.'s propositions on a line, and the coverage of a ring of Gaussians."""

import math

import numpy as np
import pytest

import fuselet as fl
from fuselet import nn


def trained_against_a_fixed_generator(mean, deviation):
    """The data is standard normal, and the generator gives a normal of this mean and deviation."""
    maker, judge = nn.Linear(1, 1), nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
    nn.init.constant_(maker.weight, deviation)
    nn.init.constant_(maker.bias, mean)
    gan = fl.gan.GAN(maker, judge, 1)
    trainer = fl.GANTrainer(gan, "minimax", lr=0, discriminator_lr=0.02, schedule="linear")
    history = trainer.fit(fl.randn(50_000, 1), epochs=10, batch_size=500, progress=False)
    return judge, -history["discriminator_loss"][-1]


def density(x, mean, deviation):
    return np.exp(-0.5 * ((x - mean) / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))


def test_the_discriminator_approaches_the_share_of_the_datas_density():
    judge, value = trained_against_a_fixed_generator(1.0, 1.5)
    x = np.linspace(-12, 12, 2401)
    data, fake = density(x, 0, 1), density(x, 1, 1.5)
    best = data / (data + fake)
    verdicts = judge(fl.tensor(x[:, None]).float()).sigmoid().detach().numpy()[:, 0]
    assert np.abs(verdicts - best)[np.abs(x) < 2.5].max() < 0.03
    assert value == pytest.approx(np.trapezoid(data * np.log(best) + fake * np.log1p(-best), x), abs=0.01)


def test_the_value_is_minus_two_log_two_when_the_distributions_agree():
    judge, value = trained_against_a_fixed_generator(0.0, 1.0)
    assert value == pytest.approx(-2 * math.log(2), abs=0.002)
    assert (judge(fl.linspace(-2, 2, 41)[:, None]).sigmoid() - 0.5).abs().max() < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_the_defaults_cover_a_ring_of_gaussians(seed):
    fl.manual_seed(seed)
    angles = fl.arange(8) * (math.pi / 4)
    modes, deviation = 2 * fl.stack([angles.cos(), angles.sin()], 1), 0.05
    gan = fl.gan.MLPGAN(2)
    fl.GANTrainer(gan).fit(modes[fl.randint(8, (8000,))] + deviation * fl.randn(8000, 2), progress=False)
    near = (gan.sample(4000)[:, None] - modes).norm(dim=2) < 3 * deviation
    shares = near.float().mean(0)
    assert shares.min() > 0.05
    assert shares.sum() > 0.7
