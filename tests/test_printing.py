import pytest

import fuselet as fl
from support.twins import in_both


@pytest.mark.parametrize(
    "source",
    [
        "tensor(3)",
        "tensor(0.25)",
        "tensor([1.0, -20.0, 0.0])",
        "tensor([[1.5, -2.25], [100.0, 0.0]])",
        "tensor([1e-6, 1.0])",
        "tensor([1.0, 5000.0])",
        "tensor([1e10])",
        "tensor([0.5, nan, -inf])",
        "tensor([nan])",
        "tensor([True, False])",
        "tensor([1, 200], dtype=uint8)",
        "tensor([1.5], dtype=bfloat16)",
        "tensor([1.5], dtype=float64, requires_grad=True)",
        "zeros(0)",
        "zeros(2, 0, dtype=int64)",
        "arange(24).reshape(2, 3, 4)",
        "arange(40)",
        "arange(1, 21) / 8",
        "nn.Parameter(ones(2))",
    ],
)
def test_tensors_print_as_in_pytorch(source):
    in_both(lambda library: repr(eval(source, vars(library))).replace(library.__name__, "library"))


def test_a_large_tensor_shows_its_corners():
    in_both(lambda library: str(library.arange(10_000.0).reshape(100, 100) / 8 + 2).split())


def test_history_and_device_are_shown(device):
    where = ", device='cuda:0'" if device == "cuda" else ""
    result = fl.ones(1, device=device, requires_grad=True) * 2
    assert str(result) == f"tensor([2.]{where}, grad_fn=<{result.grad_fn.name()}>)"


def test_print_options():
    fl.set_printoptions(precision=1, threshold=3, edgeitems=1, sci_mode=False)
    try:
        assert str(fl.tensor([0.26, 1e9, 1e9, 1e-9])) == "tensor([0.3, ..., 0.0])"
    finally:
        fl.set_printoptions(precision=4, threshold=1000, edgeitems=3)
