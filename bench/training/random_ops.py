"""Single operations of random shapes, as expressions for `op_runner`."""

import math
from dataclasses import dataclass

from draws import Convolution, Draws, Shape, draw_convolution

MOST_MULTIPLIES = 4e8
ELEMENTS = 1e5, 4e6


@dataclass(frozen=True)
class Op:
    expression: str
    shapes: dict[str, Shape]

    def __str__(self) -> str:
        sizes = (f"{name} {'x'.join(map(str, shape))}" for name, shape in self.shapes.items())
        return f"{self.expression} with {', '.join(sizes)}"


def tensor_shape(draw: Draws, least_rank: int = 1) -> Shape:
    return draw.shape(draw.randint(least_rank, 4), draw.size(*ELEMENTS))


def image_shape(draw: Draws, rank: int) -> Shape:
    extents = draw.extents(rank)
    channels = draw.size(1, min(512, ELEMENTS[1] / math.prod(extents)))
    each = channels * math.prod(extents)
    return (max(1, min(1024, draw.size(*ELEMENTS) // each)), channels, *extents)


def image_rank(draw: Draws) -> int:
    return draw.choice((1, 2, 2, 2, 2, 3))


def convolution(draw: Draws) -> Op:
    rank = image_rank(draw)
    while True:
        extents, inputs, outputs = draw.extents(rank), draw.size(1, 512), draw.size(3, 512)
        conv = draw_convolution(draw, inputs, outputs, rank)
        if draw.chance(0.15):
            conv = Convolution(inputs, outputs, draw.choice((2, 3, 4, 4)), stride=2, transposed=True)
        moved = inputs * math.prod(extents) + conv.outputs * math.prod(conv.output_extents(extents))
        share = max(conv.multiplies(extents) / MOST_MULTIPLIES, moved / ELEMENTS[1])
        if share <= 1:
            break
    function = f"conv{'_transpose' * conv.transposed}{rank}d"
    shapes = {"x": (draw.batch(share, 1), inputs, *extents), "w": conv.weight_shape(rank)}
    return Op(f"F.{function}(x, w{conv.options})", shapes)


def product(draw: Draws) -> Op:
    batch = (draw.size(2, 256),) if draw.chance(0.25) else ()
    multiplies = draw.size(2e6, MOST_MULTIPLIES) / math.prod(batch)
    while True:
        m, n, k = draw.shape(3, multiplies)
        if math.prod(batch) * max(m * n, m * k, n * k) <= 2 * ELEMENTS[1]:
            break
    flip_a, flip_b = draw.chance(0.3), draw.chance(0.5)
    shapes = {"a": (*batch, *((k, m) if flip_a else (m, k))), "b": (*batch, *((n, k) if flip_b else (k, n)))}
    return Op(f"a{'.mT' * flip_a} @ b{'.mT' * flip_b}", shapes)


def reduction(draw: Draws) -> Op:
    shape = tensor_shape(draw, 2)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if draw.chance(0.5):
        name = draw.choice(("softmax", "log_softmax", "max", "cumsum"))
        return Op(f"x.{name}({draw.choice(long_axes)}){'.values' * (name == 'max')}", {"x": shape})
    axes = tuple(sorted(draw.sample(long_axes, draw.randint(1, min(2, len(long_axes))))))
    name = draw.choice(("sum", "sum", "mean", "var", "amax", "logsumexp", "norm"))
    return Op(f"x.{name}(dim={axes})", {"x": shape})


def elementwise(draw: Draws) -> Op:
    shape = tensor_shape(draw)
    if draw.chance(0.4):
        name = draw.choice(("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "elu", "softplus"))
        return Op(f"F.{name}(x)", {"x": shape})
    other = tuple(size if draw.chance(0.6) else 1 for size in shape)
    form = draw.choice(("x + y", "x * y", "x - y", "lib.maximum(x, y)", "lib.where(x > 0, x, y)"))
    return Op(form, {"x": shape, "y": other})


def rearrangement(draw: Draws) -> Op:
    shape = tensor_shape(draw, 2)
    axis, order = draw.randrange(len(shape)), draw.sample(range(len(shape)), len(shape))
    permuted = tuple(shape[position] for position in order)
    return draw.choice(
        (
            Op(f"x.permute({order}) + y", {"x": shape, "y": permuted}),
            Op(f"lib.cat([x, y], {axis})", {"x": shape, "y": shape}),
            Op(f"lib.stack([x, y], {axis + draw.randrange(2)})", {"x": shape, "y": shape}),
            Op(f"x.flip({axis})", {"x": shape}),
            Op(f"x.roll(3, {axis})", {"x": shape}),
            Op(f"x[{':, ' * axis}::2] * 2", {"x": shape}),
            Op(f"F.pad(x, {tuple(draw.randrange(4) for _ in range(4))})", {"x": image_shape(draw, 2)}),
        )
    )


def pooling(draw: Draws) -> Op:
    rank, kind = image_rank(draw), draw.choice(("max", "avg"))
    kernel, stride = draw.choice(((2, 2), (2, 2), (3, 2), (3, 1), (3, 3), (4, 4), (5, 2)))
    window = f"{kernel}, {stride}, {draw.randint(0, kernel // 2)}"
    resize = draw.choice(("nearest", ("linear", "bilinear", "trilinear")[rank - 1]))
    forms = (
        *[f"F.{kind}_pool{rank}d(x, {window})"] * 3,
        f"F.adaptive_{kind}_pool{rank}d(x, {draw.choice((1, 1, 2, 3))})",
        f"F.interpolate(x, scale_factor={draw.choice((0.5, 1.5, 2))}, mode='{resize}')",
    )
    return Op(draw.choice(forms), {"x": image_shape(draw, rank)})


def normalisation(draw: Draws) -> Op:
    image = image_shape(draw, image_rank(draw))
    images = {"x": image, "w": image[1:2], "b": image[1:2]}
    groups = draw.choice([g for g in range(1, 33) if image[1] % g == 0])
    width = draw.size(16, 4096)
    rows = {"x": (draw.size(*ELEMENTS) // width, width), "w": (width,), "b": (width,)}
    return draw.choice(
        (
            *(Op("F.batch_norm(x, None, None, w, b, True)", shapes) for shapes in (images, images, rows)),
            Op(f"F.group_norm(x, {groups}, w, b)", images),
            Op("F.instance_norm(x, weight=w, bias=b)", images),
            Op("F.layer_norm(x, w.shape, w, b)", rows),
        )
    )


FAMILIES = {
    family.__name__: family
    for family in (convolution, product, reduction, elementwise, rearrangement, pooling, normalisation)
}


def draw_op(family: str, draw: Draws) -> Op:
    """Half of them run backward too."""
    op = FAMILIES[family](draw)
    return Op(f"backward({op.expression})", op.shapes) if draw.chance(0.5) else op
