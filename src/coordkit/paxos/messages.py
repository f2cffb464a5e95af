"""What Paxos nodes say to each other, and what they write to disk.

Everything here is immutable and hashable. Basic and Fast Paxos decide one value, in slot 0.
"""

import enum
from collections.abc import Hashable
from typing import NamedTuple

from attrs import frozen


class Ballot(NamedTuple):
    """One attempt to get a value chosen. Ballots are ordered, and each belongs to one proposer.

    A fast ballot sorts directly before the classic ballot of the same round and proposer. Recovery from a
    collision relies on there being no ballot between the two.
    """

    round: int
    proposer: str
    classic: bool = True

    def __str__(self) -> str:
        return f"{self.round}.{self.proposer}" + ("" if self.classic else " fast")


NO_BALLOT = Ballot(0, "")


class Vote(NamedTuple):
    """An acceptor's acceptance of a value."""

    ballot: Ballot
    slot: int
    value: Hashable


class Filler(enum.Enum):
    """What a new Multi-Paxos leader puts in a gap in the log."""

    NOOP = "no-op"

    def __str__(self) -> str:
        return self.value


@frozen
class Prepare:
    """Phase 1a: promise to ignore lower ballots, and report your votes from this slot on."""

    ballot: Ballot
    first_slot: int


@frozen
class Promise:
    """Phase 1b: the promise, with the last vote cast in each slot asked about."""

    ballot: Ballot
    votes: tuple[Vote, ...]


@frozen
class Accept:
    """Phase 2a: cast this vote."""

    vote: Vote


@frozen
class Accepted:
    """Phase 2b: the sender has cast this vote."""

    vote: Vote


@frozen
class Rejected:
    """The sender ignored `ballot`, because it has promised a higher one."""

    ballot: Ballot
    promised: Ballot


@frozen
class Chosen:
    """The sender has learned a slot's value, and tells a node that missed the votes."""

    slot: int
    value: Hashable


@frozen
class Open:
    """Fast Paxos, phase 2a: vote in this ballot for the first value a client offers."""

    ballot: Ballot


@frozen
class Offer:
    """A value to be chosen: from a fast client to the acceptors, or from a replica to its leader."""

    value: Hashable


@frozen
class Heartbeat:
    """Multi-Paxos: the leader is alive, and knows the value of every slot below `first_unknown_slot`."""

    ballot: Ballot
    first_unknown_slot: int


@frozen
class CatchUp:
    """Multi-Paxos: send the chosen values from this slot on."""

    first_slot: int


Message = Prepare | Promise | Accept | Accepted | Rejected | Chosen | Open | Offer | Heartbeat | CatchUp

# An acceptor saves the ballots it promises and the votes it casts; a proposer, the ballots it starts.
Record = Ballot | Vote
