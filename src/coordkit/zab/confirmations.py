"""Rule 10: a leader says how far a `sync` must wait, once a quorum has shown that it still leads.

A later leader commits nothing until a quorum has left this one for good. So if a quorum still follows at some
time after the sync was sent, every write acknowledged before then is in this leader's log. No clock is read.
The answer is the end of that log, since a follower may commit an entry before the leader knows (rule 40).
"""

from typing import TYPE_CHECKING, NamedTuple

from coordkit.zab import messages as m
from coordkit.zab.learner import Learner, SyncPhase

if TYPE_CHECKING:
    from coordkit.zab.leader import Leader


class Question(NamedTuple):
    round: int  # no Confirm with this number had been sent when it came
    zxid: int


class Confirmations:
    def __init__(self, leader: "Leader") -> None:
        self._peer, self._history, self._learners = leader.peer, leader.history, leader.learners
        self._round = 0
        self.questions: dict[Learner | None, Question] = {}  # by who asks; None is the leader itself

    def ask(self, asker: Learner | None) -> None:
        self._round += 1
        self.questions[asker] = Question(self._round, self._history.last_zxid)

    def pursue(self) -> None:
        """Voters count as they do for a commit. One that asks has thereby shown that it follows."""
        peer, membership = self._peer, self._history.membership
        own = [peer.id] if peer.is_seated else []
        voters = [
            learner
            for learner in self._learners.values()
            if learner.id in membership.voters
            and learner.sync_phase >= SyncPhase.SYNCED
            and learner.counts(membership)
        ]
        for asker, question in list(self.questions.items()):
            loyal = [
                voter.id for voter in voters if voter is asker or voter.confirmed_round >= question.round
            ]
            if membership.is_quorum(own + loyal):
                self._answer(asker, question.zxid)
            elif any(voter.version < m.CONFIRMING_VERSION for voter in voters):
                self._answer(asker, m.USE_THE_LOG)
            else:
                for voter in voters:
                    if voter is not asker and voter.asked_round < question.round:
                        voter.asked_round = self._round
                        voter.send(m.Confirm(self._round))

    def _answer(self, asker: Learner | None, zxid: int) -> None:
        del self.questions[asker]
        if asker is None:
            self._peer.application.told_latest(zxid)
        else:
            asker.send(m.Latest(zxid))
