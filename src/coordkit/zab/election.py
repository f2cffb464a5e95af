"""Fast leader election.

A LOOKING member votes for the best candidate that it hears: highest epoch, then last zxid, then
id. The vote is worked out afresh from the peers' statuses, so a candidate that disappears loses
its votes without any rounds to count. A candidate with a quorum starts to lead, and the others
follow whoever leads. The election is only a good guess; discovery makes it safe.

The best candidate may be one that reaches too few members to win. If it has not won after a while,
and enough others are looking, it is passed over. If that elects nobody either, it gets another turn.
"""

from typing import TYPE_CHECKING

from coordkit.zab.messages import NOBODY, ServerState, Status
from coordkit.zab.quorums import can_decide
from coordkit.zab.role import Role

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer


def rank(member: int, status: Status) -> tuple[int, int, int]:
    return status.current_epoch, status.last_zxid, member


class FastLeaderElection(Role):
    def __init__(self, peer: "Peer", successor: int = NOBODY) -> None:
        super().__init__(peer)
        self._successor = successor  # named by the last leader; it has this vote until the deadline
        self._successor_deadline = peer.now + peer.timing.sync_timeout
        self._quorum_since: float | None = None  # since when a quorum has voted for this member
        self._warned = False  # that the majority which is up cannot decide
        self._passed_over: set[int] = set()  # candidates that reach no quorum
        self._passed_over_until = 0.0  # when those get another turn
        self._waiting_for = NOBODY, peer.now  # a candidate that the others could do without, and since when

    def start(self) -> None:
        self.peer.mesh.poll_all()

    def on_heartbeat(self) -> None:
        peer = self.peer
        peer.mesh.poll_all()
        if self._passed_over and (
            peer.now > self._passed_over_until or not self._enough_without(self._passed_over)
        ):
            self._passed_over.clear()
        candidate, since = self._waiting_for
        if self.vote in (NOBODY, peer.id) or not self._enough_without({self.vote, *self._passed_over}):
            self._waiting_for = NOBODY, peer.now
        elif self.vote != candidate:
            self._waiting_for = self.vote, peer.now
        elif peer.now - since > peer.timing.sync_timeout + peer.timing.finalize_wait:
            peer.application.report(f"passing over member {candidate}, which reaches no quorum", warning=True)
            self._passed_over.add(candidate)
            # Long enough for others to pass it over too; uneven, so that none stay out of step.
            self._passed_over_until = peer.now + 3 * (peer.now - since) + peer.id % 8 * peer.timing.heartbeat

    def _enough_without(self, members: set[int]) -> bool:
        statuses = self.peer.trusted_statuses()
        if not self.history.current_epoch and any(status.founded for status in statuses.values()):
            # An empty member's idea of the voters may be old, and its vote does not count.
            return False
        looking = {
            member: status
            for member, status in self.peer.mesh.statuses().items()  # one that missed the founding votes too
            if status.state == ServerState.LOOKING and member not in members
        }
        looking[self.peer.id] = self.peer.status()
        candidates = looking.keys() & {self.peer.id, *statuses}
        return any(looking[member].can_lead for member in candidates) and self._can_decide(looking)

    def _can_decide(self, statuses: dict[int, Status]) -> bool:
        peer, history = self.peer, self.history
        others = {member: status for member, status in statuses.items() if member != peer.id}
        voices = [peer.voice(member, s.directory_id, s.current_epoch) for member, s in others.items()]
        own = peer.own_voice(history.current_epoch, [status.last_zxid for status in others.values()])
        return can_decide(history.membership, history.last_zxid, [*voices, own])

    def flush(self) -> None:
        peer = self.peer
        statuses = peer.trusted_statuses()
        leaders = [member for member, status in statuses.items() if status.state == ServerState.LEADING]
        if peer.disk_stalled:
            self.vote = NOBODY
        elif leaders:
            peer.follow(max(leaders, key=lambda m: (statuses[m].established, rank(m, statuses[m]))))
            return
        else:
            self.vote = self._successor if self._awaits_successor() else self._best_candidate(statuses)
        peer.mesh.publish()
        if self.vote == peer.id:
            self._count_votes()
        else:
            self._quorum_since = None

    def _awaits_successor(self) -> bool:
        contact = self.peer.mesh.contacts.get(self._successor)
        return contact is not None and not contact.gone and self.peer.now < self._successor_deadline

    def _best_candidate(self, statuses: dict[int, Status]) -> int:
        own = self.peer.status()
        ranks = [
            rank(member, status)
            for member, status in {**statuses, self.peer.id: own}.items()
            if status.state == ServerState.LOOKING and status.can_lead and member not in self._passed_over
        ]
        best = max(ranks, default=None)
        return best[2] if best and best[:2] >= (own.current_epoch, own.last_zxid) else NOBODY

    def _count_votes(self) -> None:
        peer, membership = self.peer, self.history.membership
        supporters = {
            member: status
            for member, status in peer.mesh.statuses().items()
            if status.state == ServerState.LOOKING and status.vote == peer.id
        }
        supporters[peer.id] = peer.status()
        if not self._can_decide(supporters):
            self._quorum_since = None
            if membership.is_quorum(supporters) and not self._warned and self.history.founded:
                self._warned = True
                peer.application.report("a majority is up, but some of it may lack acknowledged writes")
            return
        if self._quorum_since is None:
            self._quorum_since = peer.now
        # Rule 13: wait briefly for a better candidate, but not for voters known to be gone.
        contacts = peer.mesh.contacts
        undecided = [m for m in membership.voters if m not in supporters and not contacts[m].gone]
        deadline = self._quorum_since + peer.timing.finalize_wait
        if undecided and peer.now < deadline:
            peer.wake_at(deadline)
        else:
            peer.lead(f"elected by {sorted(supporters)}", self._passed_over)
