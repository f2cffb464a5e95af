"""Keeps the application's forked children from holding on to a member's sockets and pipes.

A child that kept a copy would keep the port taken and the connections open after the member had gone.
The lock on the data directory is filelock's, which lets go of it in the same way.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from selectors import BaseSelector

_sources: dict[object, Callable[[], Iterable[int]]] = {}
_forking = threading.RLock()


def no_forks() -> AbstractContextManager[object]:
    """Other threads' forks wait for this block, so they get no copy of what it opens and closes again."""
    return _forking


@contextmanager
def kept_from_forks(descriptors: Callable[[], Iterable[int]]) -> Iterator[None]:
    key = object()
    _sources[key] = descriptors
    try:
        yield
    finally:
        _sources.pop(key, None)


def watched_by(selector: BaseSelector) -> Callable[[], list[int]]:
    return lambda: [key.fd for key in selector.get_map().values()]


def _let_go() -> None:
    global _forking
    _forking = threading.RLock()
    while _sources:
        _, descriptors = _sources.popitem()
        # Replaced and not closed: their objects will close these numbers later, whoever has them by then.
        with open(os.devnull, "r+b", buffering=0) as nothing:
            for descriptor in descriptors():
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _forking.acquire(), after_in_parent=lambda: _forking.release(), after_in_child=_let_go
    )
