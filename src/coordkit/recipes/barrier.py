"""Barriers: a gate that one party opens, and a meeting point for a set number of parties."""

import contextlib
import uuid

from coordkit.client.once import commit_once
from coordkit.client.operations import Operations
from coordkit.client.requests import normal_path
from coordkit.client.streams import DataStream
from coordkit.client.watches import child_of, parent_of
from coordkit.errors import (
    BadVersionError,
    ConfigurationError,
    LockTimeout,
    NodeExistsError,
    NoNodeError,
    OperationTimeoutError,
)
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.ticket import Ticket, TicketGoneError, sequence_of

_PARTY = "__party_of__"


class Barrier:
    """Closed while its node exists, as kazoo's is."""

    def __init__(self, zk: Operations, path: str) -> None:
        self.path = normal_path(path)
        self._zk = zk
        self._session = zk.session

    async def create(self) -> None:
        """Close it, unless it is closed already."""
        with contextlib.suppress(NodeExistsError):
            await self._zk.create(self.path, makepath=True, protected=True)

    async def remove(self) -> bool:
        """Open it. False if it was open already."""
        try:
            await commit_once(self._session, [self._session.requests.delete(self.path)], parent_of(self.path))
        except NoNodeError:
            return False
        return True

    async def wait(self, timeout: float | None = None) -> bool:
        """Whether it opened in time. An opening counts even if it has been closed again since."""
        if timeout == 0:
            return await self._zk.exists(self.path) is None
        session = self._session
        deadline, closed_at = session.deadline(timeout), None
        async with DataStream(session, self.path) as stream:
            while True:
                try:
                    await stream.next(None if timeout is None else max(0.0, deadline - session.now()))
                except OperationTimeoutError:
                    return False
                if stream.stat is None or closed_at not in (None, stream.stat.czxid):
                    return True
                closed_at = stream.stat.czxid


class Round(Held):
    """A place in one round of a double barrier."""

    def __init__(self, ticket: Ticket, bounds: bytes) -> None:
        super().__init__(ticket)
        self.first, _, self.last = bounds.decode(errors="replace").partition("-")


class DoubleBarrier(Holdable[Round]):
    """Parties enter once `num_clients` have come, and leave once all of those have finished or died.

    Whoever completes a round writes the round's bounds into its parties' nodes, in one transaction.
    So each party watches only its own node, rounds cannot mix, and no marker is left behind.
    """

    def __init__(
        self, zk: Operations, path: str, num_clients: int, identifier: str | None, timeout: float | None
    ) -> None:
        super().__init__(zk, path, identifier, timeout)
        if not isinstance(num_clients, int) or num_clients < 1:
            raise ConfigurationError(f"num_clients must be a positive integer, not {num_clients!r}")
        self.num_clients = num_clients

    def _prefix(self, unique: uuid.UUID) -> str:
        return unique.hex + _PARTY

    async def _win(self, ticket: Ticket) -> Round:
        names = await ticket.take(self.identifier.encode())
        while len(names) >= self.num_clients and await self._admit(ticket, names):
            names = await ticket.siblings()
        ticket.watch_self()
        while True:
            try:
                data, stat = await ticket.call(self._session.requests.get(ticket.path))
            except NoNodeError:
                raise TicketGoneError from None
            if stat.version:
                return Round(ticket, data)
            ticket.expect_to_wait()
            await ticket.pause()

    async def _admit(self, ticket: Ticket, names: list[str]) -> bool:
        """Start a round if enough parties wait. True if there may be more to do."""
        requests = self._session.requests
        paths = [child_of(self.path, name) for name in sorted(names, key=sequence_of) if _PARTY in name]
        looks = [requests.exists(path) for path in paths]
        await self._session.call_all(looks, ticket.deadline)
        waiting = [str(look.path) for look in looks if (stat := look.result()) and not stat.version]
        if len(waiting) < self.num_clients or ticket.path not in waiting:
            return False
        parties = waiting[: self.num_clients]
        bounds = f"{sequence_of(parties[0])}-{sequence_of(parties[-1])}".encode()
        try:
            await ticket.call(requests.multi([requests.set(path, bounds, 0) for path in parties]).repeating())
        except (BadVersionError, NoNodeError):
            return True
        return ticket.path not in parties

    async def _finish(self, held: Round) -> None:
        await self._release(held, wait=True)
        if held.lost:
            return
        lookout = Ticket(self._session, self.path, "", self._session.deadline(self._timeout), may_wait=True)
        self._waiting.add(lookout)
        try:
            while busy := await self._still_inside(lookout, held):
                await lookout.outlive(busy)
        except OperationTimeoutError:
            raise LockTimeout(self.path, "the other parties did not finish before the timeout") from None
        finally:
            self._waiting.discard(lookout)
            lookout.forget_watches()

    async def _still_inside(self, lookout: Ticket, held: Round) -> str | None:
        try:
            names, stat = await lookout.call(self._session.requests.get_children_and_stat(self.path))
        except NoNodeError:
            return None
        if stat.czxid > held.token:  # the parent is a new one, whose numbers start again
            return None
        peers = (name for name in names if _PARTY in name and held.first <= sequence_of(name) <= held.last)
        return max(peers, key=sequence_of, default=None)

    async def enter(self) -> Round:
        return await self._acquire(self._timeout)

    async def leave(self) -> None:
        """Wait for the round's other parties. Raises LockLostError if they may have gone on without us."""
        if (held := self._releasable()) is not None:
            await self._finish(held)
            if held.lost:
                held.check()
