"""An ephemeral node that stands for one attempt to get something, and is never left behind."""

import uuid
from collections.abc import Callable, Generator, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client.core.calls import Call, EventType, Signal, WatchedEvent
from coordkit.client.core.receipts import receipt_name
from coordkit.client.core.session_lease import CONFIRM_EVERY
from coordkit.client.exactly_once import check_ancestors, find_child
from coordkit.client.permissions import CANNOT_CLEAN_UP, deletable, require_delete
from coordkit.client.persistent_watch import drop_watcher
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
    ZookeeperError,
)
from coordkit.recipes import own_node

T = TypeVar("T")


sequence_of: Callable[[str], str] = itemgetter(slice(-10, None))
_LAST_SEQUENCE = 2**31 - 1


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
        self.announces = False  # whether its removal tells the next in line that nobody was ahead of it
        self.heard_announcement = False
        self.on_gone: Callable[[str], object] | None = None
        self.creation: Call[Any] | None = None
        self.companion = ""  # a second node, which is created and deleted together with this one
        self.refusal: ZookeeperError | None = None  # why the node could not be deleted
        self._usage: own_node.Usage | None = None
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

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError(self.parent)
        if self.gone or (self.path and self._owner != self.session.machine.session_id):
            raise ContenderGoneError

    async def take(
        self, data: bytes, keep_parent: bool = False, between: Callable[[], Sequence[Call[Any]]] = tuple
    ) -> list[str]:
        """Create a sequential node, and list its siblings, in one round trip. `between` makes more reads."""
        session, requests = self.session, self.session.requests
        usage = self._usage = self._usage or own_node.enter(session, self.parent)
        signs = not keep_parent and not usage.is_steady
        makes_parent, ancestors = not await require_delete(session, self.parent, self.deadline), []
        makes_parent, usage.deleted = makes_parent or usage.deleted, False
        while True:
            parent = own_node.creation(session, self.parent, signs) if makes_parent else None
            if self.parent == "/":  # a chroot that is missing
                parent, ancestors = None, requests.create_ancestors("/") if makes_parent else []
            create = requests.create(child_of(self.parent, self.prefix), data, ephemeral=True, sequence=True)
            self.creation = creation = requests.with_stat(create)
            listing = requests.get_children(self.parent)
            calls = [*ancestors, *filter(None, [parent]), creation, *between(), listing]
            sender = session.machine.session_id
            await session.call_all(calls, self.deadline)
            if isinstance(creation.error, NoNodeError):
                if parent is None:
                    check_ancestors([*ancestors, creation])
                elif isinstance(parent.error, NoAuthError) and parent.error.operation in (1, 2):
                    raise NoAuthError(self.parent, CANNOT_CLEAN_UP if parent.error.operation == 2 else None)
                elif isinstance(parent.error, NoAuthError) and parent.error.operation:
                    signs = False  # the client's default ACL does not let it write
                else:
                    check_ancestors([*ancestors, parent, creation])
                    ancestors = requests.create_ancestors(parent_of(self.parent))
                makes_parent = True
                continue
            if not isinstance(creation.error, OutcomeUnknownError):
                self.adopt(*creation.result()[:2])
            elif not await self._recover():
                if not self.outlasts_expiry and sender != session.machine.session_id:
                    raise ContenderGoneError
                continue
            self._check_sequence()
            if parent is not None and signs and self._made(parent):
                deletable(session).add(self.parent)
                session.start(own_node.sweep_beside(session, self.parent))
            elif not keep_parent:
                usage.unsigned += 1
                is_early = int(sequence_of(self.name)) <= own_node.FIRST_CONTENDERS
                if signs and is_early and not listing.error and len(listing.value) > 1:
                    # Now, so that the others can still delete the node if this client dies.
                    look = session.send(requests.exists(self.parent))
                    session.start(own_node.tidy(session, self.parent, usage, look))
            return await self.siblings() if creation.error else self._listed(listing)

    def _made(self, parent: Call[Any]) -> bool:
        if parent.in_doubt and isinstance(parent.error, NodeExistsError):
            return int(sequence_of(self.name)) == 1
        return parent.error is None

    async def retake(self, prefix: str, data: bytes, keep_parent: bool) -> list[str]:
        """Go to the back of the line, under another name."""
        await self.session.call_all(
            [delete := self.session.requests.delete(self.path).repeating()], self.deadline
        )
        if not isinstance(delete.error, NoNodeError):
            delete.result()
        self.prefix, self.path, self.creation = prefix, "", None
        return await self.take(data, keep_parent)

    def _check_sequence(self) -> None:
        """At the end of its range, Apache ZooKeeper repeats the last number or goes negative."""
        if not 0 <= int(self.name.removeprefix(self.prefix)) < _LAST_SEQUENCE:
            raise BadArgumentsError(
                self.parent, "its sequence numbers are used up; delete it while it is idle"
            )

    async def _recover(self) -> bool:
        path = await find_child(self.session, self.parent, self.prefix, self.deadline)
        if path and (stat := await self.call(self.session.requests.exists(path))):
            self.adopt(path, stat)
        return bool(self.path)

    def adopt(self, path: str, stat: Stat) -> None:
        self.path, self.token, self._owner = path, stat.czxid, stat.ephemeralOwner

    async def siblings(self, watch: bool = False) -> list[str]:
        listing = self.session.requests.get_children(self.parent, self.changed.set if watch else None)
        await self.session.call_all([listing], self.deadline)
        return self._listed(listing)

    def _listed(self, listing: Call[list[str]]) -> list[str]:
        self.gone |= isinstance(listing.error, NoNodeError) or self.name not in listing.result()
        self.check()
        return listing.value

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

    async def watch_sibling(self, name: str) -> bool:
        """False if it does not exist."""
        self.expect_to_wait()
        try:
            await self.call(self.session.requests.get(child_of(self.parent, name), self._on_sibling))
        except NoNodeError:
            return False
        return True

    async def outlive(self, name: str) -> None:
        while await self.watch_sibling(name):
            await self.pause()
            if self._deleted == child_of(self.parent, name):
                return

    def _announcement(self, name: str) -> str:
        return child_of(self.parent, receipt_name(uuid.uuid5(uuid.NAMESPACE_URL, name)))

    async def listen_for_announcement(self, name: str) -> None:
        """Set `heard_announcement` if that sibling announces when it leaves. Its silence means nothing."""
        self.expect_to_wait()
        drop_watcher(self.session, self._on_announcement)
        await self.call(self.session.requests.exists(self._announcement(name), self._on_announcement))

    def _on_announcement(self, event: WatchedEvent) -> None:
        self.heard_announcement |= event.type is EventType.CREATED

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
            self.on_gone("its node was deleted")

    # Holding

    def confirmation(self) -> Call[Any]:
        """A write that changes nothing, and succeeds only through a quorum."""
        requests = self.session.requests
        return requests.multi([requests.check(self.path)]).repeating()

    async def prove(self) -> None:
        """Return once the session is certain to live long enough for a hold to begin."""
        session, machine = self.session, self.session.machine
        while not machine.lease.enough_to_start(session.now()):
            try:
                await self.call(self.confirmation())
            except (NoNodeError, OutcomeUnknownError):
                raise ContenderGoneError from None
            if not machine.lease.enough_to_start(session.now()):
                await session.wait(
                    Flag(), min(self.deadline, session.now() + machine.timeout * CONFIRM_EVERY)
                )
        self.check()

    def forget_watches(self) -> None:
        self._abandoned = True
        if self._own_watch is not None:
            self.session.machine.withdraw(self._own_watch)
        for watcher in (self._on_own_event, self._on_sibling, self.changed.set):
            self.session.forget(watcher)
        drop_watcher(self.session, self._on_announcement)

    def _farewell(self) -> Call[Any]:
        """The announcement exists only inside the transaction, which is enough to fire a watch."""
        requests, announcement = self.session.requests, self._announcement(self.name)
        flash: list[Call[Any]] = [
            requests.create(announcement, ephemeral=True),
            requests.delete(announcement),
        ]
        return requests.multi([*flash, requests.delete(self.path)]).repeating()

    def deletes(self) -> list[Call[Any]]:
        """The parts of a transaction that removes it."""
        return [self.session.requests.delete(path) for path in (self.path, self.companion) if path]

    def removal(self) -> Job:
        """Delete the node, whatever became of the request that made it and however long that takes."""
        session, requests = self.session, self.session.requests
        self.forget_watches()
        usage, self._usage = self._usage, None
        if not self.path:
            yield from self._find_node()
            if usage is not None and self.path:
                usage.unsigned += 1
        look: Call[Stat | None] | None = None
        tidies = usage is not None and usage.leave(session.now())
        puts_off = usage is not None and usage.is_in_a_run

        # Quoted, or the types would be built at each release.
        def delete_by(make: "Callable[[], Call[Any]]") -> "Generator[Signal, None, Call[Any]]":
            nonlocal look
            attempts = session.retry_until_writable(make)
            first = next(attempts)
            # In the same round trip, so that a client that closes next has tidied up.
            if tidies and not puts_off:
                look = session.send(requests.exists(self.parent))
            yield first
            delete = yield from attempts
            if look is not None:
                yield look
            return delete

        in_doubt = False
        if self.announces:
            farewell = yield from delete_by(self._farewell)
            in_doubt = farewell.in_doubt
            if usage is not None and (farewell.error is None or in_doubt):
                usage.unsigned += 1
        if self.path and not (self.announces and farewell.error is None):
            delete = yield from delete_by(self._deletion)
            if self.companion and isinstance(delete.error, NoNodeError):
                yield from self._remove_remains(delete.error.operation == 0)
            if isinstance(delete.error, NoNodeError):
                self.gone |= not (in_doubt or delete.in_doubt)
            elif delete.error and not isinstance(delete.error, SessionExpiredError | OutcomeUnknownError):
                deletable(session).discard(self.parent)
                self.refusal = type(delete.error)(
                    self.path,
                    f"it could not be deleted, and stays until the session ends: {delete.error.detail}",
                )
                log.error("%s", self.refusal)
        if usage is not None and tidies and puts_off:
            session.start(own_node.tidy_after_run(session, self.parent, usage))
        elif usage is not None and tidies:
            if look is None or look.error or in_doubt:
                look = session.send(requests.exists(self.parent))
            session.start(own_node.tidy(session, self.parent, usage, look))

    def _deletion(self) -> Call[Any]:
        deletes = self.deletes()
        return (self.session.requests.multi(deletes) if self.companion else deletes[0]).repeating()

    def _remove_remains(self, has_companion: bool) -> Job:
        """Somebody deleted one of the two nodes. The companion's name may be another claim's by now."""
        retry_until_writable, requests = self.session.retry_until_writable, self.session.requests
        if has_companion:
            look = yield from retry_until_writable(lambda: requests.exists(self.companion))
            if look.error or not look.value or look.value.czxid != self.token:
                return
        yield from retry_until_writable(
            lambda: requests.delete(self.companion if has_companion else self.path)
        )

    def _find_node(self) -> Job:
        retry_until_writable, requests = self.session.retry_until_writable, self.session.requests
        if (creation := self.creation) and creation.was_submitted:
            yield creation
            if creation.error is None or creation.in_doubt:
                yield from retry_until_writable(lambda: requests.sync(self.parent))
                listing = yield from retry_until_writable(lambda: requests.get_children(self.parent))
                ours = (
                    name for name in ([] if listing.error else listing.value) if name.startswith(self.prefix)
                )
                self.path = next((child_of(self.parent, name) for name in ours), "")
