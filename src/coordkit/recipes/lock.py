"""Locks. Contenders line up by sequence number, and each watches only the one before it."""

import re
import uuid
from collections.abc import Iterable
from typing import Literal, TypeVar

from coordkit.client.operations import Operations
from coordkit.errors import ConfigurationError
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.ticket import Ticket, sequence_of

H = TypeVar("H", bound=Held)
Compat = Literal["kazoo", "curator"] | None

# The names that kazoo, Curator and aiozk give to contenders.
_WRITERS = r"__lock__|-lock-|-latch-|__WRIT__|^lock-[0-9a-f]{32}-"
_WRITER = re.compile(rf"(?:{_WRITERS})[0-9]{{10}}\Z")
_CONTENDER = re.compile(rf"(?:{_WRITERS}|__rlock__|__READ__)[0-9]{{10}}\Z")


def in_line(names: Iterable[str]) -> list[str]:
    """The contenders among a node's children, first to last."""
    return sorted(filter(_CONTENDER.search, names), key=sequence_of)


class BaseLock(Holdable[H]):
    _excludes_itself = True
    _kazoo_name = "__lock__"
    _curator_name = "lock-"

    def __init__(
        self,
        zk: Operations,
        path: str,
        identifier: str | None = None,
        timeout: float | None = None,
        compat: Compat = None,
    ) -> None:
        super().__init__(zk, path, identifier, timeout)
        if compat not in (None, "kazoo", "curator"):
            raise ConfigurationError(f"compat must be 'kazoo', 'curator' or None, not {compat!r}")
        self._compat = compat

    def _prefix(self, unique: uuid.UUID) -> str:
        return (
            f"_c_{unique}-{self._curator_name}"
            if self._compat == "curator"
            else unique.hex + self._kazoo_name
        )

    def _blocked_by(self, name: str) -> bool:
        return _CONTENDER.search(name) is not None

    async def _await_turn(self, ticket: Ticket) -> None:
        # kazoo creates a lock's parent only once, so for its sake the parent must stay.
        names = await ticket.take(self.identifier.encode(), containers=self._compat != "kazoo")
        mine = sequence_of(ticket.name)
        ahead = {name for name in names if sequence_of(name) < mine}
        while nearest := next(filter(self._blocked_by, sorted(ahead, key=sequence_of, reverse=True)), None):
            await ticket.outlive(nearest)
            ahead.remove(nearest)
            if ahead:  # nobody can join ahead of us, so after the last one there is no need to look
                ahead.intersection_update(await ticket.siblings())

    async def contenders(self) -> list[str]:
        """The identifiers of the holder and the waiters, in order."""
        return await self._identifiers(in_line(await self._names()))


class Lock(BaseLock[Held]):
    """One holder at a time, in order of arrival."""

    async def _win(self, ticket: Ticket) -> Held:
        await self._await_turn(ticket)
        return Held(ticket)


class WriteLock(Lock):
    """Excludes readers and other writers."""

    _curator_name = "__WRIT__"


class ReadLock(Lock):
    """Shared with other readers. It waits for the writers that came earlier, so neither side starves."""

    _kazoo_name = "__rlock__"
    _curator_name = "__READ__"

    def _blocked_by(self, name: str) -> bool:
        return _WRITER.search(name) is not None
