"""Tickets, which keep consumers that come at the same moment from all claiming the first entry.

A consumer with n tickets ahead of its own leaves the first n free entries to their owners. Its claim deletes
the ticket. Tickets only save work: it is the claim that keeps two consumers from holding one item.
"""

import uuid
from typing import Any

from coordkit.base.paths import child_of
from coordkit.client.core.calls import Call
from coordkit.client.session import Session
from coordkit.errors import NoAuthError, NoNodeError, QuotaExceededError
from coordkit.recipes.contender import Contender, ContenderGoneError, sequence_of

_MARK = "ticket-"


class Ticket:
    """It has no node until it is drawn."""

    def __init__(self, session: Session, taken: str) -> None:
        self.is_wanted = False
        self.saw_rivals = False
        self._session = session
        self._taken = taken
        self._node: Contender | None = None

    @property
    def path(self) -> str:
        return self._node.path if self._node else ""

    def drawing(self) -> list[Call[Any]]:
        """What to send ahead of a listing of the claims."""
        if self._node is not None or not self.is_wanted:
            return []
        node = self._node = Contender(self._session, self._taken, f"{_MARK}{uuid.uuid4().hex}-", 0, False)
        prefix = child_of(self._taken, node.prefix)
        node.creation = self._session.requests.create(prefix, ephemeral=True, sequence=True)
        return [node.creation]

    def rank(self, claims: list[str]) -> int:
        """How many tickets among these are ahead of it."""
        if (node := self._node) and (creation := node.creation):
            if isinstance(creation.error, NoAuthError | NoNodeError | QuotaExceededError):
                node = self._node = None
            else:
                node.path = creation.result()
        tickets = [name for name in claims if name.startswith(_MARK)]
        self.saw_rivals |= len(tickets) > (node is not None)
        if node is None:
            return 0
        if node.name not in tickets:
            raise ContenderGoneError
        return sum(sequence_of(name) < sequence_of(node.name) for name in tickets)

    def was_spent(self) -> None:
        self._node = None

    def give_up(self) -> None:
        if self._node is not None:
            self._session.start(self._node.removal())
            self._node = None
