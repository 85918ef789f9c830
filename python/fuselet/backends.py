"""The TF32 switches, under the names and with the defaults of `torch.backends`.

TF32 keeps 10 bits of each float32 factor's mantissa, and sums in float32. By default a GPU uses it for
convolutions and not for matrix products.
"""

from fuselet import _core
from fuselet._submodules import add_submodules


class _Matmul:
    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        return _core.allow_tf32()[0]

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _core.set_allow_tf32(allowed, cudnn.allow_tf32)


class _Cuda:
    __slots__ = ()
    matmul = _Matmul()


class _Cudnn:
    """Only `allow_tf32` has an effect: algorithms are chosen by rule, so runs repeat."""

    __slots__ = ("benchmark", "deterministic", "enabled")

    def __init__(self) -> None:
        self.benchmark, self.deterministic, self.enabled = False, True, True

    @property
    def allow_tf32(self) -> bool:
        return _core.allow_tf32()[1]

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _core.set_allow_tf32(cuda.matmul.allow_tf32, allowed)


class _Mps:
    """Apple's GPUs, which scripts ask for before they settle for the CPU."""

    def is_available(self) -> bool:
        return False


cuda, cudnn, mps = _Cuda(), _Cudnn(), _Mps()
add_submodules(__name__, cudnn=cudnn)


def get_float32_matmul_precision() -> str:
    return "high" if cuda.matmul.allow_tf32 else "highest"


def set_float32_matmul_precision(precision: str) -> None:
    """Both "high" and "medium" allow TF32 in matrix products, and "highest" does not."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"expected the precision 'highest', 'high' or 'medium', got {precision!r}")
    cuda.matmul.allow_tf32 = precision != "highest"
