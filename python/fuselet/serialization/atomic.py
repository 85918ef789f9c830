"""Replaces a file in one step."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path


def write(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():  # A pipe or a device must be written to, not replaced.
        path.write_bytes(content)
        return
    path = path.resolve()  # Replace what a link points to, and keep the link.
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    # The draft's name does not contain the file's, which may already be as long as a name can be.
    draft = path.with_name(f".fuselet-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
