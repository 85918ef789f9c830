"""Batch normalisation (Ioffe and Szegedy) of each channel of (N, C, ...)."""

from __future__ import annotations

from typing import ClassVar

from fuselet import _core
from fuselet._core import Tensor, batch_norm
from fuselet._signatures import naming_wrong_types
from fuselet.nn import init
from fuselet.nn._arguments import settings
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter


class _BatchNorm(Module):
    """Normalises each channel of (N, num_features, ...), and then scales and shifts it.

    Training uses the batch's statistics and tracks them, and evaluation uses the tracked ones.
    `momentum` is the weight of the newest batch. With None, all batches weigh the same.
    """

    _ranks: ClassVar[tuple[int, ...]]
    _optional_state = ("num_batches_tracked",)  # Many published weights predate it.

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats

        def per_channel() -> Tensor:
            return _core.empty(num_features, device=device, dtype=dtype)

        self.register_parameter("weight", Parameter(per_channel()) if affine else None)
        self.register_parameter("bias", Parameter(per_channel()) if affine and bias else None)
        count = _core.zeros((), device=device, dtype=_core.int64)
        buffers = {"running_mean": per_channel(), "running_var": per_channel(), "num_batches_tracked": count}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _check_rank(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__} expects {ranks} dimensions, but got shape {input.shape}")

    @naming_wrong_types
    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        mean, variance = self.running_mean, self.running_var
        if mean is None or (self.training and not self.track_running_stats):
            return batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        if not self.training:
            return batch_norm(input, mean, variance, self.weight, self.bias, False, 0.0, self.eps)
        batches = self.num_batches_tracked
        momentum = 1 / (int(batches) + 1) if self.momentum is None else self.momentum
        return batch_norm(input, mean, variance, self.weight, self.bias, True, momentum, self.eps, batches)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {settings(self, 'eps', 'momentum', 'affine')}, "
            f"bias={self.bias is not None}, {settings(self, 'track_running_stats')}"
        )


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)
