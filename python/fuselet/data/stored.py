"""Data sets that keep their inputs in a compact form, and make floats of them inside the step."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet.data.dataset import Dataset, TensorDataset, check_lengths, takes_batches

if TYPE_CHECKING:
    from numpy.typing import NDArray

BatchTransform = Callable[[Tensor], Tensor]


class Rows(Protocol):
    """An array that may live elsewhere, such as on disk. Reading it involves no tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, indices: NDArray[Any], /) -> Any: ...


class Converted:
    """What turns stored rows into a batch. Each op is lazy, so it runs in the plan that uses the batch."""

    divisor: float = 1
    classes: list[str] | None = None
    transform: BatchTransform | None = None
    files: list[str] | None = None
    _columns: list[str] | None = None

    def _convert(self, rows: list[Tensor], single: bool = False) -> list[Tensor]:
        inputs, *targets = rows
        if inputs.dtype in (_core.uint8, _core.bool):
            inputs = inputs.float()
        if self.divisor != 1:
            inputs = inputs / self.divisor
        if self.transform is not None:
            inputs = self.transform(inputs[None])[0] if single else self.transform(inputs)
        return [inputs, *(target if target.is_floating_point() else target.long() for target in targets)]

    def with_transform(self, transform: BatchTransform | None) -> Self:
        """The same samples, with another function applied to each batch of inputs."""
        changed = copy.copy(self)
        changed.transform = transform
        return changed


class ArrayDataset(Converted, TensorDataset):
    """Inputs and any number of targets, in memory. Bytes come out as floats, and labels as int64."""

    def _finish(self, rows: list[Tensor]) -> list[Tensor]:
        return self._convert(rows, single=rows[0].ndim < self.tensors[0].ndim)


class ImageDataset(ArrayDataset):
    """Images (N, C, H, W), with or without labels. They are stored as bytes, and come out in [0, 1]."""

    divisor = 255

    def __init__(
        self,
        images: Tensor,
        labels: Tensor | None = None,
        *,
        classes: Sequence[str] | None = None,
        transform: BatchTransform | None = None,
    ) -> None:
        super().__init__(images, *([] if labels is None else [labels]))
        if images.ndim != 4 or images.dtype != _core.uint8:
            raise ValueError(f"images must be uint8 (N, C, H, W), but are {images.dtype!r} {images.shape}")
        self.classes = None if classes is None else list(classes)
        self.transform = transform


class HostDataset(Dataset[Any]):
    """A set whose batches are made in two stages, so that other threads can run the first one ahead.

    Those threads must leave tensors alone: what they recorded would join the step's plan at random moments.
    """

    _reads_slowly = True

    @property
    def _makes_batches(self) -> bool:
        return True

    def _read(self, indices: NDArray[Any], seed: int) -> Any:
        raise NotImplementedError

    def _assemble(self, read: Any, device: _core.device | None) -> list[Tensor]:
        raise NotImplementedError


class StreamedDataset(Converted, HostDataset):
    """Inputs that are read when a batch needs them, with targets in memory."""

    def __init__(self, rows: Rows, *targets: NDArray[Any], dtype: _core.dtype = _core.float32) -> None:
        check_lengths([rows, *targets])
        self.rows, self.targets, self.dtype = rows, targets, dtype
        self.device = _core.device("cpu")

    def __len__(self) -> int:
        return self.rows.shape[0]

    @takes_batches
    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        import numpy as np

        position = np.array([range(len(self))[operator.index(index)]])
        return tuple(field[0] for field in self._assemble(self._read(position, 0), None))

    def _read(self, indices: NDArray[Any], seed: int) -> list[NDArray[Any]]:
        import numpy as np

        rows = self.rows[indices]
        dense = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
        return [dense, *(target[indices] for target in self.targets)]

    def _assemble(self, read: list[NDArray[Any]], device: _core.device | None) -> list[Tensor]:
        fields = [_core.from_numpy(array).to(device or self.device) for array in read]
        return self._convert([x.to(self.dtype) if x.is_floating_point() else x for x in fields])

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return tuple(self.rows.shape[1:])

    def to(self, device: _core.device | str) -> Self:
        """The same samples, with each batch sent to `device` as it is stored, and converted there."""
        moved = copy.copy(self)
        moved.device = _core.device(device)
        return moved
