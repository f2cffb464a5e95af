"""New files that hold secrets."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def create_private(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file for its owner alone: synced if the block succeeds, removed if not, and never a replacement."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            os.unlink(path)
            raise
