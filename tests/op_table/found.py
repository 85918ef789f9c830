"""The smallest cases of what random calls and programs have found."""

from support.cases import Case, spared_the_stand_in
from support.inputs import bools, given, small

CASES = spared_the_stand_in(
    [
        Case("x.all([]), x.any([]), y.all([], True)", x=bools(2, 3), y=small("uint8", 3)),
        Case("x.atanh(), x.acosh(), x.asinh(), x.logit()", x=given([0, 1, 2, 255], "uint8")),
        Case("x.div(y, rounding_mode='trunc')", x=(3,), y=given([0.0, 0.5, -0.1]), twice=False),
        Case("F.cosine_similarity(x, y.double()), F.pairwise_distance(x, y.double())", x=(3, 5), y=(3, 5)),
        Case("x.max(i, True), x.median(i)", x=(3, 5), i=given(1, "int64")),
        Case("lib.div(1, x), lib.sub(2, x, alpha=3), lib.add(2, x), lib.mul(2, x)", x=(5,)),
        Case("x.round(decimals=1), x.round(decimals=-1)", x=given([0.26, -14.44, 26.0]), twice=False),
        Case("x.clone(memory_format=None), lib.ones_like(x, memory_format=None)", x=(5,)),
    ]
)
