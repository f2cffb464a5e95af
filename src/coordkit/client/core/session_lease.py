"""How long a session is certain to live.

A follower answers pings and reads by itself, even when it is cut off, so they prove nothing. A
write that succeeded went through the leader and a quorum. On coordkit the session then lives until
a timeout after the write was sent.

Apache ZooKeeper's leader learns of a follower's sessions only by polling it, at least every quarter
of a timeout, and the follower may be cut off just after the write. So the session's clock was last
reset no earlier than a quarter of a timeout before the write, provided that the client was talking
all through that quarter. If it had been quiet, only the start of the quiet spell is certain. That
moment is the write's floor, and the session lives until a timeout after it, less a margin for clocks
that run at different rates.
"""

from collections import deque
from math import inf

# All are shares of the session timeout.
LEADER_POLL = 1 / 4
QUIET_SPELL = 1 / 8
CLOCK_DRIFT = 1 / 20
CONFIRM_EVERY = 1 / 10
ENOUGH_TO_START = 3 / 10


class SessionLease:
    def __init__(self) -> None:
        self.until = -inf
        self.asked_at = -inf  # when the last write was sent
        self.sent_at = -inf  # when anything was
        self._timeout = 0.0
        self._quiet_spells: deque[tuple[float, float]] = deque()

    def connected(self, handshake_sent_at: float, timeout: float) -> None:
        """A handshake reaches the leader at once, so earlier silence no longer matters."""
        self._timeout = timeout
        self._quiet_spells.clear()
        self.sent_at = handshake_sent_at
        self.asked_at = -inf
        self.restarted(handshake_sent_at, timeout)

    def restarted(self, handshake_sent_at: float, timeout: float) -> None:
        """A handshake may restart the session's clock with that timeout, however long it had left."""
        self.until = min(self.until, handshake_sent_at + timeout * (1 - CLOCK_DRIFT))

    def sending(self, now: float) -> float:
        """Note that requests go out, and return their floor."""
        spells = self._quiet_spells
        if now - self.sent_at > self._timeout * QUIET_SPELL:
            spells.append((self.sent_at, now))
        self.sent_at = now
        floor = now - self._timeout * LEADER_POLL
        while spells:
            start, end = spells[0]
            if end >= floor:
                return min(start, floor)
            spells.popleft()
        return floor

    def confirmed(self, floor: float) -> None:
        until = floor + self._timeout * (1 - CLOCK_DRIFT)
        if until > self.until:
            self.until = until

    @property
    def confirmation_due(self) -> float:
        return self.asked_at + self._timeout * CONFIRM_EVERY

    def enough_to_start(self, now: float) -> bool:
        return self.until - now >= self._timeout * ENOUGH_TO_START
