"""Reading and writing files, where several parts need the same care."""

import os
import select
import tempfile
from pathlib import Path

from tollhouse.errors import UsageError


def read_at_most(path: Path, limit: int) -> bytes:
    """`limit` is a whole number of MiB, in bytes. Raises UsageError past it, or OSError."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path}: the file is larger than {limit // 2**20} MiB")
    return data


def write_atomically(path: Path, content: bytes, mode: int) -> None:
    """A reader sees the old file or the new one, never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
