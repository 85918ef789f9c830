"""Nets of random shapes, as source text that builds them in either library."""

import itertools
import math
from collections.abc import Callable

from draws import Convolution, Draws, Shape, draw_convolution
from workloads import CLASSES
from zoo import PHOTO, Model

MOST_MULTIPLIES = 1.5e9  # In a batch's forward pass. An activation counts as `MOVE` of them.
MOVE = 50
ACTIVATIONS = ("ReLU()",) * 4 + ("LeakyReLU(0.2)", "ReLU6()", "GELU()", "SiLU()", "Tanh()")


def sequence(layers: list[str]) -> str:
    return f"Sequential({', '.join(layers)})"


class Stack:
    """Writes convolutional layers, and follows the shape and cost of one sample through them."""

    def __init__(self, draw: Draws, rank: int) -> None:
        self.draw, self.rank = draw, rank
        self.channels, self.extents = draw.choice((1, 3, 3, draw.size(2, 24))), draw.extents(rank)
        self.sample_shape: Shape = (self.channels, *self.extents)
        self.activation, self.normalises = draw.choice(ACTIVATIONS), draw.chance(0.65)
        self.cost = 0

    def conv(self, conv: Convolution, activates: bool = True) -> list[str]:
        self.cost += conv.multiplies(self.extents)
        self.channels, self.extents = conv.outputs, conv.output_extents(self.extents)
        self.cost += MOVE * self.channels * math.prod(self.extents)
        name = f"Conv{'Transpose' * conv.transposed}{self.rank}d"
        arguments = f"{conv.inputs}, {conv.outputs}, {conv.kernel}{conv.options}"
        layers = [f"{name}({arguments}{', bias=False' * self.normalises})"]
        layers += [f"BatchNorm{self.rank}d({conv.outputs})"] * self.normalises
        return layers + [self.activation] * activates

    def plain(self, outputs: int, kernel: int, activates: bool = True, **options: int) -> list[str]:
        return self.conv(Convolution(self.channels, outputs, kernel, **options), activates)

    def pool(self) -> list[str]:
        if min(self.extents) < 8:
            return []
        kernel, padding = self.draw.choice(((2, 0), (2, 0), (3, 1)))
        self.extents = tuple((extent + 2 * padding - kernel) // 2 + 1 for extent in self.extents)
        return [f"{self.draw.choice(('Max', 'Max', 'Avg'))}Pool{self.rank}d({kernel}, 2, {padding})"]

    def head(self) -> list[str]:
        features = self.channels * math.prod(self.extents)
        if features > 8192 or self.draw.chance(0.5):
            return [f"AdaptiveAvgPool{self.rank}d(1)", "Flatten()", f"Linear({self.channels}, {CLASSES})"]
        hidden = self.draw.size(32, 512)
        self.cost += features * hidden
        return ["Flatten()", f"Linear({features}, {hidden})", self.activation, f"Linear({hidden}, {CLASSES})"]

    def model(self, layers: list[str]) -> Model:
        return Model(sequence(layers), self.sample_shape, self.draw.batch(self.cost, MOST_MULTIPLIES))


def staged(draw: Draws, rank: int, block: Callable[[Stack, int], list[str]]) -> Model:
    """A stem, then stages of blocks that grow wider as pooling shrinks the maps, then a classifier."""
    while True:
        stack, width = Stack(draw, rank), draw.size(6, 96)
        stride = 2 if min(stack.extents) > 48 else 1
        layers = stack.plain(width, draw.choice((3, 3, 5, 7)[: 2 if rank == 3 else 4]), stride=stride)
        for _ in range(draw.randint(2, 4)):
            for _ in range(draw.randint(1, 2)):
                layers += block(stack, width)
            layers += stack.pool()
            width = round(width * draw.uniform(1.2, 2.2))
        layers += stack.head()
        if stack.cost <= MOST_MULTIPLIES and math.prod(stack.extents) > 1:
            return stack.model(layers)


def any_convolution(stack: Stack, width: int) -> list[str]:
    return stack.conv(draw_convolution(stack.draw, stack.channels, width, stack.rank))


def residual_block(stack: Stack, width: int) -> list[str]:
    entry = stack.plain(width, 1) if stack.channels != width else []
    if stack.draw.chance(0.5):
        body = stack.plain(width, 3) + stack.plain(width, 3, False)
    else:
        neck = max(4, width // stack.draw.choice((2, 4)))
        body = stack.plain(neck, 1) + stack.plain(neck, 3) + stack.plain(width, 1, False)
    return [*entry, f"Residual({sequence(body)}, Sequential())", stack.activation]


def separable_block(stack: Stack, width: int) -> list[str]:
    expansion = (
        stack.plain(stack.channels * stack.draw.choice((2, 4, 6)), 1) if stack.draw.chance(0.5) else []
    )
    depthwise = stack.plain(stack.channels, stack.draw.choice((3, 3, 5, 7)), groups=stack.channels)
    return expansion + depthwise + stack.plain(width, 1, not expansion)


def inception_block(stack: Stack, width: int) -> list[str]:
    inputs, branches, outputs = stack.channels, [], 0
    for kernel in (1, 3, 5):
        stack.channels, share = inputs, stack.draw.size(max(2, width / 6), width / 2)
        neck = stack.plain(max(2, share // 2), 1) if kernel > 1 else []
        branches.append(sequence(neck + stack.plain(share, kernel)))
        outputs += share
    stack.channels = outputs
    return [f"Branches({', '.join(branches)})"]


def autoencoder(draw: Draws) -> Model:
    while True:
        stack, depth = Stack(draw, 2), draw.randint(2, 3)
        stack.extents = tuple(math.ceil(extent / 2**depth + 1) * 2**depth for extent in stack.extents)
        stack.sample_shape = (stack.channels, *stack.extents)
        widths = [stack.channels, *(draw.size(8, 48) << level for level in range(depth))]
        layers = []
        for width in widths[1:]:
            layers += stack.plain(width, draw.choice((3, 4, 5)), stride=2)
        for width in reversed(widths[:-1]):
            if draw.chance(0.6):
                layers += stack.plain(width, draw.choice((2, 4, 4)), stride=2, transposed=True)
            else:
                stack.extents = tuple(2 * extent for extent in stack.extents)
                layers += [f"Upsample(scale_factor=2, mode='{draw.choice(('nearest', 'bilinear'))}')"]
                layers += stack.plain(width, 3)
        if stack.cost <= MOST_MULTIPLIES:
            return stack.model(layers)


def dense(draw: Draws) -> Model:
    widths = [draw.size(16, 2048) for _ in range(draw.randint(2, 5))]
    activation, layers, cost = draw.choice(ACTIVATIONS), [], 0
    extra = draw.choice(("", "", "LayerNorm({})", "Dropout(0.2)"))
    for inputs, outputs in itertools.pairwise(widths):
        layers += filter(None, (f"Linear({inputs}, {outputs})", extra.format(outputs), activation))
        cost += inputs * outputs
    source = sequence([*layers, f"Linear({widths[-1]}, {CLASSES})"])
    return Model(source, (widths[0],), draw.batch(cost, MOST_MULTIPLIES))


def recurrent(draw: Draws) -> Model:
    kind, gates = draw.choice((("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("RNN", 1)))
    times, inputs, hidden = draw.size(8, 200), draw.size(4, 256), draw.size(16, 512)
    depth, directions = draw.choice((1, 1, 2)), draw.choice((1, 1, 2))
    layer = f"{kind}({inputs}, {hidden}, {depth}, batch_first=True, bidirectional={directions == 2})"
    cost = times * directions * gates * hidden * (inputs + hidden * (1 + (depth - 1) * (1 + directions)))
    source = sequence([f"LastOutput({layer})", f"Linear({directions * hidden}, {CLASSES})"])
    return Model(source, (times, inputs), draw.batch(cost, MOST_MULTIPLIES))


def classic(draw: Draws) -> Model:
    name = draw.choice(("resnet18", "resnet50", "googlenet"))
    return Model(f"models.{name}()", PHOTO, draw.randint(1, 3))


FAMILIES: dict[str, Callable[[Draws], Model]] = {
    "plain": lambda draw: staged(draw, 2, any_convolution),
    "residual": lambda draw: staged(draw, 2, residual_block),
    "separable": lambda draw: staged(draw, 2, separable_block),
    "inception": lambda draw: staged(draw, 2, inception_block),
    "signal": lambda draw: staged(draw, 1, draw.choice((any_convolution, residual_block))),
    "volume": lambda draw: staged(draw, 3, draw.choice((any_convolution, residual_block))),
    "autoencoder": autoencoder,
    "dense": dense,
    "recurrent": recurrent,
    "classic": classic,
}
