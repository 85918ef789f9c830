"""The standard DCGAN of Radford et al. in PyTorch, at its fastest: the peer for the quality of samples."""

import time

import numpy as np
import torch
import torch.nn.functional as F

from workloads import LATENT, discriminator, generator

SIDE = 32
BATCH_SIZE = 64


class TorchDCGAN:
    """For images in [0, 1] of up to 32x32. Smaller ones are trained with a black border."""

    def __init__(self, images: np.ndarray) -> None:
        torch.set_flush_denormal(True)
        channels, self.side = images.shape[1:3]
        self.border = (SIDE - self.side) // 2
        self.images = F.pad(torch.tensor(images), [self.border] * 4).mul_(2).sub_(1)
        nets = [net(torch.nn, channels) for net in (generator, discriminator)]
        for weight in (p for net in nets for p in net.parameters() if p.ndim > 1):
            torch.nn.init.normal_(weight, std=0.02)
        self.nets = [net.to(memory_format=torch.channels_last) for net in nets]
        self.optimizers = [torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999), fused=True) for net in nets]
        self.updates = 0

    def fit(self, seconds: float | None = None, updates: int | None = None) -> None:
        start = time.perf_counter()
        while self.updates < updates if seconds is None else time.perf_counter() - start < seconds:
            real = self.images[torch.randint(len(self.images), (BATCH_SIZE,))]
            self.step(real.contiguous(memory_format=torch.channels_last))

    def step(self, real: torch.Tensor) -> None:
        (maker, judge), (maker_optimizer, judge_optimizer) = self.nets, self.optimizers
        fake = maker(torch.randn(len(real), LATENT, 1, 1))
        judge_optimizer.zero_grad()
        (F.softplus(-judge(real)).mean() + F.softplus(judge(fake.detach())).mean()).backward()
        judge_optimizer.step()
        maker_optimizer.zero_grad()
        F.softplus(-judge(fake)).mean().backward(inputs=list(maker.parameters()))
        maker_optimizer.step()
        self.updates += 1

    @torch.no_grad()
    def sample(self, count: int) -> np.ndarray:
        """Batch norm stays in training mode, as in the usual scripts, so stale statistics cannot hurt it."""
        batches = [self.nets[0](noise) for noise in torch.randn(count, LATENT, 1, 1).split(500)]
        inside = slice(self.border, self.border + self.side)
        return (torch.cat(batches)[..., inside, inside] / 2 + 0.5).numpy()
