from math import inf, nan

from support.cases import Case
from support.inputs import FLOATS, normal, sprinkled

# (m, k, n): around the register tiles, then past the cache blocks and into the libraries.
SIZES = [
    *((1, 1, 1), (1, 37, 1), (1, 19, 70), (70, 19, 1), (5, 1, 17), (6, 8, 16), (7, 9, 17)),
    *((13, 33, 31), (64, 84, 10), (3, 1100, 5), (65, 67, 129)),
    *((64, 784, 256), (257, 515, 263), (2, 40_001, 3), (5003, 3, 50), (9, 130, 4099)),
    *((1, 1025, 1027), (1027, 1025, 1), (512, 1024, 768)),
]
EMPTY = [(0, 3, 4), (3, 0, 4), (3, 4, 0)]


def product(source, **inputs):
    """A long dot product is summed in order, so its error grows with the root of its length."""
    return Case(source, ulps=128, **inputs)


CASES = [
    *(product("x @ y", x=(m, k), y=(k, n)) for m, k, n in SIZES + EMPTY),
    *(product("F.linear(x, w, b)", x=(m, k), w=(n, k), b=(n,)) for m, k, n in SIZES[::2] + EMPTY),
    *(product("F.linear(x, w, b).relu()", x=(m, k), w=(n, k), b=(n,)) for m, k, n in SIZES[1::2]),
    *(  # Rows that nearly fill one or two vectors, and several passes in depth.
        product("F.linear(x, w, b).relu() + 1", x=(m, 4201), w=normal(131, 4201, scale=0.015), b=(131,))
        for m in (7, 13, 32)
    ),
    *(product("x.t() @ y.t()", x=(k, m), y=(n, k)) for m, k, n in SIZES[::3]),
    product("x[1:, 2:] @ y[:-1, 3:]", x=(9, 21), y=(20, 23)),
    product("x[::2, ::3] @ y.flip(0)", x=(9, 21), y=(7, 5)),
    product("x.expand(5, 7) @ y.expand(7, 3)", x=(7,), y=(7, 1)),
    product("x @ x, x @ x.t(), lib.mm(x.t(), x)", x=(9, 9)),
    product("x @ v, u @ x, v @ v, v.dot(v), u.outer(v)", x=(5, 19), u=(5,), v=(19,)),
    product("x.bmm(y)", x=(3, 5, 7), y=(3, 7, 19)),
    product("x.mT @ y.mT", x=(3, 7, 5), y=(3, 19, 7)),
    product("x @ y", x=(37, 33, 65), y=(37, 65, 31)),
    product("x @ y", x=(8, 256, 256), y=(8, 256, 256)),
    product("x @ y", x=(2, 3, 5, 7), y=(7, 4)),
    product("x @ y", x=(5, 7), y=(2, 3, 7, 4)),
    product("lib.matmul(x, y)", x=(2, 1, 5, 7), y=(3, 7, 4)),
    product("x @ v, u @ x", x=(2, 3, 5, 7), u=(5,), v=(7,)),
    product("x @ y", x=(0, 5, 7), y=(0, 7, 4)),
    product("x.transpose(1, 2) @ y.permute(0, 2, 3, 1)", x=(2, 9, 3, 8), y=(2, 9, 3, 8)),
    product("F.linear(x, w), F.linear(x[0, 0], w, b), F.linear(x, w, b)", x=(2, 3, 7), w=(5, 7), b=(5,)),
    product("y = F.linear(x, w, b); y, y.relu()", x=(9, 7), w=(19, 7), b=(19,)),
    product("(x @ y + b).relu(), x @ y + c", x=(9, 7), y=(7, 9), b=(9,), c=(9, 1)),
    product("F.linear(F.linear(x, w, b).relu(), w).tanh()", x=(5, 17), w=normal(17, 17, scale=0.2), b=(17,)),
    product("(x @ y).relu()", x=sprinkled([nan, inf], 13, 9, share=0.05).fixed(), y=normal(9, 19).fixed()),
    *(
        product("F.linear(x, w, b)", x=normal(m, k).to(t), w=normal(n, k).to(t), b=normal(n).to(t))
        for t in FLOATS[::2]
        for m, k, n in ((13, 33, 31), (16, 64, 24), (256, 512, 384))
    ),
    *(product("x @ y", x=normal(3, 5, 7).to(t), y=normal(3, 7, 9).to(t)) for t in FLOATS[::2]),
]
