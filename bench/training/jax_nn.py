"""The layers that the workloads use, in channels-last JAX, under PyTorch's names.

A layer keeps its arrays in `parameters` and `statistics`. While a step is traced, these
dictionaries hold its tracers.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


class Module:
    def __init__(self) -> None:
        self.parameters: dict[str, Any] = {}
        self.statistics: dict[str, Any] = {}

    def __call__(self, x: Array) -> Array:
        return self.forward(x)

    def forward(self, x: Array) -> Array:
        raise NotImplementedError

    def children(self) -> list["Module"]:
        return [value for value in vars(self).values() if isinstance(value, Module)]

    def modules(self) -> Iterator["Module"]:
        yield self
        for child in self.children():
            yield from child.modules()


class Sequential(Module):
    def __init__(self, *layers: Module) -> None:
        super().__init__()
        self.layers = layers

    def children(self) -> list[Module]:
        return list(self.layers)

    def forward(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer(x)
        return x


class Product(Module):
    """Computes in its input's type. `shape` is that of PyTorch's weight."""

    def __init__(self, shape: tuple[int, ...], outputs: int, bias: bool) -> None:
        super().__init__()
        self.shape = shape
        if bias:
            self.parameters["bias"] = np.zeros(outputs, np.float32)

    def from_torch_layout(self, weight: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def multiply(self, x: Array, weight: Array) -> Array:
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        y = self.multiply(x, self.parameters["weight"].astype(x.dtype))
        return y + self.parameters["bias"].astype(x.dtype) if "bias" in self.parameters else y


class Linear(Product):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__((outputs, inputs), outputs, bias=True)

    def from_torch_layout(self, weight: np.ndarray) -> np.ndarray:
        return weight.T

    def multiply(self, x: Array, weight: Array) -> Array:
        # PyTorch's default allows TF32 in convolutions but not in products.
        return jnp.dot(x, weight, precision="highest" if x.dtype == jnp.float32 else None)


class Conv2d(Product):
    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0, bias: bool = True
    ) -> None:
        super().__init__((outputs, inputs, size, size), outputs, bias)
        self.strides, self.padding = (stride, stride), [(padding, padding)] * 2

    def from_torch_layout(self, weight: np.ndarray) -> np.ndarray:
        return weight.transpose(2, 3, 1, 0)

    def multiply(self, x: Array, weight: Array) -> Array:
        return lax.conv_general_dilated(
            x, weight, self.strides, self.padding, dimension_numbers=CHANNELS_LAST
        )


class ConvTranspose2d(Product):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, padding: int, bias: bool) -> None:
        super().__init__((inputs, outputs, size, size), outputs, bias)
        self.strides, self.padding = (stride, stride), [(size - 1 - padding,) * 2] * 2

    def from_torch_layout(self, weight: np.ndarray) -> np.ndarray:
        return weight.transpose(2, 3, 0, 1)[::-1, ::-1]

    def multiply(self, x: Array, weight: Array) -> Array:
        return lax.conv_transpose(x, weight, self.strides, self.padding, dimension_numbers=CHANNELS_LAST)


class LSTM(Module):
    def __init__(self, inputs: int, units: int, batch_first: bool) -> None:
        super().__init__()
        assert batch_first
        self.units, self.from_input, self.from_state = (
            units,
            Linear(inputs, 4 * units),
            Linear(units, 4 * units),
        )

    def forward(self, x: Array) -> Any:
        def advance(state: tuple[Array, Array], terms: Array) -> tuple[tuple[Array, Array], Array]:
            h, c = state
            i, f, g, o = jnp.split(terms + self.from_state(h), 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((len(x), self.units), x.dtype)
        # A loop on the GPU waits for the host at every turn.
        unroll = jax.default_backend() != "cpu"
        state, y = lax.scan(advance, (zeros, zeros), self.from_input(x.swapaxes(0, 1)), unroll=unroll)
        return y.swapaxes(0, 1), state


class BatchNorm2d(Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        zeros, ones = np.zeros(channels, np.float32), np.ones(channels, np.float32)
        self.parameters = {"scale": ones, "bias": zeros}
        self.statistics = {"mean": zeros, "variance": ones}

    def forward(self, x: Array) -> Array:
        wide = x.astype(jnp.float32)
        mean = wide.mean((0, 1, 2))
        variance = jnp.square(wide).mean((0, 1, 2)) - mean**2  # One pass, as in Flax.
        batch = {"mean": mean, "variance": variance}
        self.statistics = jax.tree.map(lambda a, b: 0.9 * a + 0.1 * b, self.statistics, batch)
        scale = self.parameters["scale"] * lax.rsqrt(variance + 1e-5)
        return ((wide - mean) * scale + self.parameters["bias"]).astype(x.dtype)


class Dropout(Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.statistics = {"rate": np.float32(rate), "key": jax.random.key(0)}

    def forward(self, x: Array) -> Array:
        rate, (key, next_key) = self.statistics["rate"], jax.random.split(self.statistics["key"])
        self.statistics = {"rate": rate, "key": next_key}
        kept = jax.random.bernoulli(key, 1 - rate, x.shape)
        return jnp.where(kept, x / (1 - rate), 0).astype(x.dtype)


class MaxPool2d(Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Array) -> Array:
        # This has a faster gradient than `lax.reduce_window`.
        batch, height, width, channels = x.shape
        size = self.size
        return x.reshape(batch, height // size, size, width // size, size, channels).max((2, 4))


class AdaptiveAvgPool2d(Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        assert size == 1

    def forward(self, x: Array) -> Array:
        return x.mean((1, 2), keepdims=True)


class Flatten(Module):
    def forward(self, x: Array) -> Array:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


class ReLU(Module):
    def __init__(self, inplace: bool) -> None:
        super().__init__()

    def forward(self, x: Array) -> Array:
        return jax.nn.relu(x)


class LeakyReLU(Module):
    def __init__(self, slope: float, inplace: bool) -> None:
        super().__init__()
        self.slope = slope

    def forward(self, x: Array) -> Array:
        return jax.nn.leaky_relu(x, self.slope)


class Tanh(Module):
    def forward(self, x: Array) -> Array:
        return jnp.tanh(x)
