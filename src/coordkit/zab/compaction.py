"""When to take a snapshot of the local state, and writing it one slice a turn.

It is the exact state at one zxid, however long the writing takes (rule 19).
"""

from collections.abc import Iterator

from coordkit.zab.history import History
from coordkit.zab.interfaces import Application, BeginSnapshot, FinishSnapshot, SnapshotChunk


class Compactor:
    def __init__(self, history: History, application: Application, writes: int, log_bytes: int) -> None:
        self._history = history
        self._application = application
        self._writes = writes
        self._log_bytes = log_bytes
        self._chunks: Iterator[bytes] | None = None
        self._awaited_write = 0
        self._snapshot_bytes = 0

    @property
    def has_work(self) -> bool:
        history = self._history
        if self._chunks is not None:
            return history.writes_done >= self._awaited_write
        # A large tree waits for as much log as it weighs, or large writes would snapshot it endlessly.
        return history.applied_writes >= self._writes or (
            history.applied_bytes >= self._log_bytes and history.applied_bytes >= self._snapshot_bytes
        )

    @property
    def busy(self) -> bool:
        """Whether a snapshot is due, or not yet whole on disk."""
        return self.has_work or self._history.writes_done < self._awaited_write

    def work(self) -> None:
        history = self._history
        if self._chunks is None:
            self._chunks = self._application.snapshot()
            history.applied_writes = history.applied_bytes = self._snapshot_bytes = 0
            membership = history.committed_membership.encode()
            history.write(BeginSnapshot(history.committed, membership, history.uncommitted()))
        elif (chunk := next(self._chunks, None)) is not None:
            self._snapshot_bytes += len(chunk)
            history.write(SnapshotChunk(chunk))
        else:
            self._chunks = None
            history.write(FinishSnapshot())
        self._awaited_write = history.writes_issued

    def start_afresh(self) -> None:
        """See to it that neither a restart nor a follower needs the entries applied so far."""
        self._history.applied_writes = self._writes
        self._history.forget_applied()

    def abandon(self) -> None:
        """Make way for a leader's snapshot. Nothing is applied while it arrives, so none falls due."""
        self._chunks = None
        self._history.applied_writes = self._history.applied_bytes = 0
