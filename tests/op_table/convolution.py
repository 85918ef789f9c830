from math import nan

from support.cases import Case
from support.inputs import FLOATS, normal, sprinkled

# Winograd's transforms magnify rounding some tenfold.
ULPS = 512


def conv(x, w, options="", *, name="conv", form="{}", dtype="float32"):
    """`form` places the call among its neighbours."""
    groups = eval(f"dict({options})").get("groups", 1)
    outputs = w[0] if name == "conv" else w[1] * groups
    call = f"F.{name}{len(w) - 2}d(x, w, b{', ' * bool(options)}{options})"
    shapes = {"x": x, "w": w, "b": (outputs,)}
    return Case(form.format(call), ulps=ULPS, **{k: normal(*v).to(dtype) for k, v in shapes.items()})


def transposed(x, w, options="", **keywords):
    return conv(x, w, options, name="conv_transpose", **keywords)


THREE_BY_THREE = [
    conv((2, 16, 8, 8), (16, 16, 3, 3), "padding=1"),
    conv((3, 17, 9, 7), (19, 17, 3, 3), "padding=1"),
    conv((1, 8, 13, 6), (24, 8, 3, 3)),
    conv((2, 32, 7, 7), (48, 32, 3, 3), "padding=2"),
    conv((2, 16, 5, 11), (32, 16, 3, 3), "padding=(0, 1)"),
    conv((5, 16, 1, 1), (16, 16, 3, 3), "padding=1"),
    conv((5, 16, 3, 3), (16, 16, 3, 3)),
    conv((2, 16, 2, 3), (16, 16, 3, 3), "padding=4"),
    conv((16, 16, 32, 32), (16, 16, 3, 3), "padding=1"),
    conv((9, 32, 28, 28), (32, 32, 3, 3), "padding=1"),
    conv((7, 32, 14, 14), (64, 32, 3, 3), "padding=1"),
    conv((5, 67, 15, 17), (35, 67, 3, 3), "padding=1"),
    conv((16, 128, 8, 8), (128, 128, 3, 3), "padding=1"),
    conv((9, 256, 4, 4), (272, 256, 3, 3), "padding=1"),
    conv((1, 24, 97, 101), (24, 24, 3, 3)),
]

NARROW = [
    conv((1, 1, 1, 1), (1, 1, 1, 1)),
    conv((3, 1, 12, 13), (32, 1, 3, 3), "padding=1"),
    conv((2, 3, 9, 10), (16, 3, 3, 3), "padding=1"),
    conv((3, 1, 14, 14), (6, 1, 5, 5), "padding=2"),
    conv((3, 6, 9, 9), (16, 6, 5, 5)),
    conv((2, 2, 7, 19), (3, 2, 3, 3)),
    conv((2, 19, 7, 9), (1, 19, 3, 3), "padding=1"),
    conv((2, 32, 6, 6), (3, 32, 5, 5), "padding=2"),
    conv((64, 1, 28, 28), (6, 1, 5, 5), "padding=2"),
    conv((37, 6, 14, 14), (16, 6, 5, 5)),
    conv((41, 1, 28, 28), (32, 1, 3, 3), "padding=1"),
    conv((11, 3, 32, 32), (64, 3, 3, 3), "padding=1"),
    conv((3, 3, 61, 67), (64, 3, 7, 7), "stride=2, padding=3"),
]

STRIDED = [
    conv((2, 16, 8, 8), (32, 16, 3, 3), "stride=2, padding=1"),
    conv((2, 5, 11, 10), (7, 5, 3, 3), "stride=2"),
    conv((2, 16, 7, 8), (32, 16, 1, 1), "stride=2"),
    conv((2, 3, 12, 12), (16, 3, 4, 4), "stride=2, padding=1"),
    conv((2, 16, 9, 10), (17, 16, 4, 4), "stride=2, padding=1"),
    conv((2, 4, 11, 13), (5, 4, 2, 3), "stride=(3, 5), padding=(1, 2)"),
    conv((2, 3, 8, 8), (9, 3, 4, 4), "stride=4"),
    conv((3, 32, 4, 4), (1, 32, 4, 4)),
    conv((9, 64, 16, 16), (128, 64, 4, 4), "stride=2, padding=1"),
    conv((16, 32, 16, 16), (64, 32, 3, 3), "stride=2, padding=1"),
    conv((16, 3, 32, 32), (64, 3, 4, 4), "stride=2, padding=1"),
]

OTHER_FILTERS = [
    conv((2, 19, 5, 7), (21, 19, 1, 1)),
    conv((2, 8, 5, 7), (8, 8, 1, 1), "padding=1"),
    conv((8, 128, 14, 14), (256, 128, 1, 1)),
    conv((2, 9, 8, 9), (17, 9, 1, 7), "padding=(0, 3)"),
    conv((2, 16, 8, 9), (16, 16, 2, 2)),
    conv((2, 16, 9, 9), (16, 16, 5, 5), "padding=2"),
    conv((2, 16, 9, 11), (16, 16, 3, 3), "padding=2, dilation=2"),
    conv((2, 3, 13, 11), (5, 3, 3, 2), "stride=2, padding=(3, 1), dilation=(2, 3)"),
    conv((4, 64, 19, 19), (64, 64, 3, 3), "padding=3, dilation=3"),
    conv((2, 3, 7, 8), (5, 3, 3, 5), "padding='same'"),
    conv((2, 3, 7, 8), (5, 3, 3, 3), "padding='valid'"),
    conv((3, 7, 8), (5, 3, 3, 3)),
    conv((0, 3, 7, 8), (5, 3, 3, 3)),
]

GROUPED = [
    conv((2, 6, 7, 8), (9, 2, 3, 3), "padding=1, groups=3"),
    conv((2, 32, 8, 8), (32, 16, 3, 3), "padding=1, groups=2"),
    conv((2, 8, 7, 8), (12, 2, 1, 1), "groups=4"),
    conv((2, 19, 7, 8), (19, 1, 3, 3), "padding=1, groups=19"),
    conv((2, 32, 9, 9), (32, 1, 5, 5), "stride=2, padding=2, groups=32"),
    conv((2, 5, 9, 9), (15, 1, 3, 3), "dilation=2, groups=5"),
    conv((8, 96, 19, 19), (96, 1, 3, 3), "padding=1, groups=96"),
    conv((8, 128, 14, 14), (128, 16, 3, 3), "padding=1, groups=8"),
]

OTHER_RANKS = [
    conv((2, 3, 19), (5, 3, 4)),
    conv((2, 16, 37), (17, 16, 3), "stride=2, padding=3, dilation=2"),
    conv((6, 21), (6, 1, 5), "padding=2, groups=6"),
    conv((8, 64, 501), (64, 64, 5), "padding=2"),
    conv((2, 3, 5, 6, 7), (4, 3, 3, 3, 3), "padding=1"),
    conv((1, 16, 3, 6, 6), (16, 16, 1, 3, 3), "padding=(0, 1, 1)"),
    conv((2, 4, 7, 6, 9), (6, 2, 2, 3, 2), "stride=(2, 1, 3), padding=(1, 0, 1), dilation=2, groups=2"),
    conv((2, 32, 8, 12, 12), (32, 32, 3, 3, 3), "padding=1"),
]

TRANSPOSED = [
    transposed((2, 16, 6, 7), (16, 24, 3, 3), "padding=1"),
    transposed((2, 16, 4, 5), (16, 17, 4, 4), "stride=2, padding=1"),
    transposed((2, 16, 5, 5), (16, 3, 4, 4), "stride=2, padding=1"),
    transposed((3, 10, 1, 1), (10, 16, 4, 4)),
    transposed((2, 5, 4, 5), (5, 7, 3, 3), "stride=2, padding=1, output_padding=1"),
    transposed((2, 5, 4, 5), (5, 7, 2, 1), "stride=(3, 2), output_padding=(2, 0)"),
    transposed((2, 6, 4, 5), (6, 2, 3, 3), "stride=2, padding=2, dilation=2, groups=3"),
    transposed((2, 3, 4, 5), (3, 2, 3, 3), "dilation=3, output_padding=2"),
    transposed((2, 8, 4, 5), (8, 1, 3, 3), "stride=2, groups=8"),
    transposed((2, 3, 9), (3, 5, 4), "stride=3, padding=1"),
    transposed((3, 4, 5), (3, 2, 3, 3), "stride=2"),
    transposed((2, 3, 3, 4, 3), (3, 4, 2, 3, 4), "stride=2, padding=(0, 1, 1)"),
    transposed((9, 128, 8, 8), (128, 64, 4, 4), "stride=2, padding=1"),
    transposed((9, 64, 16, 16), (64, 3, 4, 4), "stride=2, padding=1"),
    transposed((16, 100, 1, 1), (100, 256, 4, 4)),
]

NEIGHBOURS = [
    conv((2, 16, 6, 6), (17, 16, 3, 3), "padding=1", form="{}.relu()"),
    conv((2, 1, 9, 9), (6, 1, 5, 5), form="F.max_pool2d({}.relu(), 2).flatten(1)"),
    conv((2, 16, 6, 6), (16, 16, 3, 3), "padding=1", form="({} + x).relu()"),
    conv((2, 3, 6, 6), (5, 3, 3, 3), form="y = {}; y, y.relu()"),
    conv((2, 3, 6, 6), (5, 3, 3, 3), form="{}.mean((2, 3))"),
    conv((2, 5, 6, 6), (5, 5, 3, 3), "padding=1", form="F.conv2d({}, w)"),
    conv((2, 5, 6, 6), (5, 5, 3, 3), form="x, w = x.mT[..., 1:], w.transpose(0, 1); {}"),
    conv((2, 5, 6, 6), (5, 5, 3, 3), form="x = x[:1].expand(3, 5, 6, 6); {}[1:, ::2]"),
    transposed((2, 16, 4, 4), (16, 8, 4, 4), "stride=2, padding=1", form="{}.relu()"),
    Case("F.conv2d(x, w, stride=2)", x=normal(2, 3, 7, 7).fixed(), w=(4, 3, 3, 3), ulps=ULPS),
    Case("F.conv2d(x, w, padding=1)", x=(2, 16, 7, 7), w=normal(16, 16, 3, 3).fixed(), ulps=ULPS),
    Case(
        "F.conv2d(x, w).relu()",
        x=sprinkled([nan], 2, 3, 5, 5, share=0.05).fixed(),
        w=normal(4, 3, 1, 1).fixed(),
    ),
]

TYPES = [
    case
    for dtype in FLOATS[::2]
    for case in (
        conv((2, 16, 6, 7), (24, 16, 3, 3), "padding=1", dtype=dtype),
        conv((2, 3, 9, 9), (5, 3, 3, 3), "stride=2", dtype=dtype),
        conv((2, 6, 5, 5), (6, 1, 3, 3), "groups=6", dtype=dtype),
        conv((8, 64, 16, 16), (64, 64, 3, 3), "padding=1", dtype=dtype),
        transposed((2, 8, 4, 4), (8, 3, 4, 4), "stride=2, padding=1", dtype=dtype),
    )
]

CASES = [
    *THREE_BY_THREE,
    *NARROW,
    *STRIDED,
    *OTHER_FILTERS,
    *GROUPED,
    *OTHER_RANKS,
    *TRANSPOSED,
    *NEIGHBOURS,
    *TYPES,
]
