"""A queue with priorities, whose items stay until a consumer acknowledges them.

entries/entry-PPP-N     an item, with its priority and sequence number
later/entry-PPP-0-…     an item that is delayed, or waits after a failure; see queue_later.py
dead/entry-PPP-0-…      an item that has used its attempts
taken/ENTRY.UNIQUE      ephemeral: a consumer's claim on that entry; see queue_delivery.py
taken/ENTRY             ephemeral, beside that claim: the name under which kazoo looks for one
taken/ticket-…          ephemeral: a consumer that is about to claim, while there are rivals
waiting/                a lock, so that of all idle consumers only one watches the queue
"""

import contextlib
import dataclasses
import uuid
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from math import ceil, inf
from typing import Any

from coordkit.base.paths import child_of
from coordkit.client.callbacks import is_failure
from coordkit.client.core.calls import Call
from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.exactly_once import commit_once, raise_if_in_doubt
from coordkit.client.operations import Operations
from coordkit.client.session import log
from coordkit.client.subtree import names_below, read_children
from coordkit.errors import BadArgumentsError, CancelledError, ConfigurationError, NoNodeError
from coordkit.recipes.clock import ensemble_ms
from coordkit.recipes.contender import Contender, sequence_of
from coordkit.recipes.queue_delivery import Delivery, Item, claim_of
from coordkit.recipes.queue_index import QueueIndex, entry_prefix, read_together
from coordkit.recipes.queue_later import Dated, dated
from coordkit.recipes.queue_ticket import Ticket
from coordkit.recipes.runner import Runner
from coordkit.recipes.work import call_under, offering_hold

_LONGEST_NAME = f"{Dated(0, 0, 10**9).prefix}{0:010d}"


@dataclasses.dataclass(frozen=True, slots=True)
class DeadItem:
    """An item that has used its attempts."""

    value: bytes
    """What was put."""
    priority: int
    """As given to `put`."""
    attempts: int
    """How often it was handed out."""
    since: datetime
    """When it was set aside, in UTC."""
    name: str
    """The name of its node."""


@dataclasses.dataclass(frozen=True, slots=True)
class QueueStatus:
    """What a queue's nodes say."""

    size: int
    """The items that are neither acknowledged nor dead."""
    in_progress: int
    """Of those, how many are held by a consumer."""
    delayed: int
    """Of those, how many were put with a delay, or have had to wait after a failure."""
    dead: int
    """The items that have used their attempts."""
    idle_consumers: int
    """Those that wait for an item."""
    oldest: datetime | None
    """When the oldest item that is not delayed was put, in UTC."""


class Queue:
    """A work queue that loses no item when a consumer dies. Get one from `Client.queue`."""

    def __init__(self, zk: Operations, path: str, attempts: int | None = None) -> None:
        if not (attempts is None or (isinstance(attempts, int) and attempts >= 1)):
            raise ConfigurationError(f"attempts is a whole number, at least 1, not {attempts!r}")
        self.path = normal_path(path)
        """The node that it works on."""
        self._zk, self._session, self._attempts = zk, zk._session, attempts or inf
        self._index = QueueIndex(self._session, self.path)

    async def put(
        self, value: bytes, priority: int = 100, *, delay: float = 0, guard: Guard | None = None
    ) -> None:
        """Add exactly once, for `delay` seconds from now. Lower priorities, from 0 to 999, come out first."""
        await self.put_all([value], priority, delay=delay, guard=guard)

    async def put_all(
        self, values: Iterable[bytes], priority: int = 100, *, delay: float = 0, guard: Guard | None = None
    ) -> None:
        """Add all or none, in one transaction."""
        if not isinstance(priority, int) or not 0 <= priority <= 999:
            raise BadArgumentsError(self.path, f"a priority is an integer from 0 to 999, not {priority!r}")
        if not (isinstance(delay, int | float) and abs(delay) <= 1e9):
            raise BadArgumentsError(self.path, f"a delay is a number of seconds, not {delay!r}")
        session, requests, index = self._session, self._session.requests, self._index
        items = await session.callers.run_user_code(list, values)  # it may be slow, or call the client
        if not items:
            return
        prefix, more = child_of(index.entries, entry_prefix(priority)), list[Call[Any]]()
        if delay > 0:
            due = await ensemble_ms(session, index.later.path) + ceil(delay * 1000)
            prefix = child_of(index.later.path, Dated(priority, due, 0).prefix)
            more = [requests.set(index.later.path, b""), requests.check(index.entries)]
        creates = [requests.create(prefix, value, sequence=True) for value in items]
        largest = max(zip(creates, items, strict=True), key=lambda pair: len(pair[0].body))[1]
        # Refuse what would be too large to claim. A ticket's part leaves room for moving the item, too.
        claim_of(requests, index, _LONGEST_NAME, uuid.uuid4(), 0, 0, largest, index.path_of(_LONGEST_NAME))
        while True:
            try:
                return await commit_once(session, [*creates, *more], self.path, guard)
            except NoNodeError:  # all of them, since a full tree would have no room for one
                for parent in (index.taken, index.later.path, index.dead, index.entries):
                    await self._zk.ensure_path(parent)

    def get(self, timeout: float | None = None) -> Delivery:
        """`async with queue.get() as item`: a block that ends well acknowledges the item."""
        return Delivery(self._zk, self._index, self._attempts, timeout)

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Runner:
        """Call `function(item)` for one item after another, in the background, while the client is open.

        An item is acknowledged if the function returns. An exception is logged, and fails the item.
        """
        consumer = _Consumer(self, offering_hold(function, args, kwargs, Item))
        return Runner(self._session, self.path, consumer.serve, consumer.cancel)

    async def size(self) -> int:
        """The items that are neither acknowledged nor dead, those that are delayed or held included."""
        return sum(await self._counts(self._index.entries, self._index.later.path))

    async def _counts(self, *folders: str) -> list[int]:
        nodes = await read_together(self._session, [*map(self._session.requests.get, folders)], inf)
        return [node[1].numChildren if node else 0 for node in nodes]

    async def status(self) -> QueueStatus | None:
        """None if there is no queue at this path. It changes no item.

        The first call on a `Queue` lists the entries. Later ones are cheap, however long the queue is.
        """
        session, index = self._session, self._index
        if not (await self._zk.exists(index.entries) or await self._zk.exists(index.waiting)):
            return None
        await index.look(Ticket(session, index.taken), inf, for_show=True)
        firsts = [session.requests.exists(index.path_of(name)) for name in index.first_of_each_priority()]
        [claims] = await read_together(session, [session.requests.get_children(index.taken)], inf, firsts)
        oldest = min((stat.ctime for first in firsts if (stat := first.result())), default=None)
        ready, delayed, dead, idle = await self._counts(
            index.entries, index.later.path, index.dead, index.waiting
        )
        held = {claim.partition(".")[0] for claim in claims or () if claim.startswith("entry-")}
        return QueueStatus(
            ready + delayed, len(held), delayed, dead, idle, None if oldest is None else _moment(oldest)
        )

    async def dead(self) -> list[DeadItem]:
        """The items that have used their attempts, in the order in which they were set aside."""
        folder = self._index.dead
        dates = {name: when for name in await names_below(self._session, folder) if (when := dated(name))}
        nodes = await read_children(self._session, folder, sorted(dates, key=sequence_of))
        return [
            DeadItem(value, dates[name].priority, dates[name].attempts, _moment(dates[name].ms), name)
            for name, (value, _) in nodes.items()
        ]

    async def put_back(self, item: DeadItem) -> bool:
        """Move a dead item to the end of the queue, with no attempts used. False if it is no longer dead."""
        await self._zk.ensure_path(self._index.entries)
        prefix = child_of(self._index.entries, entry_prefix(item.priority))
        return await self._remove(item, self._session.requests.create(prefix, item.value, sequence=True))

    async def discard(self, item: DeadItem) -> bool:
        """Delete a dead item. False if it is no longer dead."""
        return await self._remove(item)

    async def _remove(self, item: DeadItem, *more: Call[Any]) -> bool:
        requests = self._session.requests
        write = requests.multi([requests.delete(child_of(self._index.dead, item.name)), *more]).repeating()
        await self._session.call_all([write])
        if isinstance(write.error, NoNodeError) and write.error.operation == 0:
            return write.in_doubt
        raise_if_in_doubt(write)
        return bool(write.result())


def _moment(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


class _Consumer(Delivery):
    """What `Queue.start` runs."""

    _runner: Runner
    _runs_users_code, _young_run_seconds = False, 0

    def __init__(self, queue: Queue, call: Callable[[Item], Any]) -> None:
        super().__init__(queue._zk, queue._index, queue._attempts, None)
        self._call = call
        self._item: Item | None = None
        self._working = contextlib.ExitStack()  # open from a claim until the item is dealt with

    async def serve(self, runner: Runner) -> None:
        self._runner, cancellations = runner, self._cancellations
        with self._working:
            while True:
                try:
                    await self._run(self._work, cancellations)
                except BaseException as error:
                    if self._item is None or cancellations != self._cancellations or not is_failure(error):
                        raise
                    log.exception("attempt %d at %r failed", self._item.attempts, self._item._entry)
                    runner._failed(error)

    async def _wait_until_held(self, contender: Contender) -> Item:
        self._item = None
        self._working.close()
        if self._runner._stopping.is_set:
            raise CancelledError(self.path)
        return await super()._wait_until_held(contender)

    async def _work(self, item: Item) -> None:
        self._item = item
        self._working.enter_context(self._runner._working())
        await call_under(item, self._call, item)
