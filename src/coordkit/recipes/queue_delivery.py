"""A consumer's hold on an item: claiming it, and then acknowledging it, putting it off or setting it aside.

Only one consumer can create `taken/ENTRY`. Its claim also rewrites the entry, whose version thus counts
the attempts. Whatever moves or removes the entry deletes the claim in the same transaction.

After a purge of `entries`, names start again, and a claim could rewrite a namesake of the entry that it read.
So a consumer takes `entries` past version 0, where a new one starts, and its claim checks that version.
"""

import contextlib
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client.core.calls import Call, State
from coordkit.client.core.requests import Requests
from coordkit.client.exactly_once import check_ancestors, raise_if_in_doubt, read_current
from coordkit.client.operations import Operations
from coordkit.client.permissions import require_delete
from coordkit.client.session import Job, log
from coordkit.errors import (
    BadVersionError,
    DataTooLargeError,
    InvalidDataError,
    LockLostError,
    LockTimeout,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    OutcomeUnknownError,
    QuotaExceededError,
    ZookeeperError,
)
from coordkit.recipes.contender import NODE_DELETED, Contender, ContenderGoneError
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.lock import Lock
from coordkit.recipes.queue_index import Look, QueueIndex, priority_of
from coordkit.recipes.queue_later import Dated, dated
from coordkit.recipes.queue_ticket import Ticket

_QUIET_CLAIMS = 16  # after this many without a rival, a consumer spares itself the ticket
_LONGEST_WAIT = 600
IDLE_CONSUMER = "idle consumer"
_EMPTY = "the queue is empty, but for any items that are delayed or being worked on"


def wait_after(attempts: int) -> int:
    """Seconds for which an item that has failed is left alone: 0, 1, 2, 4 and so on."""
    return min(_LONGEST_WAIT, (1 << min(attempts, 32)) // 4)


def claim_of(
    requests: Requests,
    index: QueueIndex,
    name: str,
    unique: uuid.UUID,
    version: int,
    entries_version: int,
    value: bytes | None,
    ticket: str = "",
) -> Call[list[Any]]:
    """Without a value, the attempt is not counted."""
    entry, claim = index.path_of(name), child_of(index.taken, name)
    return requests.multi(
        [
            *([requests.delete(ticket)] if ticket else []),
            requests.check(index.entries, entries_version),
            requests.create(f"{claim}.{unique.hex}", ephemeral=True),
            requests.create(claim, ephemeral=True),
            requests.check(entry, version) if value is None else requests.set(entry, value, version),
        ]
    )


class Item(Held):
    """`attempts` is 1 the first time an item is handed out."""

    _interchangeable = False
    _farewell: Sequence[Call[Any]] = ()  # what moves it elsewhere as it is released

    def __init__(self, contender: Contender, entry: str, value: bytes, stat: Stat) -> None:
        super().__init__(contender)
        earlier = dated(entry.rpartition("/")[2])
        self.value = value
        """What was put."""
        self.priority = priority_of(entry)
        """As given to `put`. Lower ones come out first."""
        self.attempts = max(stat.version, 1) + (earlier.attempts if earlier else 0)
        """How often it has been handed out, this time included. An orderly stop is not counted."""
        self._entry, self._value = entry, value
        self._stat, self._claimed_at = stat, self._session.now()  # so its mtime is the time of the claim
        self._reactions.append(lambda: self._uncount() if self._stopped_in_order else None)

    def _moving(self, folder: str, wait: float) -> list[Call[Any]]:
        """Calls to send together, and so without waiting: the client may be about to close."""
        requests, elapsed = self._session.requests, self._session.now() - self._claimed_at
        when = Dated(self.priority, self._stat.mtime + int(1000 * (elapsed + wait)), self.attempts)
        move: list[Call[Any]] = [
            *self._contender.deletes(),
            requests.delete(self._entry, self._stat.version),
            requests.create(child_of(folder, when.prefix), self._value, sequence=True),
            requests.set(folder, b""),
        ]
        return [requests.create(folder).repeating(), requests.multi(move).repeating()]

    def _uncount(self) -> None:
        """A version cannot go back, so the entry is made anew, and rewritten once less."""
        requests, entry, version = self._session.requests, self._entry, self._stat.version
        first, *others = [b""] * (version - 1) + [self._value]
        with contextlib.suppress(DataTooLargeError):
            parts: list[Call[Any]] = [requests.check(self.path), requests.delete(entry, version)]
            parts += [requests.create(entry, first), *(requests.set(entry, value) for value in others)]
            if version:
                self._session.send(requests.multi(parts).repeating())

    def _removal(self) -> Job:
        if self._threads:
            yield self._threads_ended.next_set()
        calls, self._farewell = self._farewell, ()
        if calls:
            self._contender.forget_watches()
            yield [self._session.send(call) for call in calls][-1]
            if (error := calls[-1].error) is None:
                return
            if not calls[-1].in_doubt:
                log.warning("%r has failed, and stays at the front of its queue: %s", self._entry, error)
        yield from super()._removal()


class Delivery(Holdable[Item]):
    """One item at a time. Without a block: `acquire()`, then `consume()` or `release()`."""

    def __init__(self, zk: Operations, index: QueueIndex, attempts: float, timeout: float | None) -> None:
        super().__init__(zk, index.taken, None, timeout)
        self._index, self._attempts = index, attempts
        self._line = Lock(zk, index.waiting, IDLE_CONSUMER, compat="kazoo")  # which keeps the node

    async def _acquire(self, *args: Any, **kwargs: Any) -> Item:
        try:
            return await super()._acquire(*args, **kwargs)
        except LockTimeout:
            is_empty = self._index.ran_dry and self._session.machine.state is State.CONNECTED
            raise LockTimeout(parent_of(self.path), _EMPTY if is_empty else "no item came in time") from None

    async def _wait_until_held(self, contender: Contender) -> Item:
        item = await self._claim_or_wait(contender)
        try:
            await contender.prove()
        except BaseException:  # as after a cancel(); nobody has seen the item
            item._uncount()
            raise
        if item.attempts <= self._attempts:
            return item
        # Its last attempt ended without a word, as when it killed its consumer.
        item.attempts -= 1
        folder, move = map(self._session.send, self._setting_aside(item))
        await contender.call(self._session.requests.exists(self.path))
        if move.error and not isinstance(folder.error, NodeExistsError | NoAuthError):
            folder.result()
        if move.error and move.error.operation not in (0, 1, 2):  # those find the claim or the entry gone
            raise move.error
        raise ContenderGoneError

    async def _claim_or_wait(self, contender: Contender) -> Item:
        if item := await self._claim_any(contender):
            return item
        if not contender.may_wait:  # a member that lags must not make it say that there is nothing
            await read_current(self._session, self._session.requests.exists(self._index.entries))
            if item := await self._claim_any(contender):
                return item
        contender.check()  # a cancel() up to here knew nothing of the place in line
        contender.expect_to_wait()
        place = Contender(
            self._session, self._line.path, self._line._prefix(uuid.uuid4()), contender.deadline, True
        )
        with self._waiting_as(place):
            with contextlib.suppress(QuotaExceededError):  # in a full tree, each one watches the queue
                await self._line._await_turn(place)
            while True:
                await self._watch_queue(place)
                if item := await self._claim_any(contender, is_first_in_line=True):
                    return item
                if (wake_at := self._index.later.wake_at) < place.deadline:
                    await self._session.wait(place.changed, wake_at)
                    place.changed.set()
                await place.pause()

    async def _watch_queue(self, place: Contender) -> None:
        requests = self._session.requests
        place.watch_self()
        await place.call(requests.exists(self._index.later.path, place.changed.set))
        for path in (self._index.entries, self.path):
            try:
                await place.call(requests.get_children(path, place.changed.set))
            except NoNodeError:
                if await place.call(requests.exists(path, place.changed.set)):
                    place.changed.set()

    async def _claim_any(self, contender: Contender, is_first_in_line: bool = False) -> Item | None:
        """The first in line draws a ticket only after a loss, or its own would keep waking it."""
        index, ticket = self._index, Ticket(self._session, self.path)
        if not index.may_delete:
            index.may_delete = await require_delete(self._session, self.path, contender.deadline)
        ticket.is_wanted = index.tickets_left > 0 and not (is_first_in_line or index.ran_dry)
        try:
            while look := await index.look(ticket, contender.deadline):
                if ticket.is_wanted or is_first_in_line or not ticket.saw_rivals:
                    if item := await self._claim(contender, look, ticket):
                        return item
                    ticket.saw_rivals = True
                ticket.is_wanted = True
            return None
        finally:
            index.tickets_left = _QUIET_CLAIMS if ticket.saw_rivals else index.tickets_left - 1
            ticket.give_up()

    async def _mark_entries(self, stat: Stat, deadline: float) -> int:
        """The version that tells `entries` from one that is made after a purge."""
        if stat.version or stat.dataLength:
            return stat.version
        mark = self._session.requests.set(self._index.entries, b"", 0)
        await self._session.call_all([mark], deadline)
        return 0 if isinstance(mark.error, NoAuthError) else 1

    async def _claim(self, contender: Contender, look: Look, ticket: Ticket) -> Item | None:
        session, requests = self._session, self._session.requests
        name, entry = look.name, self._index.path_of(look.name)
        if not look.has_taken:
            await session.call_all(parents := requests.create_ancestors(self.path), contender.deadline)
            check_ancestors(parents)
            await require_delete(session, self.path, contender.deadline)
        entries_version = await self._mark_entries(look.entries, contender.deadline)
        try:
            value, stat = await session.call(requests.get(entry), contender.deadline)
        except NoNodeError:
            self._index.forget(name)
            return None
        unique = uuid.uuid4()
        claim_with = partial(claim_of, requests, self._index, name, unique, stat.version, entries_version)
        try:
            claim = claim_with(value, ticket=ticket.path)
        except DataTooLargeError:
            ticket.give_up()
            try:
                claim = claim_with(value)
            except DataTooLargeError:  # put by other software
                claim = claim_with(None)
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

    def _give_up(self, held: Item, error: BaseException | None) -> None:
        if held.lost or not held._stat.version:  # then it is not certain that the entry is still this item's
            return
        with contextlib.suppress(DataTooLargeError):  # put by other software; it is just released
            if held.attempts >= self._attempts:
                held._farewell = self._setting_aside(held)
            elif wait := wait_after(held.attempts):
                held._farewell = held._moving(self._index.later.path, wait)

    def _setting_aside(self, item: Item) -> list[Call[Any]]:
        log.error("%r is set aside after %d attempts", item._entry, item.attempts)
        item._contender.forget_watches()
        return item._moving(self._index.dead, 0)

    async def _finish(self, held: Item) -> None:
        try:
            await held._conclude()
        except LockLostError as error:
            self._give_up(held, error)
            raise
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
                    held._reason = held._reason or NODE_DELETED
                    raise LockLostError(
                        held._entry, "the claim was gone before the item was acknowledged"
                    ) from None
            except ZookeeperError as error:
                if error.operation is None:
                    raise_if_in_doubt(acknowledgement)
                raise
            contender.path, contender.creation = "", None
            self._index.forget(held._entry.rpartition("/")[2])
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
            raise LockLostError(parent_of(self.path), "no item is held")
        try:
            held.check()
            await self._finish(held)
        finally:
            held._abandon()
