"""When members with no data may found a new ensemble (rule 32).

An empty member cannot tell a first boot from a lost disk. The others can tell it. So empty members
elect a leader as usual, and that leader writes nothing until it has heard every voter to be empty.
It also listens for a while after its start, since an ensemble that has outgrown this member's
`peers` calls it without being asked. One word of an ensemble that exists ends the attempt.

A fencing token is a zxid, so a new ensemble must start above every zxid of one that it replaces. No file
knows those. The clock does: an ensemble holds far fewer elections than one a second (rule 42).
"""

from collections.abc import Collection, Mapping, Set
from typing import TYPE_CHECKING, Literal, TypeAlias

from coordkit.base.model import make_zxid
from coordkit.zab.messages import Status

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer

CLOCK_ORIGIN = 1_704_067_200  # 2024-01-01
# Session ids are zxids, and their bit 62 is taken. This leaves room for a million elections.
MAX_EPOCH = 2**30 - 2**20

Bootstrap: TypeAlias = Literal["all", "majority"]


def clock_zxid(wall_time: float) -> int:
    """The lower half of the counter orders the foundings within one second."""
    seconds, fraction = divmod(min(wall_time - CLOCK_ORIGIN, MAX_EPOCH), 1)
    return make_zxid(int(seconds), 1 + int(fraction * 2**31))


def not_heard_empty(others: Set[int], statuses: Mapping[int, Status]) -> list[int]:
    return sorted(voter for voter in others if voter not in statuses or statuses[voter].current_epoch)


def may_found(others: Set[int], statuses: Mapping[int, Status], followers: Collection[int]) -> bool:
    """Whether the other voters let an elected, empty member take the first epoch."""
    # A voter that does not follow may have other `peers`, and be about to found an ensemble itself.
    rivals = {member for member, status in statuses.items() if status.can_lead and member not in followers}
    return not not_heard_empty(others, statuses) and rivals.isdisjoint(others)


class Founding:
    """What a member has heard since it started."""

    def __init__(self, peer: "Peer", bootstrap: Bootstrap, listens_until: float) -> None:
        self._peer = peer
        self._bootstrap = bootstrap
        self.listens_until = listens_until
        # Members whose last word was that they have an ensemble's data. Falling silent changes nothing.
        self.survivors: set[int] = set()

    def heard(self, member: int, *, founded: bool) -> None:
        if founded:
            self.survivors.add(member)
        else:
            self.survivors.discard(member)

    @property
    def hears_of_history(self) -> bool:
        """Whether any member has taken an epoch, if only in a founding that was cut short."""
        return any(status.current_epoch for status in self._peer.mesh.statuses().values())

    @property
    def _others(self) -> Set[int]:
        return self._peer.history.membership.voters - {self._peer.id}

    def unheard_voters(self) -> list[int]:
        """The voters that must yet answer that they are empty."""
        return (
            [] if self._bootstrap == "majority" else not_heard_empty(self._others, self._peer.mesh.statuses())
        )

    def may_begin(self, followers: Collection[int]) -> bool:
        """Whether an elected, empty member may take the first epoch."""
        peer = self._peer
        if peer.now < self.listens_until:
            peer.wake_at(self.listens_until)
            return False
        return self._bootstrap == "majority" or may_found(self._others, peer.mesh.statuses(), followers)
