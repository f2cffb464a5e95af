"""The acceptor, shared by Basic, Multi and Fast Paxos.

It keeps one promise, which covers every slot, and its last vote in each slot. It never acts on a ballot below
its promise, never votes twice in one ballot and slot, and saves both before it tells anyone.
"""

from collections.abc import Hashable, Iterable

from coordkit.paxos.config import Config
from coordkit.paxos.messages import (
    NO_BALLOT,
    Accept,
    Accepted,
    Ballot,
    Message,
    Offer,
    Open,
    Prepare,
    Promise,
    Record,
    Rejected,
    Vote,
)
from coordkit.paxos.node import NOTHING, Effects, Node, to_each


class Acceptor(Node):
    """Paxos's memory. One that has lost its saved records must never come back under the same name."""

    def __init__(self, config: Config, saved: Iterable[Record] = ()) -> None:
        self.promised = NO_BALLOT
        self.votes: dict[int, Vote] = {}
        self._config = config
        # Not saved: after a restart offers are ignored, as if lost, until the coordinator repeats itself.
        self._opened: Ballot | None = None
        for record in saved:
            self._apply(record)

    def receive(self, sender: str, message: Message, now: float) -> Effects:
        match message:
            case Accept(vote):
                return self._reject(sender, vote.ballot) or self._cast(vote)
            case Prepare(ballot, first_slot):
                return self._reject(sender, ballot) or self._promise(sender, ballot, first_slot)
            case Open(ballot):
                return self._reject(sender, ballot) or self._open(ballot)
            case Offer(value):
                return self._take_offer(value)
        return NOTHING

    def _reject(self, sender: str, ballot: Ballot) -> Effects | None:
        return Effects([(sender, Rejected(ballot, self.promised))]) if ballot < self.promised else None

    def _promise(self, sender: str, ballot: Ballot, first_slot: int) -> Effects:
        votes = tuple(vote for slot, vote in self.votes.items() if slot >= first_slot)
        return Effects([(sender, Promise(ballot, votes))], self._record(ballot))

    def _cast(self, vote: Vote) -> Effects:
        return Effects(to_each(self._config.listeners, Accepted(vote)), self._record(vote))

    def _open(self, ballot: Ballot) -> Effects:
        self._opened = ballot
        return Effects(save=self._record(ballot))

    def _take_offer(self, value: Hashable) -> Effects:
        if self._opened != self.promised:
            return NOTHING
        last = self.votes.get(0)
        already_voted = last is not None and last.ballot == self.promised
        return self._cast(self.votes[0] if already_voted else Vote(self.promised, 0, value))

    def _record(self, record: Record) -> tuple[Record, ...]:
        """Apply a record, and return what must be saved: nothing, for a repeated message."""
        if record == (self.votes.get(record.slot) if isinstance(record, Vote) else self.promised):
            return ()
        self._apply(record)
        return (record,)

    def _apply(self, record: Record) -> None:
        if isinstance(record, Vote):
            self.votes[record.slot] = record
            self.promised = record.ballot  # A vote is also a promise.
        else:
            self.promised = record
