"""JAX, with the whole step under one `jit` and its state donated."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_nn
from engines import Engine, Settings
from workloads import DROPOUT, Workload, first_weights

Tree = Any


class Model:
    """A net as a pure function of its state: parameters, statistics and Adam's moments."""

    def __init__(self, net: jax_nn.Module, workload: Workload, precision: str) -> None:
        self.net, self.workload, self.precision = net, workload, precision
        self.layers = list(net.modules())

    def first_state(self) -> Tree:
        products = (layer for layer in self.layers if isinstance(layer, jax_nn.Product))
        for position, layer in enumerate(products):
            weight = layer.from_torch_layout(first_weights(position, layer.shape))
            layer.parameters["weight"] = weight
        parameters = [layer.parameters for layer in self.layers]
        zeros = jax.tree.map(np.zeros_like, parameters)
        statistics = [layer.statistics for layer in self.layers]
        state = {"parameters": parameters, "statistics": statistics, "adam": (0, zeros, zeros)}
        return jax.tree.map(jnp.array, state)

    def __call__(self, parameters: Tree, statistics: Tree, x: Array) -> tuple[Array, Tree]:
        for layer, *arrays in zip(self.layers, parameters, statistics, strict=True):
            layer.parameters, layer.statistics = arrays
        y = self.net(x.astype(self.precision)).astype(jnp.float32)
        return y, [layer.statistics for layer in self.layers]

    def updated(self, state: Tree, statistics: Tree, grads: Tree) -> Tree:
        count, means, squares = state["adam"]
        count, (beta1, beta2) = count + 1, self.workload.betas
        means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, grads)
        squares = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, squares, grads)
        rate = self.workload.learning_rate / (1 - beta1**count)
        correction = jax.lax.rsqrt(1 - beta2**count)

        def moved(parameter: Array, mean: Array, square: Array) -> Array:
            return parameter - rate * mean / (jnp.sqrt(square) * correction + 1e-8)

        parameters = jax.tree.map(moved, state["parameters"], means, squares)
        return {"parameters": parameters, "statistics": statistics, "adam": (count, means, squares)}


class Jax(Engine):
    def __init__(self, workload: Workload, settings: Settings) -> None:
        jax.config.update("jax_platforms", settings.device)
        self.models = [Model(net(jax_nn), workload, settings.precision) for net in workload.nets]
        self.states = [model.first_state() for model in self.models]
        step = self.gan_step if workload.is_gan else self.classifier_step
        self.compiled_step = jax.jit(step, donate_argnums=0)
        self.batches = jax.tree.map(host_array, list(workload.batches()))
        if settings.device == "cpu":
            self.batches = jax.device_put(self.batches)

    def classifier_step(self, states: Tree, images: Array, labels: Array) -> tuple[Tree, Array]:
        (model,), (state,) = self.models, states

        def loss_of(parameters: Tree) -> tuple[Array, Tree]:
            logits, statistics = model(parameters, state["statistics"], images)
            chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)
            return -chosen.mean(), statistics

        (loss, statistics), grads = jax.value_and_grad(loss_of, has_aux=True)(state["parameters"])
        return [model.updated(state, statistics, grads)], loss

    def gan_step(self, states: Tree, real: Array, latent: Array) -> tuple[Tree, Array]:
        (generator, discriminator), (maker, judge) = self.models, states
        weight = generator.workload.gradient_penalty

        def generate(parameters: Tree) -> tuple[Array, Tree]:
            return generator(parameters, maker["statistics"], latent)

        def discriminator_loss(parameters: Tree) -> tuple[Array, Tree]:
            on_real, statistics = discriminator(parameters, judge["statistics"], real)
            on_fake, statistics = discriminator(parameters, statistics, fake)
            return jax.nn.softplus(-on_real).mean() + jax.nn.softplus(on_fake).mean(), statistics

        def critic_loss(parameters: Tree) -> tuple[Array, Tree]:
            def score(images: Array) -> Array:
                return discriminator(parameters, judge["statistics"], images)[0].sum()

            slopes = jax.grad(score)(fake + jax.nn.sigmoid(latent[..., :1]) * (real - fake))
            penalty = jnp.square(jnp.sqrt(jnp.square(slopes).sum((1, 2, 3))) - 1).mean()
            return (score(fake) - score(real)) / len(real) + weight * penalty, judge["statistics"]

        def generator_loss(images: Array) -> tuple[Array, Tree]:
            verdict, statistics = discriminator(judge["parameters"], judge["statistics"], images)
            return (-verdict if weight else jax.nn.softplus(-verdict)).mean(), statistics

        fake, pull_back, maker_statistics = jax.vjp(generate, maker["parameters"], has_aux=True)
        judge_loss = jax.value_and_grad(critic_loss if weight else discriminator_loss, has_aux=True)
        (first_loss, statistics), grads = judge_loss(judge["parameters"])
        judge = discriminator.updated(judge, statistics, grads)
        (loss, statistics), fake_grad = jax.value_and_grad(generator_loss, has_aux=True)(fake)
        maker = generator.updated(maker, maker_statistics, *pull_back(fake_grad))
        return [maker, {**judge, "statistics": statistics}], first_loss if weight else loss

    def step(self, images: Any, companions: Any) -> Array:
        self.states, loss = self.compiled_step(self.states, images, companions)
        return loss

    def finish(self) -> None:
        jax.block_until_ready(self.states)

    def set_dropout(self, enabled: bool) -> None:
        for statistics in self.states[0]["statistics"]:
            if "rate" in statistics:
                statistics["rate"] = jnp.float32(DROPOUT * enabled)

    def gpu_name(self) -> str:
        return jax.devices()[0].device_kind


def host_array(array: np.ndarray) -> np.ndarray:
    """Channels-last, and in a type that JAX takes without converting it."""
    array = array.transpose(0, 2, 3, 1) if array.ndim == 4 else array
    return np.ascontiguousarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
