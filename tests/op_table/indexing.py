from support.cases import Case
from support.inputs import DTYPES, bools, given, ints, normal, small

# Into a 4x5x6 tensor. Each is read, and written with a scalar and with a tensor.
DISTINCT_KEYS = [
    "1",
    "-1, 2, -3",
    "1:3",
    ":, ::2",
    "..., 1:-1:3",
    "None, 1, ..., None, 2:",
    "-100:100, 3:2",
    "2:, 7:",
    "()",
    "[2, 0]",
    ":, [-1, 1]",
    "i",
    "..., i",
    "i, j",
    "i, :, j",
    "i, 1",
    "1, :, j",
    "i[:, None], j",
    "1:, i, None, j",
    ":, i[:, None], j",
    "i, j, j",
    "i[0]",
    "i[:0]",
    "i.int()",
    "m",
    "m[:, 0]",
    ":, m[0]",
    "m, 2:4",
    "x > 0",
    "x > 100",
    "[True, False, True, True]",
]
INDICES = {"i": given([2, 0, -1], "int64"), "j": given([1, -1, 2], "int64"), "m": bools(4, 5)}


def keyed(source, key):
    used = {name: spec for name, spec in INDICES.items() if name in key}
    return Case(source.format(key), x=(4, 5, 6), **used)


CASES = [
    *(keyed("x[{}]", key) for key in DISTINCT_KEYS),
    *(keyed("y, z = x * 1, x * 1; y[{0}] = 2.5; z[{0}] = x[{0}].exp(); y, z", key) for key in DISTINCT_KEYS),
    Case("y = x.clone(); y[i] = v; y[:, 1] = v[:4]; y", x=(4, 6), i=INDICES["i"], v=(6,)),
    Case("y = x.clone(); y[i] += v; y[y < 0] *= 2; y", x=(4, 6), i=INDICES["i"], v=(6,)),
    Case("y = x.clone(); y[m] = v; y", x=(4, 5), m=INDICES["m"], v=()),
    Case("y = x.clone(); y[1][i] = v; y", x=(3, 6), i=INDICES["i"], v=(3,)),
    Case("y = x.clone(); y[0] = v; y", x=(3, 6), v=(1, 1, 6)),
    Case("y = x.clone(); y[0] = v; y[1] = 2.7; y", x=ints(0, 9, 3, 6), v=small("float32", 6)),
    Case("x[None], x[...], x[()]", x=()),
    Case("x[i]", x=(7, 19), i=ints(-7, 7, 3, 11)),
    Case("x[i]", x=(1000, 67), i=ints(0, 1000, 5003)),
    Case("x.t()[i], x[1:, ::2][:, i]", x=(7, 9), i=ints(0, 5, 11)),
    Case("x[lib.arange(9, device=device), x.argmax(1)]", x=(9, 7)),
    *(Case(f"x.gather({axis}, i)", x=(4, 5, 6), i=ints(0, 4, 3, 4, 5)) for axis in (0, 1, -1)),
    Case("x.gather(1, i)", x=(3, 4), i=ints(0, 4, 3, 37)),
    Case("x.gather(1, i.expand(3, 9)), x.t().gather(1, i[:, :4] % 3)", x=(3, 4), i=ints(0, 4, 1, 9)),
    Case(
        "x.gather(1, i.expand(3, 9)), x.scatter_add(1, i.expand(3, 4), x)",
        x=(3, 4),
        i=ints(0, 4, 3, 1),
        twice=False,
    ),
    Case("x.gather(1, i)", x=(3, 4), i=ints(0, 4, 3, 0)),
    *(Case(f"x.gather({axis}, i)", x=(301, 303), i=ints(0, 301, 301, 303)) for axis in (0, 1)),
    *(Case(f"x.index_select({axis}, i)", x=(4, 5, 19), i=ints(0, 4, 7)) for axis in (0, 1, -1)),
    *(Case(f"x.scatter_add({a}, i, v)", x=(4, 5), i=ints(0, 4, 4, 5), v=(4, 5)) for a in (0, 1)),
    Case("x.scatter_add(0, i, v)", x=(5,), i=ints(0, 5, 1001), v=(1001,), ulps=256),
    Case("x.scatter_add(0, i, v)", x=(1000,), i=ints(0, 1000, 100_003), v=(100_003,), ulps=128),
    Case("x.scatter_add(1, i, v)", x=(4, 5), i=ints(0, 5, 2, 3), v=small("float32", 3, 4).fixed()),
    Case(
        "x.scatter(1, i, v), x.scatter(1, i, value=2.0)",
        x=(2, 5),
        i=given([[4, 0], [1, 2]], "int64"),
        v=(2, 2),
    ),
    Case("x.scatter(0, i, v)", x=ints(0, 9, 3, 4), i=ints(0, 3, 9, 4), v=ints(0, 99, 9, 4)),
    Case("F.embedding(i, w), F.embedding(i, w, padding_idx=-2)", i=ints(0, 4, 3, 5), w=(4, 19), twice=False),
    Case("F.embedding(i, w, scale_grad_by_freq=True)", i=ints(0, 4, 3, 5), w=(4, 19), twice=False),
    Case("v = w.clone(); F.embedding(i, v, max_norm=2.0), v", i=ints(0, 4, 5), w=normal(9, 5).fixed()),
    Case("F.one_hot(i), F.one_hot(i[0, 0], 9), F.one_hot(i[:0], 2)", i=ints(0, 5, 3, 7)),
    Case("x.nonzero(), (x > 5).nonzero(), x[0, 0].nonzero()", x=ints(0, 2, 5, 7)),
    Case("x.nonzero(as_tuple=True), lib.where(x)", x=bools(5, 7)),
    *(
        Case(
            "y = x.clone(); y[i[0, :1]] = x[1]; y, x[i], x.gather(0, i), x.scatter_add(0, i, x)",
            x=small(dtype, 5, 19),
            i=ints(0, 5, 5, 19),
        )
        for dtype in DTYPES
    ),
]
