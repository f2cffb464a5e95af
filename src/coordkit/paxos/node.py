"""The contract between a Paxos role and the program that drives it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from coordkit.paxos.messages import Message, Record

Envelope = tuple[str, Message]


class Effects(NamedTuple):
    """What a node needs done: first make `save` durable, then deliver `send`, a list of (receiver, message).

    Nothing may be sent before the node's earlier records are durable too. Messages may be lost, repeated and
    reordered. After a crash, build the node again with `saved=` every record it saved, in order.
    """

    send: Sequence[Envelope] = ()
    save: Sequence[Record] = ()


NOTHING = Effects()


def to_each(receivers: Iterable[str], message: Message) -> list[Envelope]:
    return [(receiver, message) for receiver in receivers]


class Node(ABC):
    """A role. Times are seconds on any monotonic clock; nodes need not share one."""

    deadline = math.inf
    """When `tick` is next due. Read it again after every call."""

    @abstractmethod
    def receive(self, sender: str, message: Message, now: float) -> Effects:
        """Handle a message. One that does not concern this role is ignored."""

    def tick(self, now: float) -> Effects:
        """Let time pass. Calling it before the deadline does nothing."""
        return self._time_out(now) if now >= self.deadline else NOTHING

    def _time_out(self, now: float) -> Effects:
        return NOTHING
