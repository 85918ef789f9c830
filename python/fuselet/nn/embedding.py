"""A table of learned vectors."""

from __future__ import annotations

from typing import Any, Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet.nn import init
from fuselet.nn._arguments import listed, settings
from fuselet.nn.functional import embedding
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter


class Embedding(Module):
    """From integers (...) to (..., embedding_dim). The row `padding_idx` starts and stays at zero."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        *,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is out of range for {num_embeddings} embeddings")
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.weight = Parameter(_core.empty(num_embeddings, embedding_dim, device=device, dtype=dtype))
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *options: Any, **named: Any) -> Self:
        """Takes the table, and the constructor's options from `padding_idx` on."""
        if embeddings.ndim != 2:
            raise ValueError(f"expected 2-d embeddings, but got shape {embeddings.shape}")
        layer = cls(embeddings.shape[0], embeddings.shape[1], *options, **named)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.data[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        )

    def extra_repr(self) -> str:
        options = settings(self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return listed(f"{self.num_embeddings}, {self.embedding_dim}", options)
