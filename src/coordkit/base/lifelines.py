"""Open files that tell a member that this process lives. Once no process has one open, its session ends.

A forked child lets go of them. A supervised command is given them, so that its holder's locks outlast it.
"""

import contextlib
import io
import os
from collections.abc import Iterator

from coordkit.base.system import duplicate

_held: set[io.FileIO] = set()


def hold(file: io.FileIO) -> None:
    """Keep it open until `release`, or the end of this process."""
    _held.add(file)


def release(file: io.FileIO) -> None:
    _held.discard(file)
    file.close()


@contextlib.contextmanager
def duplicates() -> Iterator[list[int]]:
    """Descriptors to pass to a child. Under gevent, starting one is a fork, which closes the originals."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        for file in list(_held):
            with contextlib.suppress(ValueError):  # another thread has just released it
                descriptors.append(duplicate(file.fileno()))
                stack.callback(os.close, descriptors[-1])
        yield descriptors


def is_gone(path: str, original: os.stat_result | None = None) -> bool:
    """A file that cannot be looked at is not known to be gone."""
    try:
        found = os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return original is not None and not os.path.samestat(found, original)


def _let_go() -> None:
    while _held:
        _held.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
