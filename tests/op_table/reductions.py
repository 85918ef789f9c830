from math import inf, nan

from support.cases import Case
from support.inputs import (
    DTYPES,
    FLOATS,
    bools,
    given,
    ints,
    normal,
    positive,
    small,
    sprinkled,
    ties,
    uniform,
)

SMOOTH = ["sum", "mean", "var", "std", "amax", "amin", "logsumexp", "norm"]
KINDS = "x.sum({0}), x.mean({0}), x.var({0}), x.amax({0})"
WINNERS = "x.max({0}), x.min({0}), x.argmax({0}), x.argmin({0})"

# Long and short axes, inside and outside, with vector tails and enough work for threads.
LAYOUTS = [
    ((1031,), 0),
    ((7, 131), 1),
    ((131, 7), 0),
    ((131, 3), 1),
    ((3, 131), 0),
    ((300, 16), 0),
    ((67, 70), 0),
    ((5, 37, 19), 1),
    ((2, 5003), 1),
    ((5003, 2), 0),
    ((400_003,), 0),
    ((3, 100_003), 1),
    ((100_003, 3), 0),
    ((100_003, 3), 1),
    ((3, 100_003), 0),
    ((517, 519), 0),
    ((517, 519), 1),
    ((8192, 64), 0),
    ((9, 1001, 33), 1),
]

CASES = [
    *(Case(f"x.{name}(dim=1), lib.{name}(x, dim=(0, -1), keepdim=True)", x=(3, 5, 7)) for name in SMOOTH),
    Case("x.sum(), x.mean(), x.var(), x.std(), x.norm()", x=(3, 5, 7)),
    Case("x.max(), x.min(), x.amax(), x.argmax(), x.argmin()", x=(3, 5, 7)),
    *(Case(KINDS.format(axis), x=positive(*shape)) for shape, axis in LAYOUTS),
    *(Case(WINNERS.format(axis), x=shape) for shape, axis in LAYOUTS),
    *(Case(WINNERS.format(axis), x=ties(*shape)) for shape, axis in LAYOUTS[::3]),
    *(Case(KINDS.format((0, 2, 3)), x=(4, c, 5, 7)) for c in (1, 3, 16)),
    Case(KINDS.format((0, 2, 3)), x=(16, 24, 31, 31)),
    Case(KINDS.format((0, 2, 4)), x=(2, 3, 4, 3, 5, 2)),
    Case("x = y.permute(2, 0, 1); " + KINDS.format(1) + ", x.argmax(), x.max()", y=(5, 6, 7)),
    Case("x = y[1:, ::3]; " + KINDS.format(1) + ", x.argmin(), x.sum()", y=(5, 61)),
    Case("x = y.expand(9, 5, 7); x.sum(0), x.mean((0, 2)), x.var((0, 1)), x.sum()", y=(5, 1)),
    Case("(x * y).sum(1), (x - y).square().mean()", x=(9, 1, 5), y=(11, 5)),
    Case("x - x.mean(1, keepdim=True), x / x.sum(0), x.sum(0).sum(), x.sum(1).amax()", x=positive(9, 21)),
    Case("x.sum(0), x.mean(0), x.prod(0), x.amax(0), x.max(0), x.argmax(0)", x=(1, 5)),
    Case("x.sum(), x.mean(0), x.prod(), x.max(), x.argmax(), x.sum(-1), x.softmax(0)", x=()),
    Case("x.sum(), x.sum(0), x.sum(1), x.prod(0), x.amax(1), x.norm()", x=(0, 3)),
    Case("x.mean(), x.mean(0), x.any(), x.all(), x.logsumexp(0), x.softmax(0)", x=normal(0, 3).fixed()),
    Case("r = x.max(dim=1, keepdim=True); r.values, r.indices, x.argmin(0, keepdim=True)", x=(4, 5)),
    Case("x.var(1, unbiased=False), x.var(1, correction=2), x.std(0, correction=0)", x=(4, 9)),
    Case("x.var(1, False), x.std(1, True, True), x.var(unbiased=False)", x=(4, 9)),
    Case("x.var(1), x.std(1), x.var(1, unbiased=False)", x=uniform(1e3, 1e3 + 1, 3, 99).fixed()),
    Case("x.prod(), x.prod(1), x.prod(0, keepdim=True)", x=uniform(0.7, 1.3, 3, 37)),
    Case("x.prod(1), x.prod()", x=given([[2, 0, 3], [0, 0, 5], [1, 2, 4]])),
    *(Case(f"x.norm({p}), x.norm({p}, dim=1)", x=(4, 9)) for p in (1, 2, 3, 1.5, "inf", "-inf")),
    Case("x.norm('fro'), lib.norm(x, p=0, dim=0)", x=ties(4, 9).fixed()),
    Case("x.norm(dim=1), x.norm(1, dim=1), x.norm(3, dim=1)", x=given([[0, 0, 0], [0, 3, 4]])),
    Case("x.std(1)", x=given([[2, 2, 2], [0, 3, 4]])),
    Case("x.amax(1), x.amin(0), x.max(), x.min(), x.argmax(), x.argmin()", x=ties(9, 21)),
    *(
        Case(f"{KINDS}, {WINNERS}".format(axis), x=sprinkled(values, 23, 23, share=0.05).fixed())
        for axis in (0, 1)
        for values in ([nan], [inf, -inf])
    ),
    Case(WINNERS.format(1), x=given([[-inf] * 19, [inf] * 19, [nan] * 19]).fixed()),
    *(
        Case("x.sum(), x.sum(0), x.prod(1), x.amax(0), x.amin(1), x.any(1), x.all(0)", x=small(t, 37, 3))
        for t in DTYPES
    ),
    *(Case("x.max(0), x.min(1), x.max()", x=small(t, 37, 19)) for t in DTYPES),
    *(Case("x.argmax(0), x.argmin(1), x.argmax()", x=small(t, 37, 19)) for t in DTYPES[1:4]),
    Case("x.sum(0), x.amax(1), x.argmax(0)", x=ints(-(2**55), 2**55, 37, 19)),
    Case("x.sum(), x.any(), x.all(), x.sum(0)", x=bools(1001, 301)),
    Case("x.any(1), x.all(1), lib.any(x, dim=0, keepdim=True), x.all()", x=ties(37, 2)),
    *(Case(KINDS.format(a), x=positive(301, 9).to(t)) for t in FLOATS[::2] for a in (0, 1)),
    Case("x.sum(dtype=lib.float64), x.mean(0, dtype=lib.float64)", x=(5, 7), twice=False),
    Case("x.sum(1, dtype=lib.float32), x.mean(dtype=lib.float32)", x=ints(0, 9, 5, 7)),
    *(Case(f"x.softmax({a}), x.log_softmax({a})", x=(3, 10, 17)) for a in (0, 1, -1)),
    Case("lib.softmax(x, dim=1), F.log_softmax(x, dim=1)", x=(203, 1001)),
    Case("x.softmax(1), x.log_softmax(1), x.logsumexp(1)", x=normal(5, 19, scale=1e4), twice=False),
    Case("x.softmax(1), x.log_softmax(1), x.logsumexp(1)", x=sprinkled([-inf], 5, 19)),
    Case("x.logsumexp(1)", x=given([[-inf, -inf], [inf, 1], [nan, 1], [inf, -inf]]).fixed()),
    *(Case("x.softmax(1), x.log_softmax(1), x.logsumexp(1)", x=normal(5, 19).to(t)) for t in FLOATS[::2]),
]
