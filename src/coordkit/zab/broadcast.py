"""A leader's steady work: submissions become proposals, and acknowledgements become commits."""

from collections import deque
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from coordkit.base.model import counter_of
from coordkit.zab import messages as m
from coordkit.zab.history import weight
from coordkit.zab.learner import WINDOW_BYTES, Learner, SyncPhase
from coordkit.zab.witnesses import ask_witnesses

if TYPE_CHECKING:
    from coordkit.zab.leader import Leader

LAST_COUNTER = 0xFFFFFFFF
BATCH_BYTES = 256 << 10
PACING_SECONDS = 0.01

# The link that it came by (None for the leader's own), how many zxids it takes, and its payload.
Submission: TypeAlias = tuple[int | None, int, bytes]


class Broadcast:
    def __init__(self, leader: "Leader") -> None:
        self._leader, self._peer, self._history = leader, leader.peer, leader.history
        self._learners = leader.learners
        self.submissions: deque[Submission] = deque()  # not yet proposed, oldest first
        self.logged = 0  # the last proposal on this member's own disk, which is its acknowledgement
        self.acks_changed = False  # `advance_commit` may find more to commit
        # Running totals of this epoch. Proposals pause while they are WINDOW_BYTES apart.
        self._proposed_bytes = self._logged_bytes = 0

    def drop_submissions(self, link: int) -> None:
        """The member submits these again, and must not find them proposed after its new sync."""
        self.submissions = deque(item for item in self.submissions if item[0] != link)

    def has_room(self, writes: int) -> bool:
        """False once the role has ended, which it does before the zxid counter would wrap (rule 9)."""
        if counter_of(self._history.last_zxid) + writes > LAST_COUNTER:
            self._peer.start_election("the epoch's zxids are used up")
        return self._peer.role is self._leader

    def propose(
        self, zxid: int, payload: bytes, *, is_membership: bool = False, links: Collection[int | None] = ()
    ) -> None:
        """`links` are those by which its writes came."""
        history = self._history
        assert zxid >> 32 == history.current_epoch, "rule 9: a leader proposes in its own epoch"
        entry = m.Entry(history.last_zxid, zxid, history.committed, is_membership, payload)
        history.append(entry)
        self._proposed_bytes += weight(entry)
        history.once_durable(partial(self._on_logged, zxid, self._proposed_bytes))
        if len(history.membership.voters) > 3:
            for asker in ask_witnesses(self._peer, self._learners.values(), links):
                history.once_durable(partial(self._tell_logged, asker, zxid))

    def _tell_logged(self, asker: Learner, zxid: int) -> None:
        asker.send(m.Logged(self._leader.epoch, self._peer.incarnation, zxid))

    def _on_logged(self, zxid: int, proposed_bytes: int) -> None:
        self.logged, self._logged_bytes, self.acks_changed = zxid, proposed_bytes, True

    def propose_submissions(self, in_sync: list[int]) -> None:
        submissions = self.submissions
        while submissions and self._proposed_bytes - self._logged_bytes < WINDOW_BYTES:
            if self._history.crowded and self._outruns_a_joiner():
                self._peer.wake_at(self._peer.now + PACING_SECONDS)
                return
            pieces = [self._peer.application.preamble(in_sync)]
            total = size = 0
            links = set()
            while submissions and size < BATCH_BYTES:
                link, writes, payload = submissions.popleft()
                links.add(link)
                pieces.append(payload)
                total += writes
                size += len(payload)
            if not self.has_room(total):
                return
            self.propose(self._history.last_zxid + total, b"".join(pieces), links=links)

    def _outruns_a_joiner(self) -> bool:
        learners = self._learners.values()
        return any(learner.catching_up and learner.is_outrun(self._proposed_bytes) for learner in learners)

    def advance_commit(self, awaited: bool) -> bool:
        """Commit what a quorum has logged. Observers never count (rule 8), nor other directories (rule 33).

        True if there was any, and a joiner, a change of membership or the caller (`awaited`) waits for it.
        """
        history = self._history
        self.acks_changed = False
        if history.committed == history.last_zxid:
            return False
        logged = {self._peer.id: self.logged} if self._peer.is_seated else {}
        for learner in self._learners.values():
            if learner.sync_phase >= SyncPhase.SYNCED and learner.counts(history.membership):
                logged[learner.id] = learner.logged
        someone_waits = len(logged) <= len(self._learners) or not history.membership_settled
        committed = history.committed
        history.commit(history.membership.quorum_floor(logged))
        return (someone_waits or awaited) and history.committed != committed
