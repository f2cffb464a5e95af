"""A queue with priorities, whose items stay until a consumer acknowledges them.

    entries/entry-PPP-N     an item, with its priority and sequence number
    taken/ENTRY.UNIQUE      ephemeral: a consumer's claim on that entry
    waiting/                a lock, so that of all idle consumers only one watches the queue

A claim is made together with a rewrite of the entry, at the version that was read before the list of
claims. So two consumers cannot both claim an entry, and its version counts the attempts.
"""

import uuid
from collections.abc import Iterable

from coordkit.client.once import check_lineage, commit_once
from coordkit.client.operations import Operations
from coordkit.client.requests import Guard, normal_path
from coordkit.client.watches import child_of
from coordkit.errors import BadArgumentsError, BadVersionError, LockLostError, NoNodeError
from coordkit.recipes.backlog import Backlog, entry_prefix, priority_of
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.lock import Lock
from coordkit.recipes.ticket import Ticket, TicketGoneError

_LOOKAHEAD = 32


class Item(Held):
    """`attempts` is 1 the first time an item is handed out."""

    def __init__(self, ticket: Ticket, entry: str, value: bytes, attempts: int) -> None:
        super().__init__(ticket)
        self.entry = entry
        self.value = value
        self.priority = priority_of(entry)
        self.attempts = attempts


class Queue:
    def __init__(self, zk: Operations, path: str) -> None:
        self.path = normal_path(path)
        self._zk = zk
        self._entries = child_of(self.path, "entries")
        self._backlog = Backlog(zk.session, self._entries)

    async def put(self, value: bytes, priority: int = 100, *, guard: Guard | None = None) -> None:
        """Add exactly once. Lower priorities, from 0 to 999, come out first."""
        await self.put_all([value], priority, guard=guard)

    async def put_all(
        self, values: Iterable[bytes], priority: int = 100, *, guard: Guard | None = None
    ) -> None:
        """Add all or none, in one request."""
        if not isinstance(priority, int) or not 0 <= priority <= 999:
            raise BadArgumentsError(self.path, f"a priority is an integer from 0 to 999, not {priority!r}")
        session, prefix = self._zk.session, child_of(self._entries, entry_prefix(priority))
        creates = [session.requests.create(prefix, value, sequence=True) for value in values]
        while creates:
            try:
                return await commit_once(session, creates, self.path, guard)
            except NoNodeError:
                await self._zk.ensure_path(self._entries)

    def get(self, timeout: float | None = None) -> "Delivery":
        """`async with queue.get() as item`: a block that ends well acknowledges the item."""
        return Delivery(self, timeout)

    async def size(self) -> int:
        """The items not yet acknowledged, those being worked on included."""
        stat = await self._zk.exists(self._entries)
        return stat.numChildren if stat else 0


def _claimed(claims: list[str]) -> set[str]:
    return {claim.partition(".")[0] for claim in claims}


class Delivery(Holdable[Item]):
    """One item at a time. Without a block: `acquire()`, then `consume()` or `release()`."""

    def __init__(self, queue: Queue, timeout: float | None) -> None:
        super().__init__(queue._zk, child_of(queue.path, "taken"), None, timeout)
        self._queue = queue
        self._line = Lock(queue._zk, child_of(queue.path, "waiting"))

    def _prefix(self, unique: uuid.UUID) -> str:
        return unique.hex

    async def _win(self, ticket: Ticket) -> Item:
        if item := await self._claim_any(ticket):
            return item
        ticket.check()  # a cancel() up to here knew nothing of the place in line
        ticket.expect_to_wait()
        place = Ticket(
            self._session, self._line.path, self._line._prefix(uuid.uuid4()), ticket.deadline, True
        )
        self._waiting.add(place)
        try:
            await self._line._await_turn(place)
            while True:
                await self._watch_queue(place)
                if item := await self._claim_any(ticket):
                    return item
                await place.pause()
        finally:
            self._waiting.discard(place)
            self._session.start(place.removal())

    async def _watch_queue(self, place: Ticket) -> None:
        requests = self._session.requests
        place.watch_self()
        for path in (self._queue._entries, self.path):
            try:
                await place.call(requests.get_children(path, place.changed.set))
            except NoNodeError:
                if await place.call(requests.exists(path, place.changed.set)):
                    place.changed.set()

    async def _claim_any(self, ticket: Ticket) -> Item | None:
        requests, backlog = self._session.requests, self._queue._backlog
        while True:
            look, claims = requests.exists(self._queue._entries), requests.get_children(self.path)
            await self._session.call_all([look, claims], ticket.deadline)
            await backlog.catch_up(look.result(), ticket.deadline)
            taken = set() if isinstance(claims.error, NoNodeError) else _claimed(claims.result())
            if not (names := backlog.first(_LOOKAHEAD, taken)):
                return None
            try:
                if item := await self._claim(ticket, names[0]):
                    return item
            except NoNodeError:  # others have been at work, so weed out several at once
                for name in set(names) - await backlog.existing(names, ticket.deadline):
                    backlog.forget(name)

    async def _claim(self, ticket: Ticket, name: str) -> Item | None:
        session, requests = self._session, self._session.requests
        entry = child_of(self._queue._entries, name)
        read, claims = requests.get(entry), requests.get_children(self.path)
        await session.call_all([read, claims], ticket.deadline)
        value, stat = read.result()
        parents = requests.lineage(self.path) if isinstance(claims.error, NoNodeError) else []
        if not parents and name in _claimed(claims.result()):
            return None
        ticket.prefix = f"{name}.{uuid.uuid4().hex}"
        path = child_of(self.path, ticket.prefix)
        create, rewrite = requests.create(path, ephemeral=True), requests.set(entry, value, stat.version)
        ticket.creation = claim = requests.multi([create, rewrite]).repeating()
        look = requests.exists(path)
        await session.call_all([*parents, claim, look], ticket.deadline)
        if own := look.result():
            ticket.adopt(path, own)
            return Item(ticket, entry, value, stat.version + 1)
        check_lineage([*parents, claim] if isinstance(claim.error, NoNodeError) else parents)
        if isinstance(claim.error, BadVersionError | NoNodeError):
            return None
        claim.result()
        raise TicketGoneError

    async def _finish(self, held: Item) -> None:
        requests, ticket = self._session.requests, held.ticket
        acknowledgement = requests.multi(
            [requests.delete(held.path), requests.delete(held.entry)]
        ).repeating()
        ticket.forget_watches()
        held.end()
        try:
            await self._session.call(acknowledgement)
        except NoNodeError as error:
            repeated = acknowledgement.in_doubt and await self._zk.exists(held.entry) is None
            if error.operation != 0:
                return  # somebody deleted the entry, and the claim is released as usual
            if not repeated:
                held.found_missing()
                raise LockLostError(
                    held.entry, "the claim was gone before the item was acknowledged"
                ) from None
        ticket.path, ticket.creation = "", None
        self._queue._backlog.forget(held.entry.rpartition("/")[2])

    async def consume(self) -> None:
        """Acknowledge the item that `acquire` returned."""
        if (held := self._releasable()) is None:
            raise LockLostError(self._queue.path, "no item is held")
        try:
            held.check()
            await self._finish(held)
        finally:
            await self._release(held, wait=False)
