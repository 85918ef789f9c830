"""One update of each objective beside PyTorch's, from the same weights and noise."""

import pytest
import torch
import torch.nn.functional as F

import fuselet as fl
from support.compare import assert_close, to_numpy
from support.twins import assert_same_state, twins

BATCH, LATENT, RATE = 6, 5, 0.1


def generator(library):
    nn = library.nn
    return nn.Sequential(
        *(nn.Linear(LATENT, 36, bias=False), nn.Unflatten(1, (4, 3, 3)), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.ConvTranspose2d(4, 2, 4, 2, 1), nn.Tanh()),
    )


def discriminator(library, spectral=False):
    nn = library.nn
    wrap = nn.utils.spectral_norm if spectral else lambda layer: layer
    return nn.Sequential(
        *(wrap(nn.Conv2d(2, 4, 4, 2, 1)), nn.GroupNorm(1, 4), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), wrap(nn.Linear(36, 1))),
    )


def cross_entropy(scores, target):
    return F.binary_cross_entropy(scores.sigmoid(), torch.full_like(scores, target))


def classic(real, fake):
    return cross_entropy(real, 1) + cross_entropy(fake, 0)


# The discriminator's loss and the generator's, as the papers write them.
GAMES = {
    "minimax": (classic, lambda fake: (1 - fake.sigmoid()).log().mean()),
    "non-saturating": (classic, lambda fake: cross_entropy(fake, 1)),
    "least-squares": (
        lambda real, fake: ((real - 1) ** 2).mean() / 2 + (fake**2).mean() / 2,
        lambda fake: ((fake - 1) ** 2).mean() / 2,
    ),
    "hinge": (
        lambda real, fake: -(real - 1).clamp(max=0).mean() - (-fake - 1).clamp(max=0).mean(),
        lambda fake: -fake.mean(),
    ),
    "wasserstein": (lambda real, fake: fake.mean() - real.mean(), lambda fake: -fake.mean()),
}


def slope_norms(scores, samples):
    return torch.autograd.grad(scores.sum(), samples, create_graph=True)[0].flatten(1).norm(dim=1)


def descend(net, loss):
    net.zero_grad()
    loss.backward()
    torch.optim.SGD(net.parameters(), RATE).step()


@pytest.mark.parametrize(
    ("objective", "r1", "spectral"),
    [
        *[pytest.param(name, 0, False, marks=pytest.mark.large) for name in GAMES if name != "wasserstein"],
        ("wasserstein", 0, False),
        pytest.param("non-saturating", 3, False, marks=pytest.mark.large),
        pytest.param("hinge", 0, True, marks=pytest.mark.large),
        pytest.param("wasserstein", 3, True, marks=pytest.mark.large),
    ],
)
def test_one_update_matches_pytorch(device, objective, r1, spectral):
    our_maker, maker = twins(generator, device)
    our_judge, judge = twins(lambda library: discriminator(library, spectral), device)
    gan = fl.gan.GAN(our_maker, our_judge, LATENT)
    optimizers = (fl.optim.SGD(our_maker.parameters(), RATE), fl.optim.SGD(our_judge.parameters(), RATE))
    real = torch.rand(BATCH, 2, 6, 6) * 2 - 1

    fl.manual_seed(1)
    noise, share = (torch.tensor(to_numpy(x)).float() for x in (gan.noise(BATCH), fl.rand(BATCH, 1, 1, 1)))
    fl.manual_seed(1)
    scalars = fl.GANTrainer(gan, objective, optimizers=optimizers, r1=r1).step(real.numpy())

    judge_loss, maker_loss = GAMES[objective]
    fake = maker(noise)
    real_scores = judge(real.requires_grad_())
    loss = judge_loss(real_scores, judge(fake.detach()))
    assert_close(scalars["discriminator_loss"], loss, 1e-4)
    loss = loss + r1 / 2 * slope_norms(real_scores, real).square().mean()
    if objective == "wasserstein":
        between = (share * real + (1 - share) * fake).detach().requires_grad_()
        loss = loss + 10 * (slope_norms(judge(between), between) - 1).square().mean()
    descend(judge, loss)
    loss = maker_loss(judge(fake))
    descend(maker, loss)

    assert_close(scalars["generator_loss"], loss, 1e-4)
    assert_same_state(our_judge, judge, 1e-4)
    assert_same_state(our_maker, maker, 1e-4)


def small_trainer(**options):
    return fl.GANTrainer(fl.gan.GAN(generator(fl), discriminator(fl), LATENT), **options)


def test_a_generator_step_computes_no_gradient_of_the_discriminators_weights():
    trainer, gradients = small_trainer(), []
    trainer.gan.discriminator[0].weight.register_hook(gradients.append)
    trainer.step(fl.rand(BATCH, 2, 6, 6))
    assert len(gradients) == 1


def test_the_generator_moves_once_in_k_steps():
    trainer = small_trainer(discriminator_steps=3)
    moved = []
    for _ in range(6):
        before = [
            next(net.parameters()).clone() for net in (trainer.gan.generator, trainer.gan.discriminator)
        ]
        scalars = trainer.step(fl.rand(BATCH, 2, 6, 6))
        assert not fl.equal(before[1], next(trainer.gan.discriminator.parameters()))
        moved.append(not fl.equal(before[0], next(trainer.gan.generator.parameters())))
        assert ("generator_loss" in scalars) == moved[-1]
    assert moved == [False, False, True] * 2


def test_each_network_has_its_own_rate():
    trainer = small_trainer(lr=1e-4, discriminator_lr=4e-4)
    assert [optimizer.param_groups[0]["lr"] for optimizer in trainer.optimizers] == [1e-4, 4e-4]


def test_a_sample_of_weight_zero_has_no_effect():
    def updated(last_sample):
        fl.manual_seed(0)
        trainer, real = small_trainer(), fl.rand(BATCH, 2, 6, 6)
        real[-1] = last_sample
        trainer.step((real, None, (fl.arange(BATCH) < BATCH - 1).float()))
        return trainer.gan.discriminator[0].weight

    assert fl.equal(updated(0.0), updated(1.0))


def test_the_average_follows_its_recurrence():
    trainer = small_trainer(average_decay=0.6, lr=0.05)
    expected = 0
    for count in range(20):
        trainer.step(fl.rand(BATCH, 2, 6, 6))
        share = max(0.4, 9 / (9 + count))
        expected = (1 - share) * expected + share * to_numpy(trainer.gan.generator[0].weight)
    assert_close(trainer.gan.best_generator()[0].weight, expected)


def test_the_averages_batch_norm_fits_the_averaged_weights():
    trainer = small_trainer(lr=0.3)
    for _ in range(60):
        trainer.step(fl.rand(BATCH, 2, 6, 6))
    linear, _, norm = list(trainer.gan.best_generator())[:3]
    variances = linear.weight.square().sum(1).reshape(4, 9).mean(1)  # Of a linear map of standard noise.
    assert_close(norm.running_var, variances, 0.04)


def test_the_slope_penalty_of_a_flat_discriminator_has_a_finite_gradient():
    flat = fl.nn.Linear(3, 1)
    fl.nn.init.zeros_(flat.weight)
    penalty = fl.gan.gradient_penalty(flat, fl.rand(4, 3), fl.rand(4, 3))
    penalty.backward()
    assert penalty.item() == 1
    assert flat.weight.grad.isfinite().all()
