from math import inf, nan

from support.cases import Case
from support.inputs import FLOATS, normal, positive, sprinkled, ties

WINDOWS = [
    ((2, 16, 8, 8), "2"),
    ((2, 6, 7, 9), "2"),
    ((3, 1, 6, 6), "2, 1"),
    ((2, 19, 9, 8), "3, 2, 1"),
    ((2, 3, 9, 11), "(2, 3), stride=(3, 1), padding=(1, 0)"),
    ((2, 5, 7, 8), "3, 2, ceil_mode=True"),
    ((2, 5, 5, 5), "2, 2, 1, ceil_mode=True"),
    ((2, 5, 4, 4), "1, 3, ceil_mode=True"),
    ((2, 33, 4, 4), "4"),
    ((1, 2, 19, 35), "17"),
    ((3, 6, 7), "2"),
    ((0, 3, 4, 4), "2"),
    ((16, 32, 28, 28), "2"),
    ((5, 35, 33, 31), "3, 2, 1"),
]
OTHER_RANKS = [
    ("1d", (2, 5, 19), "3, 2, 1"),
    ("1d", (5, 19), "4, ceil_mode=True"),
    ("3d", (2, 3, 4, 6, 5), "2"),
    ("3d", (2, 9, 5, 6, 7), "(2, 3, 3), (1, 2, 3), 1, ceil_mode=True"),
]
ADAPTIVE = [
    ("2d", (2, 19, 7, 5), "1"),
    ("2d", (2, 3, 8, 12), "(4, 3)"),
    ("2d", (2, 3, 7, 10), "(3, 4)"),
    ("2d", (2, 3, 3, 2), "5"),
    ("2d", (3, 7, 5), "(None, 2)"),
    ("2d", (32, 64, 8, 8), "1"),
    ("1d", (2, 3, 11), "4"),
    ("3d", (2, 3, 5, 4, 7), "(2, 2, 3)"),
]
KINDS = ["max", "avg"]

CASES = [
    *(Case(f"F.{kind}_pool2d(x, {window})", x=x) for kind in KINDS for x, window in WINDOWS),
    *(Case(f"F.{kind}_pool{d}(x, {window})", x=x) for kind in KINDS for d, x, window in OTHER_RANKS),
    *(Case(f"F.adaptive_{kind}_pool{d}(x, {size})", x=x) for kind in KINDS for d, x, size in ADAPTIVE),
    Case("F.max_pool2d(x, 3, 2, 1, dilation=2)", x=(2, 5, 9, 11)),
    Case("F.max_pool2d(x, 2, 2, 0, (3, 2), ceil_mode=True)", x=(2, 5, 9, 11)),
    Case("F.max_pool2d(x, 3, 2, 1, return_indices=True)", x=(2, 5, 9, 11)),
    Case("F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)", x=(2, 5, 9, 8)),
    Case("F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)", x=(2, 5, 6, 8)),
    Case("F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)", x=(2, 5, 6, 8)),
    Case("F.avg_pool2d(x, 3, 2, 1, divisor_override=4)", x=(2, 5, 9, 8)),
    Case("F.max_pool2d(x.relu(), 2), F.avg_pool2d(x.mT[..., 1:], 2)", x=(2, 5, 9, 8)),
    *(
        Case(f"F.max_pool2d(x, {window})", x=x)
        for window in ("2", "3, 2, 1", "3, 2, 1, ceil_mode=True")
        for x in (ties(2, 19, 6, 8), sprinkled([nan], 2, 19, 6, 8), sprinkled([-inf], 2, 19, 6, 8, share=0.9))
    ),
    *(
        Case("F.max_pool2d(x, 3, 2, 1, return_indices=True)", x=x)
        for x in (ties(2, 2, 5, 19), sprinkled([nan], 2, 2, 5, 19), sprinkled([-inf], 2, 2, 5, 19, share=0.9))
    ),
    Case("F.lp_pool2d(x, 2, 2), F.lp_pool2d(x, 4, 3, 2, ceil_mode=True)", x=(2, 5, 9, 8)),
    Case("F.lp_pool1d(x, 1.5, 3, 2)", x=positive(2, 19, 11)),
    Case("F.adaptive_max_pool2d(x, 1), F.adaptive_max_pool2d(x, 3)", x=ties(2, 5, 7, 8)),
    Case("F.adaptive_max_pool2d(x, 1)", x=sprinkled([nan, -inf], 2, 5, 7, 8, share=0.03).fixed()),
    Case("F.adaptive_max_pool2d(x, 3)", x=sprinkled([nan], 2, 5, 7, 8, share=0.03).fixed()),
    Case("F.avg_pool2d(x, 3, 2, 1)", x=sprinkled([nan, inf], 2, 19, 6, 8, share=0.05)),
    Case("F.adaptive_avg_pool2d(x, 3)", x=sprinkled([nan, inf], 2, 5, 7, 8, share=0.03)),
    *(
        Case(f"F.{kind}_pool2d(x, {window})", x=normal(2, channels, 7, 8).to(dtype))
        for kind in KINDS
        for dtype in FLOATS[::2]
        for channels, window in ((16, "2"), (5, "3, 2, 1"))
    ),
]
