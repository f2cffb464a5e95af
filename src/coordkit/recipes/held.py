"""What it means to hold something: a token, a guard for writes, and a signal on loss."""

import threading
from collections.abc import Callable
from math import inf
from typing import Self

from coordkit.client.calls import Hold
from coordkit.client.machine import RAN_OUT, UNCONFIRMED
from coordkit.errors import LockLostError
from coordkit.recipes.ticket import Ticket


class Held:
    """The same class serves async and blocking code. Pass it as `guard=` to fence a write."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self.path = ticket.path
        self.token = ticket.token
        """Larger than the token of every earlier holder that this one had to wait for."""
        self.reactions: list[Callable[[], object]] = []  # run at once on loss; they must not block
        self._session = ticket.session
        self._hold = Hold(ticket.confirmation, self.lose, inf)
        self._reason: str | None = None
        self._released = False

    @property
    def server_path(self) -> str:
        return self._session.requests.server_path(self.path)

    @property
    def reason(self) -> str | None:
        """Why it was lost, or None. It reads the clock, so it is right even after the process was paused."""
        session = self._session
        if self._reason is not None or self._released:
            return self._reason
        if session.forked:
            return "it is held by the parent process"
        if session.machine.vouches_for(self._hold, now := session.now()):
            return None
        return RAN_OUT if now >= self._hold.until else UNCONFIRMED

    @property
    def lost(self) -> bool:
        return self.reason is not None

    def check(self) -> None:
        """Raise LockLostError unless it is still held."""
        if reason := self.reason or (self._released and "it was released"):
            raise LockLostError(self.ticket.parent, f"no longer held: {reason}")

    def on_lost(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(held)` on loss, where watch callbacks run."""
        self._react(lambda: self._session.tell(callback, self))

    def wait_lost(self, timeout: float | None = None) -> bool:
        """For blocking code: sleep, but wake at once on loss. Returns `lost`."""
        if not self._session.callers.blocking:
            raise RuntimeError("wait_lost() blocks; async code is cancelled on loss, or can use on_lost()")
        if self.lost:
            return True
        lost = threading.Event()
        self._react(lost.set)
        try:
            lost.wait(timeout)
        finally:
            self.reactions.remove(lost.set)
        return self.lost

    def _react(self, reaction: Callable[[], object]) -> None:
        with self._session.lock:
            self.reactions.append(reaction)
            if self._reason is not None:
                reaction()

    # For recipes

    def begin(self) -> None:
        self.ticket.on_gone = self.lose
        self.ticket.watch_self()
        self._session.hold(self._hold)

    def lose(self, reason: str) -> None:
        """Tell the holder to stop. Its node stays until it has, so that nobody else enters early."""
        if self._reason is None and not self._released:
            self._reason = reason
            self._session.machine.unhold(self._hold)
            for reaction in list(self.reactions):
                reaction()

    def end(self) -> None:
        self._reason = self.reason
        self._released = True
        self._session.machine.unhold(self._hold)

    def found_missing(self) -> None:
        self._reason = self._reason or "its node was deleted"

    def __repr__(self) -> str:
        standing = "lost" if self.lost else "released" if self._released else "held"
        return f"<{type(self).__name__} {self.path!r} token={self.token} {standing}>"
