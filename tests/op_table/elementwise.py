from support.cases import Case
from support.inputs import (
    DTYPES,
    FLOATS,
    INTEGERS,
    SPECIAL,
    bools,
    given,
    ints,
    normal,
    positive,
    small,
    ties,
    uniform,
    wide,
)

EXACT = ["neg", "abs", "sign", "relu", "floor", "ceil", "round", "trunc", "square"]
EVERYWHERE = ["exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "tanh", "sigmoid", "erf"]
POSITIVE = ["sqrt", "rsqrt", "reciprocal", "log", "log1p", "log2", "log10"]
NARROW = ["tan", "asin", "acos"]
DOMAINS = {
    **dict.fromkeys(EXACT + EVERYWHERE, normal(3, 13, scale=2)),
    **dict.fromkeys(POSITIVE, positive(3, 13)),
    **dict.fromkeys(NARROW, uniform(-0.9, 0.9, 3, 13)),
}
INEXACT = EVERYWHERE + POSITIVE + NARROW
PREDICATES = ["isnan", "isinf", "isfinite", "logical_not"]
COMPARISONS = "x == y, x != y, x < y, x <= y, x > y, x >= y"
DIVISIONS = "x / y, x // y, x % y, lib.div(x, y, rounding_mode='trunc')"
PAIRS = "x, y = s[:, None], s"


def each(names, form="x.{}()"):
    return ", ".join(form.format(name) for name in names)


UNARY = [
    *(Case(f"x.{name}()", x=domain) for name, domain in DOMAINS.items()),
    *(Case(f"x.{name}()", x=SPECIAL, relative=True) for name in DOMAINS),
    *(Case(f"x.{name}()", x=wide(2000), relative=True) for name in INEXACT),
    *(Case(f"x.{name}()", x=uniform(-80, 80, 999).fixed(), relative=True) for name in EVERYWHERE),
    *(Case(each(DOMAINS, "lib.{}(x)"), x=uniform(0.2, 0.9, 19).to(t)) for t in FLOATS),
    *(Case(each(DOMAINS), x=s.to("float64"), relative=True) for s in (SPECIAL, wide(500))),
    Case(each(DOMAINS, "x.clone().{}_()"), x=uniform(0.2, 0.9, 5)),
    Case(each(EXACT), x=ties(37)),
    Case("x.round()", x=given([0.5, 1.5, 2.5, -0.5, -1.5, 8388607.5, 8388609, 0.49999997])),
    *(Case(each(EXACT), x=small(t, 37)) for t in INTEGERS),
    *(Case("x.exp(), x.sqrt(), x.sigmoid(), x.reciprocal()", x=small(t, 9)) for t in DTYPES[:4]),
    *(Case(each(PREDICATES), x=SPECIAL.to(t)) for t in FLOATS),
    *(Case(each(PREDICATES) + ", ~x", x=small(t, 37)) for t in DTYPES[:4]),
    Case("-x, +x, abs(x)", x=(5,)),
]

SIZES = [
    *(Case("x * y + 1", x=(n,), y=(n,)) for n in (0, 1, 3, 8, 17, 63, 257, 1025, 4099, 300_007)),
    Case("x * y + 1, x.exp()", x=(), y=()),
    Case("x * y", x=(2, 0, 3), y=(1, 3)),
    Case("x * y", x=(4, 7), y=()),
    Case("x * y", x=(5, 1), y=(1, 19)),
    Case("x * y", x=(2, 1, 3, 1, 5), y=(4, 1, 2, 1)),
    Case("x * y", x=(2, 1, 2, 1, 2, 1, 2, 1), y=(3, 1, 2, 1, 2, 1, 3)),
    *(Case("x * y + z", x=(3, c, 5, 7), y=(c, 1, 1), z=(7,)) for c in (1, 3, 16)),
    *(Case("x * y", x=(301, c), y=(c,)) for c in (2, 3, 6, 16, 20)),
    Case("x * y", x=(1003, 3), y=(1003, 1)),
    Case("x * y + z", x=(517, 263), y=(263,), z=(517, 1)),
    Case("x.t() + y", x=(37, 21), y=(21, 37)),
    Case("x.t() + y", x=(517, 263), y=(263, 517)),
    Case("x.permute(0, 3, 1, 2) * y", x=(2, 5, 7, 3), y=(2, 3, 5, 7)),
    Case("x[1::2, 3:] - y[:, :-3:2]", x=(9, 20), y=(4, 37)),
    Case("x[1:] * x[:-1]", x=(70,)),
    Case("x * x + x / x.exp()", x=(11,)),
    Case("y = (x * 2).tanh(); y, y + z, y.sum()", x=(6, 9), z=(9,)),
    Case("sum(x.sin() * i + (x * i).cos() for i in range(40))", x=(21,), ulps=512),
    Case("t = [(x + i).tanh() for i in range(40)]; sum(t) * sum(t[::-1])", x=(21,), ulps=128),
]

BINARY = [
    *(
        Case(source, x=(3, 11), y=positive(11))
        for source in (
            "x + y, x - y",
            "x * y, x / y",
            "lib.add(x, y, alpha=2.5), x.sub(y, alpha=-3)",
            "x % y, x.remainder(-y)",
            "x.detach() // y.detach(), lib.floor_divide(x.detach(), -y.detach())",
            "x.div(y, rounding_mode='floor'), x.div(y, rounding_mode='trunc')",
            "y ** x",
            "lib.atan2(x, y), y.atan2(x), x.atan2(-y)",
            "lib.maximum(x, y), x.minimum(y), lib.max(x, y), x.min(y)",
            "x + 2, 2 + x, x - 0.5, 0.5 - x, x * 3, 3 * x, x / 3, 3 / y, x + True",
            "x % 0.7, 2 ** x, 0.5 ** x",
            "x * 0, x * 1, x + 0, x / 1, x * -1",
            "z = x.clone(); z += y; z *= x; z -= 2; z /= y; z **= 2; z",
            "x.clone().add_(y, alpha=2).mul_(3).sub_(y).div_(y).pow_(2)",
            "x.clone().addcmul_(x, y, value=2).addcdiv_(x, y, value=-1).lerp_(y, 0.3)",
        )
    ),
    *(Case(f"x ** {e}", x=positive(19)) for e in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 2.5)),
    Case("x ** 0, x ** 1, x ** 2, x ** 3, x ** 4.0", x=ties(19)),
    Case("x ** y", x=given([0.0, 0.0, 0.0, 2.0]), y=given([0.0, 1.0, 2.0, 0.0])),
    Case("x ** 2, x ** 3, x ** -1, x ** 0, x ** 2.5, x ** -2", x=SPECIAL, relative=True),
    Case("x.maximum(y), x.minimum(y)", x=ties(37), y=ties(37)),
    *(
        Case(f"{PAIRS}; {source}", s=SPECIAL.to(dtype), relative=True)
        for dtype in FLOATS[1:]
        for source in (
            "x + y, x - y, x * y, x / y",
            "x ** y",
            "x.atan2(y)",
            "x.maximum(y), x.minimum(y)",
            COMPARISONS,
            "x = x.expand(-1, len(y)); x.isclose(y), x.isclose(y, rtol=0.3, atol=0.1, equal_nan=True)",
        )
    ),
    Case(f"{PAIRS}; {DIVISIONS}", s=given([-7.5, -2, -0.1, 0, 0.1, 1, 3, 1e4]).fixed()),
    Case("x.eq(1), x.ne(0), x.lt(0.5), x.le(-1), x.gt(y), lib.ge(x, y)", x=ties(37), y=ties(37)),
    Case("x.logical_and(y), x.logical_or(y), x.logical_xor(y)", x=ties(37), y=ints(0, 3, 37)),
    Case("x & True, x | False, x ^ True", x=bools(37)),
    Case("z = x.clone(); z &= y; z |= x; z ^= y; z", x=bools(37), y=bools(37)),
]

TERNARY = [
    Case("lib.where(m, x, y)", m=bools(5, 1), x=(5, 19), y=(19,)),
    Case("lib.where(x > 0, x, 0.5), lib.where(x > 0, 2, x), lib.where(x > 0, 1.0, 0)", x=(37,)),
    Case("lib.where(x > 0, x, -x)", x=SPECIAL),
    Case("x.masked_fill(m, 2.5), x.masked_fill(m, -inf)", x=(5, 19), m=bools(19), twice=False),
    Case("x.clone().masked_fill_(x < 0, v)", x=(19,), v=()),
    Case("x.clamp(-0.5, 0.7), x.clip(min=0), x.clamp(max=0.2)", x=(37,)),
    Case("x.clamp_min(0.1), x.clamp_max(0.1), x.clone().clamp_(-1, 1)", x=(37,)),
    Case("x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0), x.clamp(1, -1)", x=ties(37)),
    Case("x.clamp(-y, y), x.clamp(min=y)", x=(3, 19), y=uniform(0.1, 1, 19)),
    Case("x.clamp(-1, 2), x.clamp(-inf, inf)", x=SPECIAL),
    Case("x.clamp(-2, 2), x.clamp(-1.5, 1.5)", x=small("int64", 19)),
    Case("x.lerp(y, 0.3), x.lerp(y, 0.9), lib.lerp(x, y, z)", x=(3, 7), y=(7,), z=(3, 1)),
    Case("x.addcmul(y, z, value=0.5), lib.addcdiv(x, y, z)", x=(3, 7), y=(7,), z=positive(3, 1)),
]

TYPES = [
    *(Case(each(DTYPES, "x.to(lib.{})"), x=uniform(0, 100, 37).to(t), twice=False) for t in DTYPES),
    Case("x.long(), x.int(), x.bool(), x.double(), x.bfloat16()", x=ties(37)),
    Case("x.long(), x.int()", x=uniform(-9, 9, 37).fixed()),
    Case("x.bool(), x.double(), x.bfloat16()", x=SPECIAL),
    Case("x.bfloat16().float().view(-1) == x", x=given([1.0078125, 1.00390625]).fixed()),
    Case("(x.bfloat16().float() * 256).long()", x=given([1.00390625, 1.01171875, 1.005]).fixed()),
    Case("x.byte(), x.int(), x.float(), x.double()", x=ints(-(2**62), 2**62, 37)),
    Case("x.type_as(y), y.to(x)", x=(5,), y=normal(5).to("float64")),
    *(Case(f"x + y, x * y, x.maximum(y), {COMPARISONS}", x=small(t, 37), y=small(t, 37)) for t in DTYPES),
    *(
        Case(f"x - y, x ** y.abs(), {DIVISIONS}", x=small(t, 37).fixed(), y=small(t, 37).fixed())
        for t in DTYPES[1:]
    ),
    *(Case("x & y, x | y, x ^ y", x=small(t, 37), y=small(t, 37)) for t in DTYPES[:4]),
    *(
        Case(each(DTYPES, "x + y.to(lib.{})"), x=small(t, *a).fixed(), y=ints(0, 2, *b))
        for t in DTYPES
        for a, b in (((5,), (5,)), ((5,), ()))
    ),
    *(Case("x + 1, x * 2.5, x / 2, x * True, x > 1.5, x ** 2", x=small(t, 9)) for t in DTYPES),
    Case("x + y, x * y, x - y, x // y, x % y, x < y", x=ints(-(2**62), 2**62, 37), y=ints(1, 2**40, 37)),
    Case("x + 2**53 + 1, x * (2**40 + 1), x == 2**60 + 1", x=given([1, 2**60, 2**60 + 1], "int64")),
    Case("x ** y", x=given([1, -1, -1, 2, 3], "int64"), y=given([-2, -3, -2, -1, 39], "int64")),
    Case("x > 300, x == 256, x < -1", x=given([0, 44, 255], "int32")),
    Case("x * 0.1 + 1e-12, x / 3", x=normal(9).to("float64"), ulps=2),
    Case("x * y + y", x=normal(301, 7).to("bfloat16"), y=(7,)),
    Case("(x * y + y).relu()", x=normal(301, 264).to("bfloat16"), y=normal(301, 264).to("bfloat16")),
    Case("x.clone().add_(y), x.clone().mul_(i)", x=(9,), y=normal(9).to("float64"), i=ints(0, 5, 9)),
]

CASES = UNARY + SIZES + BINARY + TERNARY + TYPES
