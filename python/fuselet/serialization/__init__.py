"""Saves tensors, and nested containers of them, as safetensors. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from fuselet import _core
from fuselet._signatures import shown

__all__ = ["load", "save"]

File = str | bytes | os.PathLike[str] | IO[bytes]


def save(obj: Any, f: File) -> None:
    """Writes tensors, arrays, numbers, strings and None, in any nesting of dictionaries, lists and tuples.

    A file is replaced atomically: whenever the process dies, the old or the new one is there, whole.
    """
    from fuselet.serialization import atomic, container, structure

    content = container.encode(*structure.flatten(obj))
    if isinstance(f, str | bytes | os.PathLike):
        atomic.write(Path(os.fsdecode(f)), content)
    else:
        _opened(f).write(content)


def load(
    f: File, map_location: _core.device | str | Callable[..., Any] | None = None, *, weights_only: bool = True
) -> Any:
    """Reads what `save` wrote, or any other safetensors file as a dictionary.

    Tensors come without history, on `map_location` or else the CPU. Loading never runs code from the file,
    so `weights_only` makes no difference.
    """
    from fuselet.serialization import container, structure

    if isinstance(f, str | bytes | os.PathLike):
        with Path(os.fsdecode(f)).open("rb") as file:
            return load(file, map_location)
    if callable(map_location):  # Scripts pass `lambda storage, location: storage` to stay on the CPU.
        map_location = map_location(_core.empty(0), "cpu").device
    device = _core.device(str(map_location or "cpu"))
    try:
        return structure.unflatten(*container.decode(_opened(f)), device)
    except ValueError as error:
        raise ValueError(f"cannot load {getattr(f, 'name', 'the file')}: {error}") from error


def _opened(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not (hasattr(file, "read") or hasattr(file, "write")):
        raise TypeError(f"expected a path, or a file that is open in binary mode, but got {shown(file)}")
    return file
