"""Which timeout the servers may apply to a session, which is not always the one they granted last.

Each Apache ZooKeeper member clamps a handshake's timeout to its own limits and restarts the session's
clock with the result, whether or not its reply arrives. A new leader goes back to the session's first
timeout. So only the shortest timeout that the session was ever given is certain, and a holder must know
what a member will give before it resumes there. It finds out with a trial session, which it closes at once.

A server that says it keeps a session's longer timeout needs none of this.
"""

from math import inf

from coordkit.client.core.hosts import Host
from coordkit.wire.handshake import ConnectReply
from coordkit.wire.lasting import LASTING_TIMEOUT_MS

TRIAL_VALID_FOR = 1 / 2  # of the timeout asked for; after that the member may have been reconfigured


class SessionTimeout:
    def __init__(self, asked: float) -> None:
        self.configured = asked
        self.forget_session()

    def forget_session(self) -> None:
        self.to_ask = self.configured  # never less than the session has
        self.may_shrink = False
        self._shortest = inf
        self._trial: tuple[Host, float, float] | None = None

    @property
    def lasting(self) -> bool:
        return self._shortest == LASTING_TIMEOUT_MS / 1000

    def tried(self, host: Host, reply: ConnectReply, now: float) -> None:
        self._trial = host, reply.timeout_ms / 1000, now + self.to_ask * TRIAL_VALID_FOR

    def resuming_at(self, host: Host, now: float) -> float | None:
        """What that member is about to grant, if a trial has just shown it."""
        trial, self._trial = self._trial, None
        if trial is None or trial[0] != host or now > trial[2]:
            return None
        self._shortest = min(self._shortest, trial[1])
        return trial[1]

    def granted(self, reply: ConnectReply) -> float:
        """The timeout to rely on from here."""
        seconds = reply.timeout_ms / 1000
        if reply.read_only:  # it cannot reach the session's clock
            return min(self._shortest, seconds)
        self.may_shrink = not reply.keeps_timeout
        self._shortest = min(self._shortest, seconds) if self.may_shrink else seconds
        self.to_ask = max(self.to_ask, self._shortest)
        return self._shortest
