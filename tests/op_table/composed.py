"""The functions that are written in Python over other ops."""

from math import inf, nan

from support.cases import Case, spared_the_stand_in
from support.inputs import bools, given, ints, normal, sprinkled, ties, uniform

EQUATIONS = {
    "ij,jk": [(3, 4), (4, 5)],
    "bhqd, bhkd -> bqhk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "ii": [(4, 4)],
    "ibi->bi": [(4, 2, 4)],
    "iii->i": [(3, 3, 3)],
    "bA": [(2, 3)],
    "ij->": [(2, 3)],
    "i,j->ji": [(2,), (3,)],
    "bi,bi->b": [(2, 5), (2, 5)],
    "ij,kl->l": [(2, 5), (3, 4)],
    ",i": [(), (3,)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...j,j->...i": [(2, 3, 4, 5), (1,)],
    "...i->i": [(2, 3, 4)],
    "bn,anm,bm->ba": [(2, 5), (3, 5, 4), (2, 4)],
    "ij,jk->ik": [(3, 0), (0, 2)],
}
PERMUTATION = given([3, 0, 2], "int64")
ODD = sprinkled([nan, inf, -inf], 5, 8)

PRODUCTS = [
    *(
        Case(
            f"lib.einsum({equation!r}, {', '.join('abc'[: len(shapes)])})",
            **dict(zip("abc", shapes, strict=False)),
        )
        for equation, shapes in EQUATIONS.items()
    ),
    Case("lib.einsum('ij,jk', [a, b])", a=ints(-3, 4, 2, 3), b=ints(-3, 4, 3, 4)),
    Case(
        "lib.tensordot(a, b), lib.tensordot(a, b, 0), lib.tensordot(a, b, ([2, 0], [1, -1]))",
        a=(2, 3, 4),
        b=(3, 4, 2),
    ),
    *(Case(f"lib.cdist(a, b, {p})", a=(2, 1, 4, 3), b=(3, 5, 3)) for p in (1, 2, 3.5, "inf")),
    Case("lib.cdist(a, b)", a=(30, 7), b=(2, 9, 7)),
    Case("lib.cdist(a, a)", a=(4, 3), twice=False),
    Case("a.mv(v), a.inner(a), lib.kron(a, v), a.cross(a.exp(), 1), a.dist(v, 3)", a=(4, 3), v=(3,)),
    Case(
        "v.addmm(a, a.T), v.addmm(a, a.T, beta=0, alpha=2), v.baddbmm(a[None], a.T[None], beta=3)",
        a=(4, 3),
        v=(4,),
    ),
]
DIAGONALS = [
    Case(
        "x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-2, 1, 2), x.diagonal(9), x.diagonal(-9)", x=(3, 4, 5)
    ),
    Case("y = x * 1; y.diagonal(1).mul_(3); y.t().diagonal(2).zero_(); y.fill_diagonal_(7)", x=(4, 5)),
    Case("x.diag(1), x[0].diag(-2), x.trace(), x.diag_embed(1, 2, 0)", x=(4, 5)),
]
REARRANGEMENTS = [
    Case("x.roll(2), x.roll((1, -7), (0, 2)), x.roll(3, 0), x[:0].roll(1, 0)", x=(3, 4, 5)),
    Case("x.rot90(), x.rot90(2), x.rot90(-1, (2, 1)), x.rot90(4), x.fliplr(), x.flipud()", x=(2, 3, 4)),
    Case("x.tile(2), lib.tile(x, (2, 1, 2)), x.ravel(), x.swapaxes(0, 1)", x=(2, 3)),
    Case(
        "x.repeat_interleave(2), x.repeat_interleave(3, 0), x.repeat_interleave(n, 1)",
        x=(2, 3),
        n=PERMUTATION,
    ),
    Case("x.unfold(1, 3, 2), x.unfold(0, 2, 1).unfold(-2, 5, 9)", x=(3, 8, 5)),
    Case("x.tensor_split(3), x.tensor_split([1, -1, 9], 1)", x=(7, 4)),
    Case("lib.meshgrid(a, b, a, indexing='ij'), lib.meshgrid([a, b], indexing='xy')", a=(2,), b=(3,)),
    Case(
        "lib.hstack([v, v[0]]), lib.hstack([a, a]), lib.vstack([a, v]), lib.column_stack([v, a])",
        a=(3, 3),
        v=(3,),
    ),
    Case("lib.broadcast_tensors(a, v), lib.concat([v, v])", a=(2, 1), v=(3,)),
]
SELECTIONS = [
    Case("x.masked_select(m), x.masked_scatter(m, v), m.argwhere()", x=(3, 5), m=bools(5), v=(4, 4)),
    Case("x.take(i - 2), x.take_along_dim(i, 1), x.take_along_dim(i)", x=(3, 5), i=ints(0, 5, 1, 4)),
    Case(
        "x.index_add(1, i, v, alpha=2), x.index_fill(-2, i - 2, 5.0)",
        x=(2, 4, 3),
        i=ints(0, 4, 7),
        v=(2, 7, 3),
    ),
    Case("y = x * 1; y.index_copy_(0, i, v).index_add_(0, i, v); y", x=(4, 2), i=PERMUTATION, v=(3, 2)),
    Case("x.index_put((i,), v), x.index_put((i % 2, i % 2), v[0], True)", x=(4, 2), i=PERMUTATION, v=(2,)),
    *(
        Case(
            f"[x.scatter_reduce(0, i, v, {reduce!r}, include_self=own) for own in (True, False)]",
            x=(6, 3),
            i=ints(0, 5, 7, 3),
            v=(7, 3),
        )
        for reduce in ("sum", "mean", "amax", "amin")
    ),
    Case(
        "x.scatter_reduce(0, i, v, 'amax'), x.scatter_reduce(0, i, v, 'amin')",
        x=ties(4),
        i=ints(0, 4, 19),
        v=ties(19),
    ),
    Case(
        "x.scatter_reduce(0, i, v, 'mean'), x.scatter_reduce(0, i, v, 'amin')",
        x=ints(-9, 9, 4),
        i=ints(0, 4, 9),
        v=ints(-9, 9, 11),
    ),
    Case(
        "s = x.sort().values; lib.searchsorted(s, v), lib.searchsorted(s, v, side='right')",
        x=ties(3, 9),
        v=ties(3, 5),
    ),
    Case(
        "lib.bucketize(v, x.sort().values), lib.bucketize(0.5, x.sort().values), lib.isin(v, x[:3])",
        x=ints(0, 9, 6),
        v=ties(2, 5),
    ),
]
COUNTS = [
    Case(
        "i.bincount(), i.bincount(w, 9), i[:0].bincount(minlength=2), i.count_nonzero()",
        i=ints(0, 5, 23),
        w=normal(23).fixed(),
    ),
    Case("x.histc(7), x.histc(4, -1, 1)", x=normal(99).fixed()),
    *(
        Case(f"x.{name}(return_inverse=True, return_counts=True, dim={dim})", x=ints(0, 2, 12, 2))
        for name in ("unique", "unique_consecutive")
        for dim in (None, 0)
    ),
    Case("x.unique(), x[:0].unique(return_counts=True), x[0].unique(return_inverse=True)", x=ties(9).fixed()),
]
STATISTICS = [
    Case("x.median(), x.median(0), x.median(1, keepdim=True), x.kthvalue(2), x[0, 0].median(0)", x=(4, 7)),
    Case("x.median(1), x.quantile(0.5, 1).isnan()", x=sprinkled([nan], 9, 5).fixed()),
    Case(
        "x.quantile(0.3), x.quantile(q, 0, keepdim=True), x.quantile(q, keepdim=True)",
        x=(6, 7),
        q=uniform(0, 1, 3).fixed(),
    ),
    *(
        Case(f"x.quantile(0.3, -1, interpolation={how!r})", x=(2, 9))
        for how in ("lower", "higher", "nearest", "midpoint")
    ),
    Case(
        "lib.var_mean(x, 1), lib.std_mean(x, correction=0), x.cov(), x[0].cov(), x.corrcoef().triu(1)",
        x=(3, 9),
    ),
    Case("x.nansum(1), x.nanmean(), x.nanmean(1)", x=sprinkled([nan], 5, 8)),
    Case("x.nan_to_num() / 1e30, x.nan_to_num(1, 2, 3), x.logaddexp(x[:1])", x=ODD.fixed()),
    Case("x.logaddexp(y), x.logaddexp(x)", x=(3, 4), y=(4,)),
    Case("x.diff(), x.diff(2, 0, prepend=x[:1]), x.diff(9), (x > 0).diff()", x=(3, 4)),
]
OTHERS = [
    Case(
        "x.frac(), x.fmod(-0.3), x.exp2(), (x / 9).atanh(), x.sigmoid().logit(0.2), x.xlogy(x.abs())",
        x=(3, 4),
    ),
    Case("x.xlogy(y), lib.multiply(x, y), x.long().fmod(2)", x=ties(19).fixed(), y=ties(19).fixed()),
    Case("x.logcumsumexp(1), (100 * x).logcumsumexp(0), x[0, 0].logcumsumexp(0)", x=(3, 11), ulps=1024),
    Case("x.mode(), x.mode(0, True)", x=ints(0, 4, 5, 9)),
    Case("lib.block_diag(a, v, a), lib.cartesian_prod(v, a[0]), lib.cartesian_prod(v)", a=(2, 3), v=(2,)),
    Case("lib.logspace(-1, 2, 5, device=device)"),
    Case("lib.tril_indices(3, 4, device=device), lib.triu_indices(3, 4, 1, device=device)"),
]

CASES = spared_the_stand_in(
    [*PRODUCTS, *DIAGONALS, *REARRANGEMENTS, *SELECTIONS, *COUNTS, *STATISTICS, *OTHERS]
)
