from math import inf, nan

from support.cases import Case, spared_the_stand_in
from support.inputs import DTYPES, given, ints, normal, small, sprinkled, ties, uniform

ODD = [nan, inf, -inf, 0.0, -0.0]

CASES = [
    Case("x.sort(), x.sort(0, True), x.argsort(1)", x=(3, 4, 7)),
    Case("x.sort(), x.topk(1), x.cumsum(0), x.cumprod(-1), x.cummax(0)", x=()),
    Case("x.sort(), x.sort(0), x.topk(0), x.cumsum(0), x.cumsum(1), x.cummin(1)", x=(0, 3)),
    *(
        Case("x.sort(stable=True), x.sort(descending=True, stable=True)", x=x)
        for x in (sprinkled(ODD, 3, 50), sprinkled(ODD, 2, 2100), ties(40_001))
    ),
    *spared_the_stand_in(
        Case("x.sort(stable=True), x.cumsum(1), x.cummax(0)", x=small(t, 3, 101).fixed()) for t in DTYPES
    ),
    Case("x.sort(stable=True)", x=ints(-(2**62), 2**62, 300)),
    Case("x.topk(3), x.topk(2, 0, largest=False), x.topk(10)", x=(5, 10)),
    Case("x.topk(5), x.topk(40, largest=False)", x=(2, 1100)),
    Case("x.topk(1500)", x=normal(50_000).to("float64")),
    Case("x.topk(3).values, x.topk(3, largest=False).values", x=sprinkled(ODD, 9, 100, share=0.03).fixed()),
    Case("lib.searchsorted(x.sort().values, v, right=True)", x=ties(3, 9).fixed(), v=ties(3, 5).fixed()),
    Case("x.cumsum(0), x.cumsum(1), x.cumsum(-1, dtype=lib.float64)", x=(3, 19, 5)),
    Case("x.cumsum(0), x.t().cumsum(0)", x=(70, 9)),
    Case("y = x * 1; y.cumsum_(0); y", x=(1500,)),
    Case("x.cumsum(0), x.cumsum(1)", x=uniform(0, 1, 1100, 1100)),
    Case("x.cumprod(0), x.cumprod(1)", x=(3, 7)),
    Case("x.cumprod(1)", x=given([[2, 0, 3, 0, 5], [0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])),
    Case("x.cummax(1), x.cummin(0)", x=(4, 37)),
    Case("x.cummax(1), x.cummin(1)", x=sprinkled(ODD, 4, 37, share=0.1)),
]
