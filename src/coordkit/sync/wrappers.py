"""The blocking wrappers of batches, streams and recipes. What they hold is the same as in async code."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from coordkit.base.model import Stat
from coordkit.client import batch, streams, tree_cache
from coordkit.client.core.requests import Guard
from coordkit.client.session import Session
from coordkit.client.subtree import Znode
from coordkit.errors import InvalidDataError
from coordkit.recipes import (
    barrier,
    counter,
    election,
    group,
    lease,
    lock,
    partitioner,
    queue,
    queue_delivery,
    semaphore,
    typed,
)
from coordkit.recipes.command import Argv, check_command
from coordkit.recipes.work import offering_hold
from coordkit.sync import holds
from coordkit.sync.bridge import PathWrapper, Runner, blocking, plain, wrapped
from coordkit.sync.callbacks import plain_function
from coordkit.sync.holds import Held, HeldLease, Holdable, Item, Round, Share, make_blocking
from coordkit.sync.jobs import wait_for_command
from coordkit.sync.origin import Origin

T = TypeVar("T")


class Batch(batch.BatchBuilder):
    """Sends its requests together, in order, on `run()` or at the end of its block."""

    def __init__(self, session: Session, raise_errors: bool, run: Runner) -> None:
        super().__init__(session, raise_errors)
        self._runner = run

    def run(self) -> list[Any]:
        """The results in order. With `raise_errors`, the first error is raised once all have run."""
        return self._runner(self._run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.run()


class Transaction(batch.TransactionBuilder):
    """Commits on `commit()`, or at the end of its block. It can be committed again."""

    def __init__(self, session: Session, guard: Guard | None, run: Runner) -> None:
        super().__init__(session, guard)
        self._runner = run

    def commit(self) -> list[Any]:
        """A result for each operation. If one is refused, its error is raised and nothing is changed."""
        return self._runner(self._commit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._runner(self._leave, kind)


class Stream(PathWrapper[Any], Generic[T]):
    """Yields the current state, then changes. Iterate over it in a `with` block."""

    _inner: streams.Stream[T]

    def _made_by(self, origin: Origin) -> Self:
        return self  # it stays with the session that it reads from

    def next(self, timeout: float | None = None) -> T:
        """The next state. Raises TimeoutError if there is none within `timeout` seconds."""
        return self._run(self._inner.next, timeout)

    def close(self) -> None:
        """End the stream, and its reader's loop."""
        if not self._inner._session.forked:
            self._run(self._inner.__aexit__)

    def __enter__(self) -> Self:
        self._run(self._inner.__aenter__)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        aiter(self._inner)
        return self

    def __next__(self) -> T:
        try:
            return self._run(self._inner.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


class NodeStream(Stream[T]):
    """A stream of one node's value."""

    _inner: streams.NodeStream[T]

    @property
    def stat(self) -> Stat | None:
        """The `Stat` that goes with the latest value, or None while the node is missing."""
        return self._inner.stat


class TypedStream(NodeStream[T | None], Generic[T]):
    """A stream of a typed node's value."""

    _inner: typed.TypedStream[T]

    @property
    def error(self) -> InvalidDataError | None:
        """Why the node's current data does not fit, or None if it does."""
        return self._inner.error


class TreeStream(Stream[dict[str, Znode | None]]):
    """A stream of the changes in a subtree, which also keeps a local copy of it."""

    get = plain(tree_cache.TreeStream.get)
    get_children = plain(tree_cache.TreeStream.get_children)
    snapshot = plain(tree_cache.TreeStream.snapshot)


class TypedNode(PathWrapper[typed.TypedNode[T]]):
    """A node that holds a typed value, as JSON."""

    def get(self, *, linearizable: bool = False) -> T:
        """The value, or a copy of the default if the node is missing or empty."""
        return self._run(self._inner.get, linearizable=linearizable)

    def set(self, value: T, *, guard: Guard | None = None) -> None:
        """Replace the value, and create the node if need be."""
        self._run(self._inner.set, value, guard=guard)

    def update(self, change: Callable[[T], T], *, guard: Guard | None = None) -> T:
        """Store and return `change(value)`. It is called again if somebody else wrote first."""
        return self._run(self._inner.update, change, guard=guard)

    def watch(self, on_error: Callable[[InvalidDataError], object] | None = None) -> TypedStream[T]:
        """A stream of the value. One that does not fit goes to `on_error`, and the last good one stays."""
        return TypedStream(self._inner.watch(on_error), self._run)


class Lock(Holdable[Held]):
    """One holder at a time, in order of arrival."""

    contenders = blocking(lock.Lock.contenders)

    def run_process(self, argv: Argv, *, kill_after: float | None = None) -> int | None:
        """Run a command while holding this, and return its `returncode`, or None after `cancel()`.

        On loss, the command and its descendants get SIGTERM, and SIGKILL after `kill_after` seconds. The
        default, a fortieth of the session timeout, ends them before a successor can start. Then this stands
        again, as `run` does. The command finds the fencing token in COORDKIT_LOCK_TOKEN.
        """
        check_command(argv, kill_after)
        return self.run(wait_for_command, argv, kill_after)


class ReadLock(Lock):
    """Shared with other readers, and waits for the writers that came before it."""


class WriteLock(Lock):
    """Waits for the readers and writers that came before it."""


class Election(Lock):
    """One leader at a time. `run(function)` calls the function while this candidate leads."""

    leader = blocking(election.Election.leader)
    resign = plain(election.Election.resign)
    observe = wrapped(election.Election.observe, Stream[str | None])


class Lease(Holdable[HeldLease]):
    """A lock that passes on after a set time unless it is renewed."""

    _inner: lease.Lease

    contenders = blocking(lease.Lease.contenders)

    @property
    def duration(self) -> float:
        """Seconds for which it is held, from its start or its last renewal."""
        return self._inner.duration


class Semaphore(Holdable[Held]):
    """A lock with several holders at a time."""

    _inner: semaphore.Semaphore

    lease_holders = blocking(semaphore.Semaphore.lease_holders)

    @property
    def max_leases(self) -> int:
        """How many may hold it at once."""
        return self._inner.max_leases


class Membership(Holdable[Held]):
    """A place in a group, for as long as it is held."""

    update = blocking(group.Membership.update)


class Group(PathWrapper[group.Group]):
    """The living members under a path."""

    join = wrapped(group.Group.join, Membership)
    members = blocking(group.Group.members)
    watch = wrapped(group.Group.watch, Stream[dict[str, bytes]])


class Barrier(PathWrapper[barrier.Barrier]):
    """A gate at which callers wait until somebody opens it."""

    create = blocking(barrier.Barrier.create)
    remove = blocking(barrier.Barrier.remove)
    wait = blocking(barrier.Barrier.wait)


class DoubleBarrier(Holdable[Round]):
    """Nobody starts until all have come, or leaves until all have finished or died."""

    _inner: barrier.DoubleBarrier

    leave = blocking(barrier.DoubleBarrier.leave)

    @property
    def num_clients(self) -> int:
        """How many parties make a round."""
        return self._inner.num_clients

    def enter(self) -> Round:
        """Wait until all the parties of a round have come."""
        return self._blocking(self._run(self._inner.enter))


class Counter(PathWrapper[counter.Counter]):
    """A shared integer, to which each `add` counts exactly once."""

    get = blocking(counter.Counter.get)
    add = blocking(counter.Counter.add)


class Delivery(Holdable[Item]):
    """A consumer's hold on one item of a queue."""

    consume = blocking(queue_delivery.Delivery.consume)


class Queue(PathWrapper[queue.Queue]):
    """A work queue that loses no item when a consumer dies."""

    put = blocking(queue.Queue.put)
    put_all = blocking(queue.Queue.put_all)
    size = blocking(queue.Queue.size)
    status = blocking(queue.Queue.status)
    dead = blocking(queue.Queue.dead)
    put_back = blocking(queue.Queue.put_back)
    discard = blocking(queue.Queue.discard)
    get = wrapped(queue.Queue.get, Delivery)

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> holds.Runner:
        """Call `function(item)` for one item after another, in a thread, while the client is open.

        An item is acknowledged if the function returns. An exception is logged, and fails the item.
        """
        call = offering_hold(plain_function(function), args, kwargs, Item)
        return holds.start(self, self._inner.start, lambda item: call(make_blocking(item, self._run)))


class Partitioner(PathWrapper[partitioner.Partitioner]):
    """Shares items out among the living members."""

    cancel = plain(partitioner.Partitioner.cancel)

    @property
    def items(self) -> list[str]:
        """All that is shared out, sorted."""
        return self._inner.items

    def start(self, work: Callable[[Share], Any]) -> holds.Runner:
        """`run` in a thread, for as long as the client is open, or until `cancel()`.

        When `work` ends by itself, it joins again after a pause. A failure is logged, and the pause grows.
        """
        call = plain_function(work)
        return holds.start(self, self._inner.start, lambda share: call(make_blocking(share, self._run)))

    def run(self, work: Callable[[Share], T]) -> T | None:
        """Call `work(share)`, and again with a new share whenever the members change.

        It must watch `share.lost` and return. `run` ends with the result of a `work` that returns while its
        share is held, or with None after `cancel()`.
        """
        result: T | None = self._run(self._inner.run, lambda share: work(make_blocking(share, self._run)))
        return result
