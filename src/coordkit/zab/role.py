"""What the three roles have in common."""

from typing import TYPE_CHECKING

from coordkit.errors import ProtocolError
from coordkit.zab.messages import NOBODY, Logged, Message, ServerState

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer

OVERDUE_HEARTBEATS = 1.5


class Role:
    """One stretch of looking, leading or following. A new role starts with nothing from the last."""

    state = ServerState.LOOKING
    vote = NOBODY  # the candidate or leader that it supports, perhaps itself
    established = False  # it leads, and a quorum has taken over its history
    serving = False  # it takes clients; true from then until the role ends
    differs_since: float | None = None  # it joined with a tree unlike the leader's, and awaits the verdict
    absent_voters: tuple[int, ...] = ()  # those that do not serve under the leader, once this one does

    def __init__(self, peer: "Peer") -> None:
        self.peer = peer
        self.history = peer.history

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def receive(self, link: int, message: Message) -> None:
        raise ProtocolError(f"an unexpected {type(message).__name__}")

    def hear_witness(self, member: int, directory_id: int, news: Logged) -> None:
        """It may be late, and meant for an earlier role."""

    def bytes_arrived(self, link: int, *, mid_message: bool) -> None:
        """Any byte is a sign of life: on a slow link a heartbeat may be far behind other data.

        This follows the messages that the bytes completed, if any.
        """

    def in_touch(self) -> bool:
        """Whether those whom a commit needs have been heard from just now."""
        return False

    def is_overdue(self, last_at: float) -> bool:
        """Whether the heartbeat after the one at `last_at` is held up, or lost."""
        return self.peer.now - last_at > OVERDUE_HEARTBEATS * self.peer.timing.heartbeat

    def link_closed(self, link: int, reason: str) -> None:
        pass

    def statuses_changed(self) -> None:
        pass

    def submit(self, writes: int, payload: bytes) -> None:
        raise AssertionError("only a serving member takes writes")

    def ask_latest(self) -> None:
        raise AssertionError("only a serving member takes syncs")

    def on_heartbeat(self) -> None:
        pass

    def flush(self) -> None:
        """Act on everything received in this turn."""

    def oldest_needed_zxid(self) -> int:
        return self.history.committed

    def extra_retained_bytes(self) -> int:
        """How much log may be kept for joiners, beyond what any learner that lags is allowed."""
        return 0
