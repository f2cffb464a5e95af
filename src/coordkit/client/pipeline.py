"""The calls that are waiting to be sent or answered, and what a lost connection does to each."""

from collections import deque
from collections.abc import Callable
from typing import Any

from coordkit.client.calls import Call
from coordkit.errors import OutcomeUnknownError, ZookeeperError
from coordkit.wire.codes import Op, Xid
from coordkit.wire.jute import REQUEST_HEADER

# A bounded window keeps a confirmation from queueing behind a huge batch.
WINDOW_CALLS = 1024
WINDOW_BYTES = 4 << 20
_LAST_XID = 0x7FFFFFFF
_pack_header = REQUEST_HEADER.pack


class Pipeline:
    def __init__(self, finished: Callable[[Call[Any]], None]) -> None:
        self.queued: deque[Call[Any]] = deque()
        self.sent: deque[Call[Any]] = deque()
        self.sent_auth: deque[Call[Any]] = deque()  # their replies may overtake the others
        self.sent_bytes = 0
        self.wrote = False  # whether the last `encode` included a write
        self._own: list[Call[Any]] = []
        self._finished = finished
        self._xid = 0

    @property
    def can_send(self) -> bool:
        has_room = len(self.sent) < WINDOW_CALLS and self.sent_bytes < WINDOW_BYTES
        return bool(self._own or (self.queued and has_room))

    def add_own(self, call: Call[Any], xid: int = 0) -> None:
        """A request of the machine's own. It jumps the queue, and ends with the connection."""
        call.xid = xid
        call.done = True
        self._own.append(call)

    def encode(self, now: float, floor: float) -> bytes:
        queued, sent = self.queued, self.sent
        frames = []
        xid, size, wrote = self._xid, self.sent_bytes, False
        room = WINDOW_CALLS - len(sent)
        own, self._own = self._own, []
        own.reverse()
        while own or (queued and room > 0 and size < WINDOW_BYTES):
            if own:
                call = own.pop()
            else:
                call = queued.popleft()
                if call.done:
                    continue
            body = call.body
            call.sent_at = now
            if call.op == Op.AUTH:
                call.xid = Xid.AUTH
                self.sent_auth.append(call)
            else:
                if not call.xid:
                    call.xid = xid = xid % _LAST_XID + 1
                if call.writes:
                    call.floor = floor
                    wrote = True
                sent.append(call)
                size += len(body)
                room -= 1
            frames.append(_pack_header(len(body) + 8, call.xid, call.op))
            frames.append(body)
        self._xid, self.sent_bytes, self.wrote = xid, size, wrote
        return b"".join(frames)

    def fail(self, call: Call[Any], error: ZookeeperError) -> None:
        """End a call without a reply. No error may claim that a write in doubt did not happen."""
        call.error = OutcomeUnknownError(call.path) if call.in_doubt else error
        call.done = True
        self._finished(call)

    def recall(self, nothing_happened: bool) -> None:
        """The connection is gone. Queue again, in order, whatever is safe to send again."""
        unanswered = [call for call in (*self.sent_auth, *self.sent) if not call.done]
        self.sent.clear()
        self.sent_auth.clear()
        self._own.clear()
        self.sent_bytes = 0
        again = []
        for call in unanswered:
            call.xid = 0
            call.in_doubt |= call.writes and not nothing_happened
            if call.repeatable or nothing_happened:
                again.append(call)
            else:
                self.fail(call, OutcomeUnknownError(call.path))
        self.queued.extendleft(reversed(again))

    def fail_queued(
        self, chosen: Callable[[Call[Any]], bool], error: Callable[[str | None], ZookeeperError]
    ) -> None:
        waiting, self.queued = self.queued, deque()
        for call in waiting:
            if call.done:
                continue
            if chosen(call):
                self.fail(call, error(call.path))
            else:
                self.queued.append(call)
