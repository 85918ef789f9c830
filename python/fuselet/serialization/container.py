"""Named arrays and text metadata in the safetensors format: a header's length, the JSON header, the data."""

from __future__ import annotations

import json
import zlib
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

MAX_HEADER_BYTES = 100_000_000  # The safetensors library's limit.
METADATA_KEY = "__metadata__"
_CHECKSUM_KEY = "fuselet.crc32"

_LENGTH_BYTES = 8
_PICKLE_MAGICS = (b"PK\x03\x04", b"\x80")
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_CODES = {name: code for code, name in _DTYPES.items()}


class Entry(NamedTuple):
    """`dtype` is the array's own, except that bfloat16 values are held in a float32 array."""

    dtype: str
    array: NDArray[Any]


def encode(entries: dict[str, Entry], metadata: dict[str, str]) -> bytes:
    stored = {name: _stored(name, entry) for name, entry in entries.items()}  # Keeps the pointers valid.
    specs = {
        name: safetensors.TensorSpec(
            dtype=entries[name].dtype, shape=array.shape, data_ptr=array.ctypes.data, data_len=array.nbytes
        )
        for name, array in stored.items()
    }
    parts = {name: (_CODES[entries[name].dtype], array.shape, array) for name, array in stored.items()}
    try:
        return bytes(safetensors.serialize(specs, metadata | {_CHECKSUM_KEY: _checksum(parts, metadata)}))
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"cannot save: {error}; names and plain values may take {MAX_HEADER_BYTES} bytes"
        ) from error


def decode(file: IO[bytes]) -> tuple[dict[str, Entry], dict[str, str]]:
    start = file.read(_LENGTH_BYTES)
    header_bytes = int.from_bytes(start, "little")
    if header_bytes > MAX_HEADER_BYTES:  # Checked first, so that a large file of another kind is not read.
        if start.startswith(_PICKLE_MAGICS):
            raise ValueError(
                "it is a pickle or a zip archive; save it with safetensors.torch.save_file instead"
            )
        raise ValueError(f"it is not a safetensors file, or its header is over {MAX_HEADER_BYTES} bytes")
    content = start + file.read()
    try:
        stored = dict(safetensors.deserialize(content))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged, or not a safetensors file ({error})") from error
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + header_bytes])
    metadata = header.pop(METADATA_KEY, None) or {}
    if written := metadata.pop(_CHECKSUM_KEY, None):
        parts = {name: (part["dtype"], part["shape"], part["data"]) for name, part in stored.items()}
        if written != _checksum(parts, metadata):
            raise ValueError("it is damaged, or another program has changed it: its checksum is wrong")
    return {name: _entry(name, **stored[name]) for name in header}, metadata


def own_metadata(metadata: dict[str, str]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if key.startswith("fuselet.")}


def _checksum(parts: dict[str, tuple[str, Any, Any]], metadata: dict[str, str]) -> str:
    """Of each array's name, type, shape and bytes, and of Fuselet's own metadata."""
    layouts = {name: (dtype, shape) for name, (dtype, shape, _) in parts.items()}
    checksum = zlib.crc32(json.dumps([layouts, own_metadata(metadata)], sort_keys=True).encode())
    for name in sorted(parts):
        checksum = zlib.crc32(parts[name][2], checksum)
    return f"{checksum:08x}"


def _stored(name: str, entry: Entry) -> NDArray[Any]:
    if entry.dtype not in _DTYPES.values():
        raise TypeError(f"cannot save '{name}': arrays of {entry.array.dtype} are not supported")
    array = entry.array
    if entry.dtype == "bfloat16":
        array = (array.view(np.uint32) >> 16).astype(np.uint16)
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _entry(name: str, dtype: str, shape: list[int], data: bytearray) -> Entry:
    if dtype not in _DTYPES:
        raise ValueError(f"'{name}' has the unsupported dtype {dtype}")
    array: NDArray[Any]
    if dtype == "BF16":
        array = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif dtype == "BOOL":
        array = np.frombuffer(data, np.uint8) != 0
    else:
        array = np.frombuffer(data, np.dtype(_DTYPES[dtype]).newbyteorder("<"))
    return Entry(_DTYPES[dtype], array.reshape(shape))
