"""Data-parallel training. The test starts this file on two ranks."""

import sys
from pathlib import Path

import numpy as np

import fuselet as fl
from fuselet import nn
from support.mpi import launch

IMAGES = np.random.default_rng(0).uniform(0, 255, (21, 1, 8, 8)), np.arange(21) % 2


def train_dcgan(updates, **options):
    fl.manual_seed(fl.distributed.rank() + updates * options.get("resume", False))
    gan = fl.gan.DCGAN((1, 8, 8), width=4, classes=np.int64(2), norm="batch")
    trainer = fl.GANTrainer(gan, discriminator_steps=2, extractor=nn.Flatten())
    trainer.fit(IMAGES, updates=updates, batch_size=4, progress=False, **options)
    return gan.state_dict()


class Constant(nn.Module):
    """A generator that ignores its noise, which differs between one process and two."""

    def __init__(self):
        super().__init__()
        self.image = nn.Parameter(fl.rand(1, 8, 8))

    def forward(self, noise):
        return self.image.expand(len(noise), -1, -1, -1)


def train_without_noise(batch_size):
    fl.manual_seed(fl.distributed.rank())
    judge = nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.Tanh(), nn.Linear(5, 1))
    gan = fl.gan.GAN(Constant(), judge, 1)
    optimizers = [fl.optim.SGD(net.parameters(), lr=0.1) for net in (gan.generator, judge)]
    trainer = fl.GANTrainer(gan, optimizers=optimizers, r1=1.0)
    trainer.fit(IMAGES[0] / 255, 2, batch_size=batch_size, progress=False)
    return gan.state_dict()


def test_ranks_share_one_gan_resume_exactly_and_match_one_process(tmp_path):
    with launch(__file__, tmp_path) as process:
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    first, second = fl.load(tmp_path / "0"), fl.load(tmp_path / "1")
    for other in second["unbroken"], first["resumed"], fl.train.load_run(tmp_path / "run").weights:
        assert [key for key, value in first["unbroken"].items() if not fl.equal(value, other[key])] == []
    assert list((tmp_path / "run" / "pictures").glob("samples-*.png"))
    for key, alone in train_without_noise(8).items():
        np.testing.assert_allclose(first["still"][key].numpy(), alone.numpy(), atol=1e-5, err_msg=key)


if __name__ == "__main__":
    fl.distributed.init()
    watched = {"out": Path(sys.argv[1], "run"), "validation": IMAGES}
    train_dcgan(5, **watched)
    results = {"unbroken": train_dcgan(8), "resumed": train_dcgan(8, resume=True, **watched)}
    fl.save(results | {"still": train_without_noise(4)}, Path(sys.argv[1], str(fl.distributed.rank())))
