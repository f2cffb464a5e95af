"""A queue with priorities, whose items stay until a consumer acknowledges them.

    entries/entry-PPP-N     an item, with its priority and sequence number
    taken/ENTRY.UNIQUE      ephemeral: a consumer's claim on that entry
    taken/ENTRY             ephemeral, beside that claim: the name under which kazoo looks for one
    taken/ticket-…          ephemeral: a consumer that is about to claim, while there are rivals
    waiting/                a lock, so that of all idle consumers only one watches the queue

Only one consumer can create `taken/ENTRY`. Its claim also rewrites the entry, whose version thus counts
the attempts.

After a purge of `entries`, names start again, and a claim could rewrite a namesake of the entry that it read.
So a consumer takes `entries` past version 0, where a new one starts, and its claim checks that version.
"""

import uuid
from collections.abc import Iterable
from functools import partial
from typing import Any

from coordkit.base.model import Stat
from coordkit.base.paths import child_of
from coordkit.client.core.calls import Call
from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.exactly_once import check_ancestors, commit_once, raise_if_in_doubt, read_current
from coordkit.client.operations import Operations
from coordkit.client.permissions import require_delete
from coordkit.errors import (
    BadArgumentsError,
    BadVersionError,
    DataTooLargeError,
    InvalidDataError,
    LockLostError,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    OutcomeUnknownError,
    ZookeeperError,
)
from coordkit.recipes.contender import Contender, ContenderGoneError
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.lock import Lock
from coordkit.recipes.queue_index import Look, QueueIndex, entry_prefix, priority_of
from coordkit.recipes.queue_ticket import Ticket

_QUIET_CLAIMS = 16  # after this many without a rival, a consumer spares itself the ticket


class Item(Held):
    """`attempts` is 1 the first time an item is handed out."""

    _interchangeable = False

    def __init__(self, contender: Contender, entry: str, value: bytes, stat: Stat) -> None:
        super().__init__(contender)
        self._entry = entry
        self.value = value
        """What was put."""
        self.priority = priority_of(entry)
        """As given to `put`. Lower ones come out first."""
        self.attempts = max(stat.version, 1)
        """How often it has been handed out, this time included."""
        self._stat = stat  # of the entry, once claimed


class Queue:
    """A work queue that loses no item when a consumer dies. Get one from `Client.queue`."""

    def __init__(self, zk: Operations, path: str) -> None:
        self.path = normal_path(path)
        """The node that it works on."""
        self._zk = zk
        self._entries = child_of(self.path, "entries")
        self._index = QueueIndex(zk._session, self.path)
        self._tickets_left = 0  # how many more claims draw one
        self._may_delete = False  # whether it is known that a claim can be given up again

    async def put(self, value: bytes, priority: int = 100, *, guard: Guard | None = None) -> None:
        """Add exactly once. Lower priorities, from 0 to 999, come out first."""
        await self.put_all([value], priority, guard=guard)

    async def put_all(
        self, values: Iterable[bytes], priority: int = 100, *, guard: Guard | None = None
    ) -> None:
        """Add all or none, in one request."""
        if not isinstance(priority, int) or not 0 <= priority <= 999:
            raise BadArgumentsError(self.path, f"a priority is an integer from 0 to 999, not {priority!r}")
        session, prefix = self._zk._session, child_of(self._entries, entry_prefix(priority))
        items = await session.callers.run_user_code(list, values)  # it may be slow, or call the client
        creates = [session.requests.create(prefix, value, sequence=True) for value in items]
        if creates:  # refuse what would be too large to claim
            largest = max(zip(creates, items, strict=True), key=lambda pair: len(pair[0].body))[1]
            self._claim_of(f"{entry_prefix(priority)}{0:010d}", uuid.uuid4(), largest, 0, 0)
        while creates:
            try:
                return await commit_once(session, creates, self.path, guard)
            except NoNodeError:
                for parent in (self._index.taken, self._entries):  # a full tree has no room for them later
                    await self._zk.ensure_path(parent)

    def _claim_of(
        self,
        name: str,
        unique: uuid.UUID,
        value: bytes | None,
        version: int,
        entries_version: int,
        ticket: str = "",
    ) -> Call[list[Any]]:
        """Without a value, the attempt is not counted."""
        requests, entry = self._zk._session.requests, child_of(self._entries, name)
        claim = child_of(child_of(self.path, "taken"), name)
        return requests.multi(
            [
                *([requests.delete(ticket)] if ticket else []),
                requests.check(self._entries, entries_version),
                requests.create(f"{claim}.{unique.hex}", ephemeral=True),
                requests.create(claim, ephemeral=True),
                requests.check(entry, version) if value is None else requests.set(entry, value, version),
            ]
        )

    def get(self, timeout: float | None = None) -> "Delivery":
        """`async with queue.get() as item`: a block that ends well acknowledges the item."""
        return Delivery(self, timeout)

    async def size(self) -> int:
        """The items not yet acknowledged, those being worked on included."""
        stat = await self._zk.exists(self._entries)
        return stat.numChildren if stat else 0


class Delivery(Holdable[Item]):
    """One item at a time. Without a block: `acquire()`, then `consume()` or `release()`."""

    def __init__(self, queue: Queue, timeout: float | None) -> None:
        super().__init__(queue._zk, child_of(queue.path, "taken"), None, timeout)
        self._queue = queue
        self._line = Lock(queue._zk, child_of(queue.path, "waiting"), compat="kazoo")  # which keeps the node

    def _prefix(self, unique: uuid.UUID) -> str:
        return unique.hex

    async def _wait_until_held(self, contender: Contender) -> Item:
        if item := await self._claim_any(contender):
            return item
        if not contender.may_wait:  # a member that lags must not make it say that there is nothing
            await read_current(self._session, self._session.requests.exists(self._queue._entries))
            if item := await self._claim_any(contender):
                return item
        contender.check()  # a cancel() up to here knew nothing of the place in line
        contender.expect_to_wait()
        place = Contender(
            self._session, self._line.path, self._line._prefix(uuid.uuid4()), contender.deadline, True
        )
        self._waiting.add(place)
        try:
            await self._line._await_turn(place)
            while True:
                await self._watch_queue(place)
                if item := await self._claim_any(contender, is_first_in_line=True):
                    return item
                await place.pause()
        finally:
            self._waiting.discard(place)
            self._session.start(place.removal())

    async def _watch_queue(self, place: Contender) -> None:
        requests = self._session.requests
        place.watch_self()
        for path in (self._queue._entries, self.path):
            try:
                await place.call(requests.get_children(path, place.changed.set))
            except NoNodeError:
                if await place.call(requests.exists(path, place.changed.set)):
                    place.changed.set()

    async def _claim_any(self, contender: Contender, is_first_in_line: bool = False) -> Item | None:
        """The first in line draws a ticket only after a loss, or its own would keep waking it."""
        queue, ticket = self._queue, Ticket(self._session, self.path)
        if not queue._may_delete:
            queue._may_delete = await require_delete(self._session, self.path, contender.deadline)
        ticket.is_wanted = queue._tickets_left > 0 and not (is_first_in_line or queue._index.ran_dry)
        try:
            while look := await queue._index.look(ticket, contender.deadline):
                if ticket.is_wanted or is_first_in_line or not ticket.saw_rivals:
                    if item := await self._claim(contender, look, ticket):
                        return item
                    ticket.saw_rivals = True
                ticket.is_wanted = True
            return None
        finally:
            queue._tickets_left = _QUIET_CLAIMS if ticket.saw_rivals else queue._tickets_left - 1
            ticket.give_up()

    async def _mark_entries(self, stat: Stat, deadline: float) -> int:
        """The version that tells `entries` from one that is made after a purge."""
        if stat.version or stat.dataLength:
            return stat.version
        mark = self._session.requests.set(self._queue._entries, b"", 0)
        await self._session.call_all([mark], deadline)
        return 0 if isinstance(mark.error, NoAuthError) else 1

    async def _claim(self, contender: Contender, look: Look, ticket: Ticket) -> Item | None:
        session, requests = self._session, self._session.requests
        name, entry = look.name, self._queue._index.path_of(look.name)
        if not look.has_taken:
            await session.call_all(parents := requests.create_ancestors(self.path), contender.deadline)
            check_ancestors(parents)
            await require_delete(session, self.path, contender.deadline)
        entries_version = await self._mark_entries(look.entries, contender.deadline)
        try:
            value, stat = await session.call(requests.get(entry), contender.deadline)
        except NoNodeError:
            return None
        unique = uuid.uuid4()
        claim_of = partial(
            self._queue._claim_of, name, unique, version=stat.version, entries_version=entries_version
        )
        try:
            claim = claim_of(value, ticket=ticket.path)
        except DataTooLargeError:
            ticket.give_up()
            try:
                claim = claim_of(value)
            except DataTooLargeError:  # put by other software
                claim = claim_of(None)
        contender.prefix, contender.companion = f"{name}.{unique.hex}", child_of(self.path, name)
        contender.creation, path = claim, child_of(self.path, contender.prefix)
        reread, watch = requests.get(entry), contender.first_look(path)
        await session.call_all([reread, claim, watch], contender.deadline)
        if isinstance(claim.error, BadVersionError | NodeExistsError | NoNodeError):
            return None
        if isinstance(claim.error, OutcomeUnknownError):
            if not (own := await read_current(session, requests.exists(path), contender.deadline)):
                raise ContenderGoneError
            contender.adopt(path, own)
            claimed = await contender.call(requests.exists(entry))
        else:
            rewritten = claim.result()[-1]
            if isinstance(watch.error, NoNodeError):
                raise ContenderGoneError
            contender.adopt(path, own := watch.result()[1])
            claimed = rewritten if isinstance(rewritten, Stat) else stat
        ticket.was_spent()
        if claimed is None:
            raise ContenderGoneError
        if claimed.czxid != stat.czxid and claimed.mzxid == own.czxid:
            value, claimed = await self._restore(contender, reread, claimed)
        elif claimed.czxid != stat.czxid:
            raise ContenderGoneError
        return Item(contender, entry, value, claimed)

    async def _restore(
        self, contender: Contender, read: Call[tuple[bytes, Stat]], claimed: Stat
    ) -> tuple[bytes, Stat]:
        """The claim wrote an old value over a namesake, whose `entries` had reached the same version."""
        entry = str(read.path)
        if read.error or read.value[1].czxid != claimed.czxid:
            raise InvalidDataError(entry, "it was replaced while it was being claimed, and its value is lost")
        value = read.value[0]
        write = self._session.send(self._session.requests.set(entry, value).repeating())  # even if cancelled
        await contender.call(self._session.requests.exists(entry))
        return value, write.result()

    async def _finish(self, held: Item) -> None:
        requests, contender, stat = self._session.requests, held._contender, held._stat
        contender.forget_watches()
        held._end()
        # After a purge a new entry may have this name. Our claim keeps its version at 0.
        version = stat.version or await self._version_of(held)
        while version is not None:
            acknowledgement = requests.multi([*contender.deletes(), requests.delete(held._entry, version)])
            try:
                await self._session.call(acknowledgement.repeating())
            except BadVersionError:
                version = await self._version_of(held)
                continue
            except NoNodeError as error:
                if error.operation == 2:
                    return  # somebody deleted the entry, and the claim is released as usual
                if not acknowledgement.in_doubt or await self._is_left(held):
                    held._found_missing()
                    raise LockLostError(
                        held._entry, "the claim was gone before the item was acknowledged"
                    ) from None
            except ZookeeperError as error:
                if error.operation is None:
                    raise_if_in_doubt(acknowledgement)
                raise
            contender.path, contender.creation = "", None
            self._queue._index.forget(held._entry.rpartition("/")[2])
            return

    async def _version_of(self, held: Item) -> int | None:
        """None if the item's entry is gone."""
        stat = await self._zk.exists(held._entry)
        return stat.version if stat and stat.czxid == held._stat.czxid else None

    async def _is_left(self, held: Item) -> bool:
        try:
            return await self._version_of(held) is not None
        except ZookeeperError as error:
            raise OutcomeUnknownError(held._entry) from error

    async def consume(self) -> None:
        """Acknowledge the item that `acquire` returned."""
        if (held := self._releasable()) is None:
            raise LockLostError(self._queue.path, "no item is held")
        try:
            held.check()
            await self._finish(held)
        finally:
            await self._release(held, wait=False)
