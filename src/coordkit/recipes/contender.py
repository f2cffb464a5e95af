"""An ephemeral node that stands for one attempt to get something, and is never left behind."""

import uuid
from collections.abc import Callable, Generator, Sequence
from operator import itemgetter
from typing import Any, Literal, TypeVar

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client.core.calls import Call, EventType, Signal, WatchedEvent, Watcher
from coordkit.client.core.receipts import receipt_name
from coordkit.client.core.session_lease import CONFIRM_EVERY
from coordkit.client.exactly_once import check_ancestors, find_child
from coordkit.client.permissions import require_delete
from coordkit.client.session import Flag, Job, Session, log
from coordkit.errors import (
    BadArgumentsError,
    CancelledError,
    LockTimeout,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    OutcomeUnknownError,
    SessionExpiredError,
    UnimplementedError,
    ZookeeperError,
)
from coordkit.wire.codes import Op
from coordkit.wire.line import Line, summarise

T = TypeVar("T")
# A parent that is "shared" goes when it has served, as far as that is safe. One that is "own" is no user's.
ParentKind = Literal["shared", "own", "kept"]

sequence_of: Callable[[str], str] = itemgetter(slice(-10, None))
NODE_DELETED = "its node was deleted"
_LAST_SEQUENCE = 2**31 - 1
_NEW_PARENTS_CVERSION = 3  # the trial child has come and gone, and the first contender has come
_NEEDS_RIGHTS = "lining up needs the READ, CREATE and DELETE permissions here"


class ContenderGoneError(Exception):
    """The node has vanished, so the attempt starts again at the end of the line."""


class WouldWaitError(Exception):
    """An attempt that must not wait would have to."""


class Contender:
    """`prefix` must be unique, because it is how the node is found after a lost reply."""

    def __init__(self, session: Session, parent: str, prefix: str, deadline: float, may_wait: bool) -> None:
        self.session = session
        self.parent = parent
        self.prefix = prefix
        self.deadline = deadline
        self.may_wait = may_wait
        self.path = ""
        self.token = 0
        self.changed = Flag()
        self.cancelled = False
        self.gone = False
        self.outlasts_expiry = True  # whether `take` tries again when its node may have come and gone unseen
        self.on_gone: Callable[[str], object] | None = None
        self.creation: Call[Any] | None = None
        self.companion = ""  # a second node, which is created and deleted together with this one
        self.refusal: ZookeeperError | None = None  # why the node could not be deleted
        self._mark = ""
        self._made_parent = False
        self._owner = 0
        self._own_watch: Call[Any] | None = None
        self._abandoned = False
        self._deleted: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    async def call(self, call: Call[T]) -> T:
        result = await self.session.call(call, self.deadline)
        self.check()
        return result

    async def call_on_self(self, call: Call[T]) -> T:
        try:
            return await self.call(call)
        except NoNodeError:
            raise ContenderGoneError from None

    @property
    def is_gone(self) -> bool:
        return self.gone or (self.path != "" and self._owner != self.session.machine.session_id)

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError(self.parent)
        if self.is_gone:
            raise ContenderGoneError

    async def line_up(
        self,
        data: bytes,
        mark: str = "",
        parent: ParentKind = "shared",
        beside: Callable[[], Sequence[Call[Any]]] = tuple,
    ) -> Line[str]:
        """Siblings that share `mark` with it are only counted. `beside` makes reads to send along."""
        session, requests = self.session, self.session.requests
        self._mark = mark if mark in self.prefix else ""
        ancestors: list[Call[str]] = []
        may_extend = parent != "kept" and self.parent != "/"
        while True:
            if may_extend and requests.extended:
                # To tell what happened while its session was expiring, it needs the parent to be there.
                path, keeps_parent = child_of(self.parent, self.prefix), not self.outlasts_expiry
                creation = requests.line_up(path, data, self._mark, keeps_parent, self._on_own_event)
                self._own_watch, listings = creation, []
            else:
                creation, listings = await self._create(data, parent), [self._listing()]
            self.creation, sender = creation, session.machine.session_id
            await session.call_all([*ancestors, creation, *beside(), *listings], self.deadline)
            error = creation.error
            if error is None:
                return await self._created(creation, listings, sender)
            if isinstance(error, NoNodeError):
                check_ancestors([*ancestors, creation])
                ancestors = requests.create_ancestors(parent_of(self.parent))
            elif isinstance(error, OutcomeUnknownError):
                if await self._recover():
                    return await self.look()
                if not self.outlasts_expiry and sender != session.machine.session_id:
                    raise ContenderGoneError
            elif isinstance(error, UnimplementedError) and not listings:
                may_extend = False
            elif isinstance(error, NoAuthError):
                raise NoAuthError(self.parent, _NEEDS_RIGHTS)
            elif not (isinstance(error, NodeExistsError) and error.operation == 0):
                raise error

    async def _create(self, data: bytes, parent: ParentKind) -> Call[Any]:
        """Without the extensions. A missing parent is made in one transaction, which proves whose it is."""
        requests = self.session.requests
        create = requests.create(child_of(self.parent, self.prefix), data, ephemeral=True, sequence=True)
        if await require_delete(self.session, self.parent, self.deadline) or self.parent == "/":
            return requests.with_stat(create)
        self._made_parent = parent != "kept"
        trial = child_of(self.parent, receipt_name(uuid.uuid4()))  # of the new parent's ACL
        own = requests.create(self.parent, container=parent == "own")
        return requests.multi([own, requests.create(trial), requests.delete(trial), create])

    async def _created(self, creation: Call[Any], listings: list[Call[Any]], sender: int) -> Line[str]:
        if creation.op == Op.MULTI:
            self.path, self._owner = creation.value[-1], sender
            line = self._seen(listings[0], self._mark)
            self.token = listings[0].value[1].czxid
            return line
        path, stat, told = creation.value
        self._take_place(path, stat)
        if listings:
            return self._seen(listings[0], self._mark)
        self.check()
        return told or await self.look()

    async def leave_line(self, prefix: str) -> None:
        """So that it can line up again, under another name."""
        self._forget_own_watch()
        delete = self.session.requests.delete(self.path).repeating()
        await self.session.call_all([delete], self.deadline)
        if not isinstance(delete.error, NoNodeError):
            delete.result()
        self.prefix, self.path, self.creation = prefix, "", None

    def _take_place(self, path: str, stat: Stat) -> None:
        """At the end of its range, Apache ZooKeeper repeats the last number or goes negative."""
        self.adopt(path, stat)
        if not 0 <= int(self.name.removeprefix(self.prefix)) < _LAST_SEQUENCE:
            raise BadArgumentsError(
                self.parent, "its sequence numbers are used up; delete it while it is idle"
            )

    async def _recover(self) -> bool:
        path = await find_child(self.session, self.parent, self.prefix, self.deadline)
        if path and (stat := await self.call(self.session.requests.exists(path))):
            self._take_place(path, stat)
        return bool(self.path)

    def adopt(self, path: str, stat: Stat) -> None:
        self.path, self.token, self._owner = path, stat.czxid, stat.ephemeralOwner

    async def look(self, watch: bool = False) -> Line[str]:
        """The line as it is now. With `watch`, any change to it ends the next pause."""
        requests, watcher = self.session.requests, self.changed.set if watch else None
        if requests.extended:
            read = requests.get_line(self.parent, self.name, self._mark, watcher)
            await self.session.call_all([read], self.deadline)
            if not isinstance(read.error, UnimplementedError):
                self.gone |= isinstance(read.error, NoNodeError)
                self.check()
                return read.result()
        await self.session.call_all([listing := self._listing(watcher)], self.deadline)
        return self._seen(listing, self._mark)

    async def siblings(self) -> list[str]:
        """Every name in the line, its own too."""
        await self.session.call_all([listing := self._listing()], self.deadline)
        return [*self._seen(listing, "").others, self.name]

    def _listing(self, watcher: Watcher | None = None) -> Call[tuple[list[str], Stat]]:
        return self.session.requests.get_children_and_stat(self.parent, watcher)

    def _seen(self, listing: Call[tuple[list[str], Stat]], mark: str) -> Line[str]:
        self.gone |= isinstance(listing.error, NoNodeError) or self.name not in listing.result()[0]
        self.check()
        return summarise(listing.value[0], self.name, mark)

    # Waiting

    def expect_to_wait(self) -> None:
        if not self.may_wait:
            raise WouldWaitError
        self.watch_self()

    async def pause(self) -> None:
        """Until something that the contender watches changes."""
        self.check()
        if not await self.session.wait(self.changed, self.deadline):
            raise LockTimeout(self.parent)
        self.changed.clear()
        self.check()

    async def watch_sibling(self, name: str) -> Stat | None:
        """None if it does not exist."""
        self.expect_to_wait()
        try:
            return (
                await self.call(self.session.requests.get(child_of(self.parent, name), self._on_sibling))
            )[1]
        except NoNodeError:
            return None

    async def outlive(self, name: str) -> None:
        while await self.watch_sibling(name):
            await self.pause()
            if self._deleted == child_of(self.parent, name):
                return

    def _on_sibling(self, event: WatchedEvent) -> None:
        if event.type is EventType.DELETED:
            self._deleted = event.path
        self.changed.set()

    def watch_self(self) -> None:
        if self.path and (self._own_watch is None or self._own_watch.error) and not self._abandoned:
            self._own_watch = self.session.requests.get(self.path, self._on_own_event)
            self.session.send(self._own_watch, self._on_own_reply)

    def first_look(self, path: str) -> Call[tuple[bytes, Stat]]:
        """A read to send behind the node's creation, which also does the work of `watch_self`."""
        self._own_watch = look = self.session.requests.get(path, self._on_own_event)
        return look

    def _on_own_reply(self, read: Call[Any]) -> None:
        if isinstance(read.error, NoNodeError):
            self._vanish()

    def _on_own_event(self, event: WatchedEvent) -> None:
        self._own_watch = None
        if event.type is EventType.DELETED:
            self._vanish()
        else:
            self.watch_self()
            self.changed.set()

    def _vanish(self) -> None:
        if self._abandoned:  # news of our own delete may already have been on its way
            return
        self.gone = True
        self.changed.set()
        if self.on_gone is not None:
            self.on_gone(NODE_DELETED)

    # Holding

    def confirmation(self) -> Call[Any]:
        """A write that changes nothing, and succeeds only through a quorum."""
        requests = self.session.requests
        return requests.multi([requests.check(self.path)]).repeating()

    async def prove(self) -> None:
        """Return once the session is certain to live long enough for a hold to begin."""
        session, machine = self.session, self.session.machine
        while not machine.lease.enough_to_start(session.now()):
            await self.call_on_self(self.confirmation())
            if not machine.lease.enough_to_start(session.now()):
                await session.sleep(machine.timeout * CONFIRM_EVERY, self.deadline)
        self.check()

    def forget_watches(self) -> None:
        self._abandoned = True
        self._forget_own_watch()
        self.session.forget(self._on_sibling)
        self.session.forget(self.changed.set)

    def _forget_own_watch(self) -> None:
        watch, self._own_watch = self._own_watch, None
        if watch is not None:
            self.session.machine.withdraw(watch)
        self.session.forget(self._on_own_event)

    def deletes(self) -> list[Call[Any]]:
        """The parts of a transaction that removes it."""
        return [self.session.requests.delete(path) for path in (self.path, self.companion) if path]

    def removal(self) -> Job:
        """Delete the node, whatever became of the request that made it and however long that takes."""
        self.forget_watches()
        if not self.path:
            yield from self._find_node()
        first = (yield from self._remove_with_parent()) if self.path and self._made_parent else None
        if not self.path or (first and first.error is None):
            return
        delete = yield from self.session.retry_until_writable(self._deletion)
        if isinstance(delete.error, NoNodeError):
            if self.companion:
                yield from self._remove_remains(self.companion if delete.error.operation == 0 else self.path)
            self.gone |= not (delete.in_doubt or (first and first.in_doubt))
        elif delete.error and not isinstance(delete.error, SessionExpiredError | OutcomeUnknownError):
            detail = f"it could not be deleted, and stays until the session ends: {delete.error.detail}"
            self.refusal = type(delete.error)(self.path, detail)
            log.error("%s", self.refusal)

    def _remove_with_parent(self) -> Generator[Signal, None, Call[Any] | None]:
        """Only if the two were made together, and nothing else has happened to the parent since."""
        session, requests = self.session, self.session.requests
        yield (look := session.send(requests.exists(self.parent)))
        if look.error or not (stat := look.value) or stat.czxid != self.token:
            return None
        if stat.version or stat.aversion or stat.cversion != _NEW_PARENTS_CVERSION:
            return None
        both = [requests.delete(self.path), requests.delete(self.parent, 0)]
        return (yield from session.retry_until_writable(lambda: requests.multi(both).repeating()))

    def _deletion(self) -> Call[Any]:
        deletes = self.deletes()
        return (self.session.requests.multi(deletes) if self.companion else deletes[0]).repeating()

    def _remove_remains(self, path: str) -> Job:
        """Somebody deleted the other node. The companion's name may be another claim's by now."""
        yield (look := self.session.send(self.session.requests.exists(path)))
        if not look.error and look.value and (path == self.path or look.value.czxid == self.token):
            yield from self.session.retry_until_writable(lambda: self.session.requests.delete(path))

    def _find_node(self) -> Job:
        session, requests = self.session, self.session.requests
        if (creation := self.creation) and creation.was_submitted:
            yield creation
            if creation.error is None and creation.op in (Op.LINE_UP, Op.CREATE2):
                self.path = creation.value[0]
            elif creation.error is None or creation.in_doubt:
                yield from session.retry_until_writable(lambda: requests.sync(self.parent))
                yield (listing := session.send(requests.get_children(self.parent)))
                for name in [] if listing.error else listing.value:
                    if name.startswith(self.prefix):
                        self.path = child_of(self.parent, name)
