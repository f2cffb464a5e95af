"""Passing leadership on: proposals pause until the successor has the whole log, or a deadline (rule 14)."""

from typing import TYPE_CHECKING

from coordkit.zab import messages as m
from coordkit.zab.learner import Learner, SyncPhase

if TYPE_CHECKING:
    from coordkit.zab.leader import Leader


class Succession:
    def __init__(self, leader: "Leader") -> None:
        self._leader, self._peer, self._history = leader, leader.peer, leader.history
        self.successor: Learner | None = None  # while there is one, no submission is proposed
        self._deadline = 0.0  # for it to catch up

    def candidates(self) -> list[Learner]:
        statuses, membership = self._peer.mesh.statuses(), self._history.membership
        return [
            learner
            for learner in self._leader.learners.values()
            if learner.sync_phase is SyncPhase.UP_TO_DATE
            and learner.id in membership.servers
            and not membership.servers[learner.id].observer
            and learner.counts(membership)
            and (learner.id not in statuses or statuses[learner.id].can_lead)
        ]

    def begin(self, wanted: int) -> None:
        choices = [learner for learner in self.candidates() if wanted in (m.NOBODY, learner.id)]
        if choices and self.successor is None:
            self.successor = max(choices, key=lambda learner: (learner.logged, learner.id))
            self._deadline = self._peer.now + self._peer.timing.sync_timeout

    def forget(self, learner: Learner) -> None:
        if learner is self.successor:
            self.successor = None

    def give_up_if_late(self) -> None:
        if self.successor and self._peer.now > self._deadline:
            self._peer.application.report(
                f"member {self.successor.id} did not catch up to take over", warning=True
            )
            self.successor = None

    def finish_if_caught_up(self) -> None:
        successor, history = self.successor, self._history
        caught_up = successor is not None and successor.logged == history.committed == history.last_zxid
        if successor and caught_up and self._peer.role is self._leader:
            for learner in self._leader.learners.values():
                learner.send(m.HandOver(successor.id))
            self._peer.start_election(f"handed over to {successor.id}", successor.id)
