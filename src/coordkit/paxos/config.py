"""Who takes part, and the quorums that follow from it."""

import math
from collections import Counter
from collections.abc import Iterable

from attrs import field, frozen

from coordkit.errors import ConfigurationError
from coordkit.paxos.messages import Ballot


def _names(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise ConfigurationError(f"expected a list of names, not the string {names!r}")
    return tuple(names)


@frozen(kw_only=True)
class Config:
    """The same for every node. A name stands for one role; a process may host several names.

    `proposers` names the Proposers, Replicas or Coordinators, and `learners` the Learners and FastClients.
    `round_time` is about how many seconds a ballot takes: four message delays and three disk syncs.
    An outbid proposer keeps quiet for `backoff_rounds` of those, give or take half.
    """

    acceptors: tuple[str, ...] = field(converter=_names)
    proposers: tuple[str, ...] = field(converter=_names)
    learners: tuple[str, ...] = field(converter=_names, default=())
    round_time: float = 0.1
    backoff_rounds: float = 1.0

    def __attrs_post_init__(self) -> None:
        if not self.acceptors or not self.proposers:
            raise ConfigurationError("Paxos needs at least one acceptor and one proposer")
        [(name, uses)] = Counter(self.acceptors + self.listeners).most_common(1)
        if uses > 1:
            raise ConfigurationError(f"the name {name!r} is used {uses} times; each role needs its own")
        if not 0 < self.round_time < math.inf:
            raise ConfigurationError(f"round_time must be positive and finite, not {self.round_time}")
        if not 0 <= self.backoff_rounds < math.inf:
            raise ConfigurationError(
                f"backoff_rounds must be finite and 0 or more, not {self.backoff_rounds}"
            )

    @property
    def listeners(self) -> tuple[str, ...]:
        """Everyone who is told of votes."""
        return self.proposers + self.learners

    @property
    def majority(self) -> int:
        return len(self.acceptors) // 2 + 1

    @property
    def fast_quorum(self) -> int:
        """The fewest acceptors that make up more than half of every majority: 3 of 3, 4 of 5, 6 of 7."""
        return len(self.acceptors) - (self.majority - 1) // 2

    def quorum(self, ballot: Ballot) -> int:
        """How many votes in this ballot choose a value."""
        return self.majority if ballot.classic else self.fast_quorum


def require_listed(name: str, setting: str, names: tuple[str, ...]) -> None:
    if name not in names:
        raise ConfigurationError(f"{name!r} is not among the {setting} {names}, so it would hear no votes")
