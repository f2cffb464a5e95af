"""The blocking client."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeVar, Unpack, overload

from coordkit.api import Client as AsyncClient
from coordkit.base.model import ACL, Stat
from coordkit.client.connect import DEFAULT_HOSTS, ClientOptions, first_connection, open_session
from coordkit.client.core.calls import State, Watcher
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.core.requests import Guard
from coordkit.client.operations import CreateOptions
from coordkit.client.redirect import redirected
from coordkit.client.session_view import SessionView
from coordkit.client.subtree import Znode
from coordkit.errors import ConnectionClosedError
from coordkit.sync import jobs, timed, wrappers
from coordkit.sync.bridge import SyncWrapper, blocking, wrapped
from coordkit.sync.origin import Origin, Remakable
from coordkit.sync.threads import SessionOpener, SessionThreads

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


class Client(SessionView, SyncWrapper[AsyncClient]):
    """The methods of `coordkit.Client` without `await`. Any number of threads may share it.

    It and its recipes can be pickled, and used in a forked child. There it has a session of its own.
    """

    _origin: Origin

    def __init__(self, threads: SessionThreads) -> None:
        SessionView.__init__(self, threads.session)
        SyncWrapper.__init__(self, AsyncClient(threads.session), threads.run)
        self._threads = threads
        # Every recipe, stream, hold and runner refers to `_run`, so none of them loses its client.
        weakref.finalize(self._run, threads.drop).atexit = False

    def close(self) -> None:
        """End the session. This also happens at the end of a `with` block, and of the program.

        Any thread may call it, and so may a signal handler or a finalizer.
        """
        if self._is_shell:
            self._origin = Origin(_stay_closed, (), {})
        else:
            self._threads.close()

    def add_auth(self, scheme: str, credential: str | bytes) -> bool:
        """Add an identity to this session. See `coordkit.Client.add_auth`."""
        result = self._run(self._inner.add_auth, scheme, credential)
        function, args, options = self._origin
        logins = dict.fromkeys([*map(tuple, options.get("auth_data", ())), (scheme, credential)])
        self._origin = Origin(function, args, {**options, "auth_data": list(logins)})
        return result

    def set_hosts(self, hosts: str | Sequence[str]) -> None:
        """Use these members from the next connection on. See `coordkit.Client.set_hosts`."""
        super().set_hosts(hosts)
        if self._origin.function is connect:
            addresses = ",".join(map(str, parse_hosts(hosts)[0]))
            self._origin = self._origin._replace(args=(addresses + self.chroot,))

    def _made_by(self, origin: Origin) -> Self:
        options = {name: value for name, value in origin.kwargs.items() if name != "client_id"}
        return super()._made_by(origin._replace(kwargs=options))  # with that, a copy would take our session

    def _after_fork(self) -> None:
        if self._is_shell or not self._threads.is_closing:
            super()._after_fork()
        else:
            self.__dict__ = {"_origin": Origin(_stay_closed, (), {})}

    def _fill(self, made: Remakable) -> None:
        super()._fill(made)
        self._threads.warns_if_dropped = False  # whoever was handed this copy did not open it

    def __reduce__(self) -> tuple[Any, ...]:
        _, args, options = self._origin
        private = [name for name in ("auth_data", "sasl_options") if options.get(name)]
        private += [name for place in args for name in getattr(place, "_secrets", ())]
        if private:
            raise TypeError(
                f"a client with {private[0]} is not pickled, since that would carry a password; "
                "open one in the other process, or at module level"
            )
        return super().__reduce__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    if TYPE_CHECKING:  # a type checker cannot carry overloads through `blocking`
        # fmt: off
        @overload
        def create(
            self, path: str, value: bytes | None = b"", acl: Sequence[ACL] | None = None,
            ephemeral: bool = False, sequence: bool = False, makepath: bool = False,
            include_data: Literal[False] = False, **options: Unpack[CreateOptions],
        ) -> str: ...
        @overload
        def create(
            self, path: str, value: bytes | None = b"", acl: Sequence[ACL] | None = None,
            ephemeral: bool = False, sequence: bool = False, makepath: bool = False,
            *, include_data: Literal[True], **options: Unpack[CreateOptions],
        ) -> tuple[str, Stat]: ...
        def create(self, *args: Any, **kwargs: Any) -> Any: ...

        @overload
        def get_children(
            self, path: str, watch: Watcher | None = None, include_data: Literal[False] = False,
            *, linearizable: bool = False,
        ) -> list[str]: ...
        @overload
        def get_children(
            self, path: str, watch: Watcher | None = None,
            *, include_data: Literal[True], linearizable: bool = False,
        ) -> tuple[list[str], Stat]: ...
        def get_children(self, *args: Any, **kwargs: Any) -> Any: ...
        # fmt: on
    else:
        create = blocking(AsyncClient.create)
        get_children = blocking(AsyncClient.get_children)

    get = blocking(AsyncClient.get)
    exists = blocking(AsyncClient.exists)
    get_acls = blocking(AsyncClient.get_acls)
    get_all_children_number = blocking(AsyncClient.get_all_children_number)
    get_ephemerals = blocking(AsyncClient.get_ephemerals)
    multi_read = blocking(AsyncClient.multi_read)
    sync = blocking(AsyncClient.sync)
    ensure_path = blocking(AsyncClient.ensure_path)
    set = blocking(AsyncClient.set)
    set_acls = blocking(AsyncClient.set_acls)
    delete = blocking(AsyncClient.delete)
    who_am_i = blocking(AsyncClient.who_am_i)
    add_watch = blocking(AsyncClient.add_watch)
    check_watches = blocking(AsyncClient.check_watches)
    remove_watches = blocking(AsyncClient.remove_watches)
    get_config = blocking(AsyncClient.get_config)
    reconfig = blocking(AsyncClient.reconfig)
    hand_over = blocking(AsyncClient.hand_over)
    request = blocking(AsyncClient.request)

    watch_data = wrapped(AsyncClient.watch_data, wrappers.NodeStream[bytes | None])
    watch_children = wrapped(AsyncClient.watch_children, wrappers.Stream[list[str]])
    watch_tree = wrapped(AsyncClient.watch_tree, wrappers.TreeStream)
    watch_state = wrapped(AsyncClient.watch_state, wrappers.Stream[State])
    lock = wrapped(AsyncClient.lock, wrappers.Lock)
    read_lock = wrapped(AsyncClient.read_lock, wrappers.ReadLock)
    write_lock = wrapped(AsyncClient.write_lock, wrappers.WriteLock)
    election = wrapped(AsyncClient.election, wrappers.Election)
    semaphore = wrapped(AsyncClient.semaphore, wrappers.Semaphore)
    lease = wrapped(AsyncClient.lease, wrappers.Lease)
    group = wrapped(AsyncClient.group, wrappers.Group)
    barrier = wrapped(AsyncClient.barrier, wrappers.Barrier)
    double_barrier = wrapped(AsyncClient.double_barrier, wrappers.DoubleBarrier)
    counter = wrapped(AsyncClient.counter, wrappers.Counter)
    queue = wrapped(AsyncClient.queue, wrappers.Queue)
    _partitioner = wrapped(AsyncClient.partitioner, wrappers.Partitioner)
    once = wrapped(AsyncClient.once, jobs.Once)
    schedule = wrapped(AsyncClient.schedule, timed.Schedule)
    rate_limit = wrapped(AsyncClient.rate_limit, timed.RateLimit)

    def typed(
        self, path: str, cls: type[T], *, default: T | None = None, converter: "Converter | None" = None
    ) -> wrappers.TypedNode[T]:
        """A node that holds a value of type `cls`, as JSON. See `coordkit.Client.typed`."""
        node = self._inner.typed(path, cls, default=default, converter=converter)
        origin = Origin(Client.typed, (self, path, cls), {"default": default, "converter": converter})
        return wrappers.TypedNode(node, self._run)._made_by(origin)

    def partitioner(
        self, path: str, items: Iterable[str], identifier: str | None = None
    ) -> wrappers.Partitioner:
        """Shares `items` out among the living members. See `coordkit.Client.partitioner`."""
        # An iterator could not be read again in another process.
        return self._partitioner(path, list(items) if isinstance(items, Iterator) else items, identifier)

    def transaction(self, *, guard: Guard | None = None) -> wrappers.Transaction:
        """Collects writes, which then happen all together or not at all."""
        return wrappers.Transaction(self._session, guard, self._run)

    def batch(self, *, raise_errors: bool = True) -> wrappers.Batch:
        """Collects independent requests and sends them together."""
        return wrappers.Batch(self._session, raise_errors, self._run)

    def walk(self, path: str = "/") -> Iterator[Znode]:
        """Every node from `path` down, parents before their children. It is not a snapshot."""
        nodes = self._inner.walk(path)
        while (node := self._run(anext, nodes, None)) is not None:
            yield node


def connect(hosts: str | Sequence[str] = DEFAULT_HOSTS, **options: Unpack[ClientOptions]) -> Client:
    """Open a session with coordkit or Apache ZooKeeper. Use the client in a `with` block, or `close()` it."""
    hosts, options = redirected(hosts, options, blocking=True) or (hosts, options)
    return open_client(partial(open_session, hosts, options), options)._made_by(
        Origin(connect, (hosts,), options)
    )


def _stay_closed() -> NoReturn:
    raise ConnectionClosedError


def open_client(opener: SessionOpener, options: ClientOptions) -> Client:
    client = Client(SessionThreads(opener))
    try:
        client._run(first_connection, client._session, options)
    except BaseException:
        client.close()
        raise
    return client
