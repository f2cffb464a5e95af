"""A leader's watch over its members: which rules they can apply, and whether their trees are like its own.

Each follower answers a ping with a Report. The leader is not taken to be right: when trees differ,
those whom a quorum contradicts must mend themselves, and without a quorum both sides must (rule 35).
The rules move only when every member offers to (rule 36).
"""

from collections import OrderedDict
from struct import Struct
from typing import NamedTuple

from coordkit.errors import WrongTreeError
from coordkit.store.state import Database
from coordkit.store.versions import COMMON_RULES
from coordkit.zab.leader import Leader
from coordkit.zab.learner import Learner
from coordkit.zab.messages import Differs

REPORT = Struct(">iqq")
DIGESTS_KEPT = 8192  # a follower that lags by more entries is compared once it has caught up


class Report(NamedTuple):
    rules: int  # the newest version that the member offers to apply
    zxid: int  # the last that it has applied; 0 unless it serves
    digest: int  # of its state at that zxid


class Audit:
    """Lives as long as one leadership. It knows members by their links, as a restart may change one."""

    def __init__(self, leader: Leader, state: Database, own_rules: int, fresh_until: float) -> None:
        self.rules = max(state.rules, COMMON_RULES)  # for the entries that this leader proposes
        self._leader = leader
        self.own_rules = own_rules
        self._fresh_until = fresh_until  # until then, the leader's tree counts as just read from its disk
        self.tie: WrongTreeError | None = None  # for the leader to raise once the other side has been told
        self._offers: dict[Learner, int] = {}
        self._state = state
        self._digests: OrderedDict[int, int] = OrderedDict()  # the leader's own, by zxid
        self._agree_at: dict[Learner, tuple[int, float]] = {}  # the zxid and time of the latest match
        self._agree_from: dict[Learner, int] = {}  # the zxid of the first match
        self._differ_at: dict[Learner, tuple[int, float]] = {}  # the zxid and time of the first mismatch

    def note_own_digest(self) -> None:
        if not self._leader.learners:  # one that joins is compared from where it joins
            return
        digests = self._digests
        digests[self._leader.history.committed] = self._state.digest
        if len(digests) > DIGESTS_KEPT:
            digests.popitem(last=False)

    def heard(self, link: int, report: Report) -> None:
        learner, now = self._leader.learners[link], self._leader.peer.now
        self.note_own_digest()
        self._offers[learner] = report.rules
        if (digest := self._digests.get(report.zxid)) == report.digest:
            self._agree_at[learner] = report.zxid, now
            self._agree_from.setdefault(learner, report.zxid)
        elif digest is not None:
            self._differ_at.setdefault(learner, (report.zxid, now))

    def review(self) -> None:
        """Once a heartbeat. Raises WrongTreeError if the leader's own tree is the odd one."""
        present = set(self._leader.learners.values())
        for table in (self._offers, self._agree_at, self._agree_from, self._differ_at):
            for learner in table.keys() - present:
                del table[learner]
        if self._differ_at:
            self._judge()
        self._choose_rules()

    def _judge(self) -> None:
        peer, membership = self._leader.peer, self._leader.history.membership
        others = sorted(learner.id for learner in self._differ_at)
        problem = f"at {min(self._differ_at.values())[0]:#x} its tree differs from that of members {others}"
        if membership.is_quorum(others):
            raise WrongTreeError(problem, outvoted=True)
        for learner, (zxid, since) in self._differ_at.items():
            agreeing = [
                other.id
                for other, (at, when) in self._agree_at.items()
                if at >= zxid and when >= since and not self._only_copied(other, learner)
            ]
            if membership.is_quorum([peer.id, *agreeing]):
                learner.send(Differs(zxid))
            elif peer.now - since > peer.timing.sync_timeout:
                learner.send(Differs(zxid))
                self.tie = WrongTreeError(problem, tied=True)

    def _only_copied(self, witness: Learner, accused: Learner) -> bool:
        """Whether the witness may have taken the very difference from this leader, in a snapshot."""
        if not witness.snapshot_bytes or self._leader.peer.now < self._fresh_until:
            return False
        return accused not in self._agree_at or self._agree_at[accused][0] < self._agree_from[witness]

    def _choose_rules(self) -> None:
        """Move up once all offer more, and down once all offer less. An absent member holds both back."""
        leader = self._leader
        membership, heard = leader.history.membership, {learner.id for learner in self._offers}
        if len(self._offers) < len(leader.learners) or not leader.history.membership_settled:
            return
        if heard | {leader.peer.id} >= membership.servers.keys():
            offers = [self.own_rules, *self._offers.values()]
            rules = max(min(offers), min(self.rules, max(offers)), COMMON_RULES)
            if rules != self.rules:
                self.rules = rules
                leader.peer.submit(1, b"")  # a batch without commands, so that an idle ensemble moves too
