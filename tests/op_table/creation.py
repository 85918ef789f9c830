from support.cases import Case
from support.inputs import DTYPES, small

CALLS = [
    ["zeros(2, 3", "ones((2, 3)", "zeros(()", "ones(0, 3", "ones([4]"],
    ["full((2, 3), 1.5", "full((3,), 7", "full((), True", "full((3,), -inf", "full((2,), 2**60 + 1"],
    ["eye(3", "eye(2, 5", "eye(0", "eye(3, dtype=lib.int64"],
    ["arange(5", "arange(2, 40, 3", "arange(5, -5, -2", "arange(0", "arange(2**53, 2**53 + 3"],
    ["arange(0, 1, 0.1", "arange(2.0, 5", "arange(1, 2.5, 0.5", "arange(5, dtype=lib.float64"],
    ["linspace(0, 1, 11", "linspace(3, -2, 37", "linspace(2, 5, 1", "linspace(0, 1, 0"],
    ["linspace(0, 1, 7, dtype=lib.float64", "linspace(0, 10, 6, dtype=lib.int64"],
    ["tensor(3", "tensor(2.5", "tensor(True", "tensor([]", "tensor([[], []]", "tensor([nan, inf]"],
    ["tensor([[1, 2], [3, 4]]", "tensor((1, 2.5)", "tensor([True, 2]", "tensor(range(4)"],
    ["tensor([0.1], dtype=lib.float64", "tensor([1.7], dtype=lib.int32", "as_tensor([2**60 + 1]"],
]

CASES = [
    *(Case(", ".join(f"lib.{call}, device=device)" for call in calls)) for calls in CALLS),
    Case("lib.arange(1000, device=device) * x", x=(300, 1000)),
    Case("lib.empty(2, 3, device=device).fill_(2), lib.empty_like(x).zero_()", x=(5,)),
    Case("lib.zeros_like(x, dtype=lib.int32), x.new_ones(2, dtype=lib.bool), x.new_empty(0)", x=(5,)),
    *(
        Case(
            "lib.zeros_like(x), lib.ones_like(x), lib.full_like(x, 3), x.new_zeros(2, 1), "
            "x.new_ones((3,)), x.new_full((2,), 5), x.new_tensor([1, 0])",
            x=small(dtype, 3, 7),
        )
        for dtype in DTYPES
    ),
]
