"""This member's commands on their way into the log.

They stay here until they are applied. When the member serves again after losing its leader, it has
applied all that survived, so it submits the rest again. That is how connections outlast elections.
"""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from coordkit.store import commands
from coordkit.zab.role import Role

if TYPE_CHECKING:
    from coordkit.member.connection import Connection

SUBMISSION_BYTES = 256 << 10
MAX_PENDING_BYTES = 16 << 20


# The payload, its count of writes, who asked, and when. A NamedTuple would cost a call.
Submission: TypeAlias = tuple[bytes, int, list["Connection"], float]


class Submitter:
    def __init__(self, origin: int) -> None:
        self.origin = origin
        self.pending_bytes = 0
        self.has_unsent = False
        self.commands: list[bytes] = []
        self._requesters: list[Connection] = []
        self._writes = self._size = 0
        self._unsent: deque[Submission] = deque()
        self._sent: deque[Submission] = deque()
        self.now = 0.0
        self.applied = 0
        self.total_seconds = self.last_seconds = self.longest_seconds = 0.0
        self.shortest_seconds = float("inf")

    def add(self, command: bytes, writes: int, requester: "Connection") -> None:
        self.has_unsent = True
        self.commands.append(command)
        self._requesters.append(requester)
        self._writes += writes
        self._size += len(command)
        self.pending_bytes += len(command)
        if self._size >= SUBMISSION_BYTES:
            self._seal()

    def _seal(self) -> None:
        payload = commands.submission(self.origin, self.commands)
        self._unsent.append((payload, self._writes, self._requesters, self.now))
        self.commands, self._requesters, self._writes, self._size = [], [], 0, 0

    def send(self, role: Role) -> None:
        if self.commands:
            self._seal()
        self.has_unsent = False
        while self._unsent:
            payload, writes, _, _ = submission = self._unsent.popleft()
            self._sent.append(submission)
            role.submit(writes, payload)

    def send_all_again(self) -> None:
        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        self.has_unsent = bool(self.commands or self._unsent)

    def claim(self, payload: bytes, start: int) -> Iterator["Connection"] | None:
        """None unless what stands at `start` is the oldest submission that was sent."""
        if not self._sent or not payload.startswith(self._sent[0][0], start):
            return None
        own, _, requesters, made_at = self._sent.popleft()
        self.pending_bytes -= len(own) - commands.SUBMISSION.size
        self.last_seconds = seconds = self.now - made_at
        self.applied += 1
        self.total_seconds += seconds
        if seconds > self.longest_seconds:
            self.longest_seconds = seconds
        if seconds < self.shortest_seconds:
            self.shortest_seconds = seconds
        return iter(requesters)

    def abandon(self) -> None:
        """Forget everything. Some of it may yet be applied, so it must no longer look like ours."""
        self.origin += 1
        self.has_unsent = False
        self.commands, self._requesters = [], []
        self._writes = self._size = self.pending_bytes = 0
        self._unsent.clear()
        self._sent.clear()
