"""Normalisation, gates, cross-entropy, and the chains of layers that the planner fuses."""

from math import inf

from support.cases import Case
from support.inputs import FLOATS, given, ints, normal, positive, uniform

TRAIN = "F.batch_norm({}, mean, var, gain, bias, True)"
NORM_SHAPES = [(7, 19), (2, 3), (4, 3, 11), (3, 16, 5, 7), (2, 1, 9, 9), (1, 5, 3, 1), (2, 3, 3, 4, 5)]
LARGE_NORM_SHAPES = [(32, 32, 14, 14), (9, 67, 13, 11), (5003, 20)]


def norm(source, x, channels=None, ulps=128, **inputs):
    """Also returns the running statistics."""
    channels = channels or getattr(x, "shape", x)[1]
    inputs.update(mean=normal(channels).fixed(), var=positive(channels).fixed())
    return Case(f"{source}, mean, var", x=x, gain=(channels,), bias=(channels,), ulps=ulps, **inputs)


def block(source, x, w):
    """A convolution under batch norm."""
    return norm(source.format(TRAIN.format("F.conv2d(x, w, padding=1)")), x, w[0], 512, w=w)


def loss(options, x, labels):
    return Case(f"F.cross_entropy(x, labels{options})", x=x, labels=labels)


BATCH_NORM = [
    *(norm(TRAIN.format("x"), shape) for shape in NORM_SHAPES + LARGE_NORM_SHAPES),
    *(norm("F.batch_norm(x, mean, var, gain, bias)", shape) for shape in NORM_SHAPES[::3]),
    norm("F.batch_norm(x, mean, var, gain, None, True, momentum=0.7, eps=0.1)", (4, 3, 5)),
    norm("F.batch_norm(x, mean, var, None, bias, True, 1.0)", (4, 3, 5)),
    norm("F.batch_norm(x, None, None, training=True)", (4, 3, 5)),
    norm("F.batch_norm(x, mean, var, eps=0.1)", (1, 3)),
    norm(TRAIN.format("x") + ".relu()", (3, 19, 5, 7)),
    norm(TRAIN.format("x.mT[1:]"), (4, 5, 5)),
    norm(TRAIN.format(TRAIN.format("x").replace("mean, var", "None, None") + ".tanh()"), (9, 5)),
    norm(TRAIN.format("x"), normal(8, 16, 5, 5).to("bfloat16")),
    norm("F.batch_norm(x, mean, var, gain, bias)", normal(8, 16, 5, 5).to("bfloat16")),
    Case("F.batch_norm(x, None, None, training=True)", x=normal(9, 5, 7).to("float64")),
    Case("F.batch_norm(x, None, None, training=True)", x=given([[3.0, 0.0]] * 4)),
]

BLOCKS = [
    block("{}.relu()", (3, 16, 6, 6), (16, 16, 3, 3)),
    block("F.max_pool2d({}.relu(), 2)", (3, 1, 8, 8), (19, 1, 3, 3)),
    block("({} + x).relu()", (3, 16, 5, 7), (16, 16, 3, 3)),
    block("F.conv2d({}.relu(), w, padding=1)", (3, 16, 5, 7), (16, 16, 3, 3)),
    block("F.adaptive_avg_pool2d({}.relu(), 1).flatten(1)", (3, 3, 5, 7), (8, 3, 3, 3)),
    block("F.conv2d({}.tanh(), w, padding=1)", (19, 32, 14, 14), (32, 32, 3, 3)),
    block("F.avg_pool2d({}.tanh() + x, 2)", (32, 16, 32, 32), (16, 16, 3, 3)),
]


def affine(source, x, parameter):
    return Case(f"F.{source}", x=x, gain=parameter, bias=parameter, ulps=128)


OTHER_NORMS = [
    *(
        affine("layer_norm(x, gain.shape, gain, bias)", x, x[-1:])
        for x in [(7, 19), (5,), (67, 1031), (3001, 17)]
    ),
    affine("layer_norm(x, (4, 5), gain, bias, 0.1)", (2, 3, 4, 5), (4, 5)),
    affine("layer_norm(x, (5,), gain), F.layer_norm(x, (5,), None, bias)", (3, 5), (5,)),
    affine("layer_norm(x.mT, (19,), gain, bias)", normal(19, 7).to("bfloat16"), normal(19).to("bfloat16")),
    *(affine("group_norm(x, 2, gain, bias)", x, x[1:2]) for x in [(3, 8), (2, 6, 5, 7), (9, 34, 13, 11)]),
    affine("layer_norm(x, (1,), gain, bias)", (3, 1), (1,)),
    affine("group_norm(x, 1, gain, bias), F.group_norm(x, 4, gain, None, 0.1)", (3, 4, 2), (4,)),
    Case("F.group_norm(x, 1), F.instance_norm(x)", x=(2, 3, 11), ulps=128),
]

GATES = [
    *(Case(f"F.gelu(x * 3, approximate='{kind}')", x=(9, 37)) for kind in ("none", "tanh")),
    Case("F.glu(x), F.glu(x, 0)", x=(4, 38)),
]

CROSS_ENTROPY = [
    *(loss("", (n, c), ints(0, c, n)) for n, c in ((1, 1), (7, 2), (64, 10), (5, 37), (3, 1031))),
    *(loss(", reduction='none'", (n, c), ints(0, c, n)) for n, c in ((5003, 10), (67, 5003))),
    *(loss(f", reduction='{r}'", (9, 5), ints(0, 5, 9)) for r in ("sum", "none")),
    *(loss(f", ignore_index=2, reduction='{r}'", (19, 4), ints(0, 4, 19)) for r in ("mean", "none")),
    loss("", (3, 4), given([1, -100, 3], "int64")),
    loss(", ignore_index=255", (3, 4), given([1, 255, 3], "int64")),
    loss("", normal(2, 4).fixed(), given([-100, -100], "int64")),
    loss(", reduction='sum'", (0, 4), ints(0, 4, 0)),
    loss("", (5,), ints(0, 5)),
    loss(", reduction='none'", (2, 5, 3, 4), ints(0, 5, 2, 3, 4)),
    loss("", (2, 5, 7), ints(0, 5, 2, 7)),
    loss("", (9, 5), ints(0, 5, 9).to("uint8")),
    *(loss("", normal(33, 10).to(dtype), ints(0, 10, 33)) for dtype in FLOATS[::2]),
    loss(", reduction='none'", given([[1e30, -1e30, 0], [1e4, 1e4, -1e4]]), given([1, 0], "int64")),
    loss(", reduction='none'", given([[-inf, 1, 2], [0, -inf, -inf]]), given([1, 0], "int64")),
    loss(", reduction='none'", uniform(1e4, 1e4 + 3, 9, 19).to("float64"), ints(0, 19, 9)),
    loss(", reduction='none'", given([[1e6, 1e6 + 1, 1e6 - 2]]), given([0], "int64")),
    Case("F.cross_entropy(x.t()[1:], labels[::2])", x=(5, 7), labels=ints(0, 5, 12)),
    Case("F.cross_entropy(x, x.argmin(1))", x=(9, 5)),
    Case("F.dropout(x, 0.5, training=False), F.dropout(x, 0.0), F.dropout(x, 1.0)", x=(9, 5)),
    Case("F.leaky_relu(x), F.leaky_relu(x, -0.5), F.leaky_relu(x * 2, 0.2, inplace=True)", x=(9, 5)),
]

CASES = BATCH_NORM + BLOCKS + OTHER_NORMS + GATES + CROSS_ENTROPY
