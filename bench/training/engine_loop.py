"""The training loop as a user writes it. Fuselet and PyTorch both run this code."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from engines import Engine, Settings
from workloads import Library, Net, Workload, first_weights


class Loop(Engine):
    library: Library

    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.workload, self.settings = workload, settings
        if settings.threads:
            self.library.set_num_threads(settings.threads)
        self.nets = [self.place(self.initialised(net(self.library.nn))) for net in workload.nets]
        self.optimizers = [self.adam(net) for net in self.nets]
        self.batches = [tuple(map(self.host_tensor, batch)) for batch in workload.batches()]
        self.classifier_loss = self.compile(self._classifier_loss)
        self.generate = self.compile(self.nets[0])
        self.discriminator_loss = self.compile(self._discriminator_loss)
        self.generator_loss = self.compile(self._generator_loss)

    def initialised(self, net: Net) -> Net:
        with self.library.no_grad():
            for position, weight in enumerate(p for p in net.parameters() if p.ndim > 1):
                weight.copy_(self.library.from_numpy(first_weights(position, tuple(weight.shape))))
            for name, parameter in net.named_parameters():
                if "bias" in name:
                    parameter.zero_()
        return net

    def place(self, net: Net) -> Net:
        return net.to(self.settings.device)

    def adam(self, net: Net, **options: Any) -> Any:
        rate, betas = self.workload.learning_rate, self.workload.betas
        return self.library.optim.Adam(net.parameters(), lr=rate, betas=betas, **options)

    def host_tensor(self, array: np.ndarray) -> Any:
        return self.library.from_numpy(array)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.settings.precision == "float32":
            return contextlib.nullcontext()
        return self.library.autocast(self.settings.device, dtype=self.library.bfloat16)

    def _classifier_loss(self, images: Any, labels: Any) -> Any:
        return self.library.nn.functional.cross_entropy(self.nets[0](images), labels)

    def _verdict_loss(self, images: Any, target: float) -> Any:
        logits = self.nets[1](images)
        targets = self.library.full_like(logits, target)
        return self.library.nn.functional.binary_cross_entropy_with_logits(logits, targets)

    def _discriminator_loss(self, real: Any, fake: Any) -> Any:
        return self._verdict_loss(real, 1.0) + self._verdict_loss(fake, 0.0)

    def _generator_loss(self, fake: Any) -> Any:
        return -self.nets[1](fake).mean() if self.workload.gradient_penalty else self._verdict_loss(fake, 1.0)

    def critic_loss(self, real: Any, fake: Any, share: Any) -> Any:
        """Never compiled, because torch.compile has no second derivatives."""
        critic, between = self.nets[1], fake.lerp(real, share).requires_grad_()
        (slopes,) = self.library.autograd.grad(critic(between).sum(), between, create_graph=True)
        penalty = (slopes.square().sum((1, 2, 3)).sqrt() - 1).square().mean()
        return critic(fake).mean() - critic(real).mean() + self.workload.gradient_penalty * penalty

    def update(self, optimizer: Any, loss_function: Callable[..., Any], *inputs: Any) -> Any:
        optimizer.zero_grad()
        with self.autocast():
            loss = loss_function(*inputs)
        loss.backward()
        optimizer.step()
        return loss

    def step(self, images: Any, companions: Any) -> Any:
        images = images.to(self.settings.device, non_blocking=True)
        companions = companions.to(self.settings.device, non_blocking=True)
        if not self.workload.is_gan:
            return self.update(self.optimizers[0], self.classifier_loss, images, companions)
        with self.autocast():
            fake = self.generate(companions)
        if not self.workload.gradient_penalty:
            self.update(self.optimizers[1], self.discriminator_loss, images, fake.detach())
            return self.update(self.optimizers[0], self.generator_loss, fake)
        share = companions[:, :1].sigmoid()  # The same for every engine, unlike a random number.
        loss = self.update(self.optimizers[1], self.critic_loss, images, fake.detach(), share)
        self.update(self.optimizers[0], self.generator_loss, fake)
        return loss

    def set_dropout(self, enabled: bool) -> None:
        for module in self.nets[0].modules():
            if isinstance(module, self.library.nn.Dropout):
                module.train(enabled)

    def gpu_name(self) -> str:
        return self.library.cuda.get_device_name()
