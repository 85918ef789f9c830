from math import inf, nan

from support.cases import Case, spared_the_stand_in
from support.inputs import FLOATS, given, normal, sprinkled, uniform

LINE, IMAGE, VOLUME = (2, 3, 7), (2, 19, 5, 6), (1, 4, 3, 4, 5)

INTERPOLATIONS = [
    (IMAGE, "scale_factor=2"),
    (IMAGE, "(7, 3)"),
    (LINE, "scale_factor=1.7"),
    (LINE, "scale_factor=1.7, recompute_scale_factor=True"),
    (VOLUME, "(5, 3, 9), mode='nearest-exact'"),
    (IMAGE, "(2, 4), mode='area'"),
    (LINE, "11, mode='linear'"),
    (LINE, "1, mode='linear', align_corners=True"),
    (IMAGE, "scale_factor=2, mode='bilinear'"),
    (IMAGE, "scale_factor=(1.1, 2.3), mode='bilinear'"),
    ((1, 70, 1, 4), "(3, 9), mode='bilinear', align_corners=True"),
    (VOLUME, "scale_factor=1.5, mode='trilinear'"),
    (IMAGE, "(9, 4), mode='bicubic'"),
    (IMAGE, "(3, 13), mode='bicubic', align_corners=True"),
    ((2, 1, 17, 9), "(5, 14), mode='bilinear', antialias=True"),
    ((2, 1, 17, 9), "(5, 14), mode='bicubic', antialias=True"),
    ((0, 3, 4, 4), "8"),
    ((8, 64, 14, 14), "scale_factor=2, mode='bilinear'"),
]
UNPOOLINGS = [
    ("2d", (2, 19, 8, 6), "2"),
    ("2d", (2, 3, 7, 9), "2"),
    ("2d", (3, 9, 8), "3, 3, 1"),
    ("1d", (2, 3, 11), "2, 3"),
    ("3d", (1, 2, 4, 6, 5), "2"),
]

CASES = [
    *(
        Case(f"F.interpolate(x, {options})", x=shape, twice="bilinear" in options)
        for shape, options in INTERPOLATIONS
    ),
    *(Case("F.interpolate(x, scale_factor=2)", x=normal(*IMAGE).to(dtype)) for dtype in FLOATS),
    Case("F.interpolate(x, scale_factor=3)", x=sprinkled([nan, inf], *IMAGE)),
    Case("F.interpolate(x, 3)", x=given([[[[0, 255], [7, 9]]]], "uint8")),
    # Indices that come straight from the pooling take a short cut, and changed ones do not.
    *spared_the_stand_in(
        Case(
            f"y, i = F.max_pool{rank}(x, {window}, return_indices=True); "
            f"F.max_unpool{rank}(y.exp(), {indices}, {window}, output_size=x.shape[-{rank[0]}:])",
            x=shape,
        )
        for rank, shape, window in UNPOOLINGS
        for indices in ("i", "i.flip(-1)")
    ),
    Case(
        "y, i = F.max_pool2d(x, 3, 1, return_indices=True); F.max_unpool2d(y, i, 3, 1)", x=IMAGE, twice=False
    ),
    *spared_the_stand_in(
        Case(f"F.grid_sample(x, grid, {options})", x=(2, 3, 4, 5), grid=uniform(-2.5, 2.5, 2, 6, 7, 2))
        for options in (
            "align_corners=False",
            "'nearest', 'border', True",
            "'bilinear', 'reflection', True",
            "'bilinear', 'reflection', False",
        )
    ),
    Case("F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3), F.pixel_shuffle(x[0], 1)", x=(2, 8, 3, 6)),
]
CASES += spared_the_stand_in(
    [
        Case(
            "F.grid_sample(x, F.affine_grid(a, (1, 4, 2, 3, 4), False), align_corners=False)",
            x=VOLUME,
            a=(1, 3, 4),
        ),
        Case("F.affine_grid(a, (2, 1, 3, 5), True)", a=(2, 2, 3)),
    ]
)
