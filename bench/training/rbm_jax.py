"""An RBM in JAX, with the whole step under one `jit`, its sweeps in a loop, and its state donated."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn, random, scipy

from engines import Settings
from rbm_engine import RbmEngine
from rbm_workloads import CATEGORIES, LEARNING_RATE, RbmWorkload

State = tuple[Array, Array, Array, Array]  # The weight, both biases, and the chains' hidden states.


def draw(units: str, fields: Array, key: Array) -> Array:
    if units == "gaussian":
        return fields + random.normal(key, fields.shape)
    if units == "categorical":
        chosen = random.categorical(key, fields.reshape(len(fields), -1, CATEGORIES))
        return nn.one_hot(chosen, CATEGORIES).reshape(fields.shape)
    uniform = random.uniform(key, fields.shape)
    if units == "relu":
        return fields - scipy.special.ndtri((1 - uniform) * scipy.special.ndtr(fields))
    if units == "spin":
        return jnp.where(uniform < nn.sigmoid(2 * fields), 1.0, -1.0)
    return (uniform < nn.sigmoid(fields)).astype(jnp.float32)


class Jax(RbmEngine):
    generator = "threefry2x32"

    def __init__(self, workload: RbmWorkload, settings: Settings) -> None:
        jax.config.update("jax_platforms", settings.device)
        jax.config.update("jax_default_matmul_precision", "float32")
        super().__init__(workload, settings)
        w, a, b = (jnp.array(self.arrays[name]) for name in ("weight", "visible_bias", "hidden_bias"))
        self.key = random.key(0, impl=self.generator)
        self.state = w, a, b, draw("bernoulli", self.arrays["batches"][0] @ w + b, self.key)
        # On a GPU, each turn of a loop that is left rolled is launched by the host.
        self.unroll = 25 if settings.device == "cuda" else 1
        task = getattr(self, workload.task)

        def step(state: State, key: Array, data: Array) -> tuple[State, Array, Array]:
            keys = random.split(key, 2 * workload.sweeps + 2)
            return *task(state, data, keys[2:].reshape(-1, 2), keys[1]), keys[0]

        self.compiled_step = jax.jit(step, donate_argnums=0)

    def host_tensor(self, array: np.ndarray) -> Any:
        return jax.device_put(array) if self.settings.device == "cpu" else array

    def weight(self) -> Any:
        return self.state[0]

    def pcd(self, state: State, data: Array, keys: Array, _: Array) -> tuple[State, Array]:
        w, a, b, h = state

        def sweep(carry: tuple[Array, ...], pair: Array) -> tuple[tuple[Array, ...], None]:
            v = draw("bernoulli", carry[2] @ w.T + a, pair[0])
            fields = v @ w + b
            return (v, fields, draw("bernoulli", fields, pair[1])), None

        (v, fields, h), _ = lax.scan(sweep, (data, h, h), keys, unroll=self.unroll)
        signed = jnp.concatenate([nn.sigmoid(data @ w + b), -nn.sigmoid(fields)]) * (
            LEARNING_RATE / len(data)
        )
        a = a + LEARNING_RATE * (data - v).mean(0)
        return (w + jnp.concatenate([data, v]).T @ signed, a, b + signed.sum(0), h), a[0]

    def gibbs(self, state: State, data: Array, keys: Array, _: Array) -> tuple[State, Array]:
        (w, a, b, _), (visible, hidden) = state, self.workload.units

        def sweep(v: Array, pair: Array) -> tuple[Array, None]:
            return draw(visible, draw(hidden, v @ w + b, pair[0]) @ w.T + a, pair[1]), None

        return state, lax.scan(sweep, data, keys, unroll=self.unroll)[0]

    def ais(self, state: State, data: Array, keys: Array, first_key: Array) -> tuple[State, Array]:
        w, a, b, h = state
        a0, b0 = (scipy.special.logit(jnp.clip(self.arrays[f"offset_{i}"], 1e-4, 1 - 1e-4)) for i in (0, 1))
        betas = jnp.linspace(0, 1, len(keys) + 1)

        def anneal(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
            (h, log_weights), (earlier, beta, pair) = carry, inputs
            pull = h @ w.T + (a - a0)
            fields = a0 + beta * pull
            gain = (nn.softplus(fields) - nn.softplus(a0 + earlier * pull)).sum(1)
            gain += (beta - earlier) * (h @ (b - b0))
            v = draw("bernoulli", fields, pair[0])
            return (draw("bernoulli", b0 + beta * (v @ w + (b - b0)), pair[1]), log_weights + gain), None

        start = draw("bernoulli", jnp.broadcast_to(b0, h.shape), first_key), jnp.zeros(len(h))
        (_, log_weights), _ = lax.scan(anneal, start, (betas[:-1], betas[1:], keys), unroll=self.unroll)
        log_base = nn.softplus(a0).sum() + nn.softplus(b0).sum()
        return state, nn.logsumexp(log_weights) - math.log(len(h)) + log_base

    def step(self, images: Any, companions: Any) -> Any:
        self.state, result, self.key = self.compiled_step(self.state, self.key, images)
        return result

    def finish(self) -> None:
        jax.block_until_ready((self.state, self.key))

    def gpu_name(self) -> str:
        return jax.devices()[0].device_kind


class JaxRbg(Jax):
    generator = "rbg"
