"""Random sizes and convolutions, as users might bring them."""

import math
import random
from dataclasses import dataclass

Shape = tuple[int, ...]


class Draws(random.Random):
    def size(self, low: float, high: float) -> int:
        """Uniform in the logarithm. One in three is rounded to a power of two, which users are fond of."""
        exponent = self.uniform(math.log2(low), math.log2(max(low, high)))
        return round(2 ** (round(exponent) if self.chance(1 / 3) else exponent))

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def shape(self, rank: int, elements: float) -> Shape:
        """Shares the elements unevenly among the axes, so that some are thin."""
        shares = [self.expovariate(1) for _ in range(rank)]
        return tuple(round(elements ** (share / sum(shares))) for share in shares)

    def extents(self, rank: int) -> Shape:
        """Of a signal, an image or a volume."""
        side = self.size(*{1: (32, 4000), 2: (7, 160), 3: (6, 40)}[rank])
        if self.chance(0.6):
            return (side,) * rank
        return tuple(max(6, round(side * self.uniform(0.6, 1.4))) for _ in range(rank))

    def batch(self, cost_of_one: float, budget: float) -> int:
        return min(1024, self.size(1, min(1024, budget / cost_of_one)))


@dataclass(frozen=True)
class Convolution:
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel - 1) // 2

    @property
    def options(self) -> str:
        """Those that differ from their defaults, as keyword arguments."""
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        values = {name: getattr(self, name) for name in defaults}
        return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])

    def weight_shape(self, rank: int) -> Shape:
        first, second = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        return (first, second // self.groups, *(self.kernel,) * rank)

    def output_extents(self, extents: Shape) -> Shape:
        overhang = self.dilation * (self.kernel - 1) + 1 - 2 * self.padding
        if self.transposed:
            return tuple((extent - 1) * self.stride + overhang for extent in extents)
        return tuple((extent - overhang) // self.stride + 1 for extent in extents)

    def multiplies(self, extents: Shape) -> int:
        places = extents if self.transposed else self.output_extents(extents)
        return math.prod(places) * math.prod(self.weight_shape(len(extents)))


def draw_convolution(draw: Draws, inputs: int, outputs: int, rank: int) -> Convolution:
    kernel = draw.choice({1: (1, 3, 5, 7, 9, 15), 2: (1, 1, 3, 3, 3, 5, 7), 3: (1, 3, 3, 3, 5)}[rank])
    kind = draw.choice(("plain", "plain", "plain", "strided", "dilated", "grouped", "depthwise"))
    if kind == "strided":
        return Convolution(inputs, outputs, kernel, stride=draw.choice((2, 2, 3)))
    if kind == "dilated":
        return Convolution(inputs, outputs, max(3, kernel), dilation=draw.choice((2, 3, 4)))
    if kind == "depthwise":
        return Convolution(inputs, inputs, max(3, kernel), stride=draw.choice((1, 1, 2)), groups=inputs)
    groups = draw.choice([g for g in range(2, 33) if inputs % g == 0] or [1]) if kind == "grouped" else 1
    return Convolution(inputs, math.ceil(outputs / groups) * groups, kernel, groups=groups)
