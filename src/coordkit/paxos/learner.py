"""The learner: a value is chosen once a quorum of acceptors has voted for it in the same ballot."""

from collections.abc import Hashable

from coordkit.paxos.config import Config
from coordkit.paxos.messages import Accepted, Chosen, Message, Vote
from coordkit.paxos.node import NOTHING, Effects, Node


class Learner(Node):
    """Listens, and keeps what was chosen in `chosen`, by slot.

    On its own it never asks, so it can miss a decision when messages are lost. The roles built on it keep
    asking until they know.
    """

    def __init__(self, config: Config) -> None:
        self.chosen: dict[int, Hashable] = {}
        self._config = config
        self._tallies: dict[int, dict[Vote, set[str]]] = {}

    def receive(self, sender: str, message: Message, now: float) -> Effects:
        if isinstance(message, Accepted):
            self._count(sender, message.vote)
        elif isinstance(message, Chosen):
            self._learn(message.slot, message.value)
        return NOTHING

    def _count(self, acceptor: str, vote: Vote) -> None:
        if vote.slot in self.chosen or acceptor not in self._config.acceptors:
            return
        voters = self._tallies.setdefault(vote.slot, {}).setdefault(vote, set())
        voters.add(acceptor)
        if len(voters) >= self._config.quorum(vote.ballot):
            self._learn(vote.slot, vote.value)

    def _learn(self, slot: int, value: Hashable) -> None:
        if slot not in self.chosen:
            self.chosen[slot] = value
            self._tallies.pop(slot, None)
            self._on_chosen()

    def _on_chosen(self) -> None:
        """Called when `chosen` has grown."""
