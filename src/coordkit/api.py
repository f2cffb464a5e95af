"""The async client."""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import UTC, timedelta, tzinfo
from typing import TYPE_CHECKING, TypeVar, Unpack

from coordkit.client.closing import Closable, opens
from coordkit.client.connect import DEFAULT_HOSTS, ClientOptions, first_connection, open_session
from coordkit.client.core.calls import State
from coordkit.client.operations import Operations
from coordkit.client.redirect import redirected
from coordkit.client.streams import ChildrenStream, DataStream, NodeStream, StateStream, Stream
from coordkit.client.tree_cache import TreeStream
from coordkit.recipes.barrier import Barrier, DoubleBarrier
from coordkit.recipes.counter import Counter
from coordkit.recipes.election import Election
from coordkit.recipes.group import Group
from coordkit.recipes.lease import Lease
from coordkit.recipes.lock import Compat, Lock, ReadLock, WriteLock
from coordkit.recipes.once import KeyLock, Once
from coordkit.recipes.partitioner import Partitioner
from coordkit.recipes.queue import Queue
from coordkit.recipes.rate_limit import RateLimit
from coordkit.recipes.schedule import Schedule
from coordkit.recipes.semaphore import Semaphore
from coordkit.recipes.timetable import Missed
from coordkit.recipes.typed import TypedNode

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


class Client(Operations, Closable):
    """A session with an ensemble. Get one from `connect`."""

    async def _close(self) -> None:
        await self._session.close()

    def watch_data(self, path: str) -> NodeStream[bytes | None]:
        """A stream of a node's data, with None while the node is missing.

        Args:
            path: The node's path.
        """
        return DataStream(self._session, path)

    def watch_children(self, path: str) -> Stream[list[str]]:
        """A stream of the sorted names of a node's children, with none while it is missing.

        Args:
            path: The node's path.
        """
        return ChildrenStream(self._session, path)

    def watch_tree(self, path: str) -> TreeStream:
        """A stream of the changes in a subtree, which also keeps a local copy of it.

        Args:
            path: The node's path.
        """
        return TreeStream(self._session, path)

    def watch_state(self) -> Stream[State]:
        """A stream of this client's `State`: the current one, then each change."""
        return StateStream(self._session, "/")

    def typed(
        self, path: str, cls: type[T], *, default: T | None = None, converter: "Converter | None" = None
    ) -> TypedNode[T]:
        """A node that holds a value of type `cls`, as JSON.

        Args:
            path: The node's path.
            cls: The value's type: an attrs class, a dataclass, a pydantic model or a plain type.
            default: The value of a missing or empty node.
            converter: A cattrs converter with hooks of your own.
        """
        return TypedNode(self, path, cls, default, converter)

    def lock(
        self, path: str, identifier: str | None = None, *,
        key: str | None = None, timeout: float | None = None, compat: Compat = None,
    ) -> Lock:  # fmt: skip
        """A lock with one holder at a time, in order of arrival. Hold it in a `with` block.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            identifier: A name by which others see this participant, such as a host name.
            key: Any text. Each key has a lock of its own under `path`, and does not wait for the others.
            timeout: Seconds to wait before raising `LockTimeout`. None waits for ever, and 0 tries once.
            compat: `"kazoo"` or `"curator"`, if that library uses the same path.
        """
        return Lock(self, path, identifier, timeout, compat, key)

    def read_lock(
        self, path: str, identifier: str | None = None, *,
        key: str | None = None, timeout: float | None = None, compat: Compat = None,
    ) -> ReadLock:  # fmt: skip
        """A lock that readers share. It waits only for the writers that came before it.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            identifier: A name by which others see this participant, such as a host name.
            key: Any text. Each key has a lock of its own under `path`, and does not wait for the others.
            timeout: Seconds to wait before raising `LockTimeout`. None waits for ever, and 0 tries once.
            compat: `"kazoo"` or `"curator"`, if that library uses the same path.
        """
        return ReadLock(self, path, identifier, timeout, compat, key)

    def write_lock(
        self, path: str, identifier: str | None = None, *,
        key: str | None = None, timeout: float | None = None, compat: Compat = None,
    ) -> WriteLock:  # fmt: skip
        """A lock that waits for all readers and writers that came before it.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            identifier: A name by which others see this participant, such as a host name.
            key: Any text. Each key has a lock of its own under `path`, and does not wait for the others.
            timeout: Seconds to wait before raising `LockTimeout`. None waits for ever, and 0 tries once.
            compat: `"kazoo"` or `"curator"`, if that library uses the same path.
        """
        return WriteLock(self, path, identifier, timeout, compat, key)

    def election(self, path: str, identifier: str | None = None, *, compat: Compat = None) -> Election:
        """A candidate in an election. `run(function)` calls the function while it leads.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            identifier: A name by which others see this participant, such as a host name.
            compat: `"kazoo"` or `"curator"`, if that library uses the same path.
        """
        return Election(self, path, identifier, None, compat)

    def semaphore(
        self, path: str, identifier: str | None = None, max_leases: int = 1, *,
        key: str | None = None, timeout: float | None = None,
    ) -> Semaphore:  # fmt: skip
        """A lock with up to `max_leases` holders at a time, in order of arrival.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            identifier: A name by which others see this participant, such as a host name.
            max_leases: How many may hold it at once. All contenders must give the same number.
            key: Any text. Each key has a semaphore of its own under `path`, and does not wait for the others.
            timeout: Seconds to wait before raising `LockTimeout`. None waits for ever, and 0 tries once.
        """
        return Semaphore(self, path, identifier, max_leases, timeout, key)

    def lease(
        self, path: str, duration: float, identifier: str | None = None, *,
        key: str | None = None, timeout: float | None = None,
    ) -> Lease:  # fmt: skip
        """A lock that passes on after `duration` seconds unless it is renewed.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            duration: Seconds for which it is held, from its start or its last renewal.
            identifier: A name by which others see this participant, such as a host name.
            key: Any text. Each key has a lease of its own under `path`, and does not wait for the others.
            timeout: Seconds to wait before raising `LockTimeout`. None waits for ever, and 0 tries once.
        """
        return Lease(self, path, duration, identifier, timeout, key)

    def group(self, path: str) -> Group:
        """A list of living members, each with its data, for service discovery.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
        """
        return Group(self, path)

    def barrier(self, path: str) -> Barrier:
        """A gate at which callers wait until somebody opens it.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
        """
        return Barrier(self, path)

    def double_barrier(
        self, path: str, num_clients: int, identifier: str | None = None, *, timeout: float | None = None
    ) -> DoubleBarrier:
        """A meeting point: nobody starts until all have come, or leaves until all have finished.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            num_clients: How many parties make a round.
            identifier: A name by which others see this participant, such as a host name.
            timeout: Seconds to wait before raising `LockTimeout`. None waits for ever, and 0 tries once.
        """
        return DoubleBarrier(self, path, num_clients, identifier, timeout)

    def counter(self, path: str, default: int = 0) -> Counter:
        """A shared integer, to which each `add` counts exactly once.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            default: The value before the first `add`.
        """
        return Counter(self, path, default)

    def queue(self, path: str, *, attempts: int | None = None) -> Queue:
        """A work queue. One consumer holds an item at a time, until one acknowledges it.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            attempts: How often an item is handed out before it is set aside as dead. None is for ever.
        """
        return Queue(self, path, attempts)

    def rate_limit(self, path: str, count: int, *, per: float, timeout: float | None = None) -> RateLimit:
        """Lets at most `count` callers through in any period of `per` seconds, across all clients.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            count: How many may pass in a period.
            per: The period, in seconds of the ensemble's clock.
            timeout: Seconds that a caller may wait before `LockTimeout`. None is for ever.
        """
        return RateLimit(self, path, count, per, timeout)

    def partitioner(self, path: str, items: Iterable[str], identifier: str | None = None) -> Partitioner:
        """Shares `items` out among the living members, so that none has two owners.

        Args:
            path: The node under which it keeps its state. Everyone who takes part names the same one.
            items: What to share out. All members must give the same items.
            identifier: A name by which others see this participant, such as a host name.
        """
        return Partitioner(self, path, items, identifier)

    def once(
        self,
        path: str,
        key: str,
        identifier: str | None = None,
        *,
        timeout: float | None = None,
        forget_after: float | None = None,
    ) -> Once:
        """Work that has one runner at a time, runs again after a failure, and never after a success.

        Args:
            path: The node under which keys are kept.
            key: Any text that names the work.
            identifier: Names this runner, in its lock and in the mark of its success.
            timeout: How many seconds to wait for other runners before LockTimeout. The default is for ever.
            forget_after: Seconds after which this key's mark goes, so that the work may run again.
        """
        return Once(KeyLock(self, path, key, identifier, timeout, forget_after))

    def schedule(
        self,
        path: str,
        cron: str | None = None,
        identifier: str | None = None,
        *,
        every: float | timedelta | None = None,
        timezone: str | tzinfo = UTC,
        missed: Missed = "latest",
        grace: float = 60,
        attempts: int = 3,
        time_limit: float | None = None,
    ) -> Schedule:
        """A job that runs at set times, each time on one replica.

        Without `cron` or `every`, it can read and steer the schedule at that path, but not run it.

        Args:
            path: The node under which the schedule keeps its election and history.
            cron: Five fields as in a crontab, six with seconds first, or a name such as "@daily".
            identifier: Names this replica in the history.
            every: In place of `cron`: it fires at the multiples of this many seconds since 1970.
            timezone: The zone of the expression, such as "Europe/Berlin".
            missed: Which missed firings run: "latest" if no later one is due, "all", or "skip" for none.
            grace: A firing is missed if it cannot start within this many seconds.
            attempts: How often a firing is started at most, if its runs are interrupted.
            time_limit: Seconds after which a run has failed, and is stopped.
        """
        return Schedule(self, path, cron, identifier, every, timezone, missed, grace, attempts, time_limit)


@opens
async def connect(
    hosts: str | Sequence[str] = DEFAULT_HOSTS, **options: Unpack[ClientOptions]
) -> AsyncIterator[Client]:
    """Open a session with coordkit or Apache ZooKeeper, and end it when the block ends.

    Under asyncio, `zk = await connect(...)` works too. End that session with `await zk.aclose()`.

    Args:
        hosts: `host:port` pairs, as a list or separated by commas, then an optional chroot such as `/app`.
        **options: See `ClientOptions`.
    """
    hosts, options = redirected(hosts, options, blocking=False) or (hosts, options)
    async with open_session(hosts, options) as session:
        await first_connection(session, options)
        yield Client(session)
