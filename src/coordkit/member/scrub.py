"""Checking the tree against its digest now and then, since a quiet member seldom takes a snapshot."""

from collections.abc import Callable, Iterator

SCRUB_SECONDS = 300.0
CHUNKS_PER_HEARTBEAT = 4


class Scrub:
    """Encodes a snapshot, a little at a time, and throws it away."""

    def __init__(self, snapshot: Callable[[], Iterator[bytes]], now: float) -> None:
        self._snapshot = snapshot
        self._due_at = now + SCRUB_SECONDS
        self._chunks: Iterator[bytes] | None = None

    def work(self, now: float) -> None:
        """Raises WrongTreeError, as a snapshot does."""
        if now < self._due_at:
            return
        self._chunks = self._chunks or self._snapshot()
        for _ in range(CHUNKS_PER_HEARTBEAT):
            if next(self._chunks, None) is None:
                self._chunks, self._due_at = None, now + SCRUB_SECONDS
                return
