"""New files that hold secrets."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from coordkit.base import system
from coordkit.base.fsync import sync_descriptor


@contextlib.contextmanager
def create_private(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file for its owner alone: synced if the block succeeds, removed if not, and never a replacement."""
    file = open(path, "xb", opener=system.open_private)  # noqa: SIM115
    try:
        with file:  # closed first, because Windows cannot remove an open file
            yield file
            file.flush()
            sync_descriptor(file.fileno())
    except BaseException:
        os.unlink(path)
        raise
