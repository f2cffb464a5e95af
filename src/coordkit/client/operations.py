"""A method for every operation of the protocol, with kazoo's names and results."""

import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from coordkit.base.model import ACL, Id, Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client import subtree
from coordkit.client.batch import Batch, Transaction
from coordkit.client.core.calls import Call, Watcher
from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.core.watches import RECURSIVE
from coordkit.client.exactly_once import check_ancestors, commit_once, create_findable
from coordkit.client.persistent_watch import PersistentWatch, remove_at_server
from coordkit.client.session import Flag, Session
from coordkit.client.session_view import Relay, SessionView
from coordkit.client.subtree import Znode
from coordkit.errors import (
    NoAuthError,
    NoNodeError,
    NoWatcherError,
    OutcomeUnknownError,
    ZookeeperError,
)
from coordkit.wire import decode_replies as replies
from coordkit.wire import encode_requests as bodies
from coordkit.wire.codes import Op, WatcherType
from coordkit.wire.jute import INT, LONG, pack_text


class CreateOptions(TypedDict, total=False):
    """The keyword arguments of `Client.create` that kazoo does not have."""

    container: bool
    """Delete the node some time after its last child has gone."""
    ttl: float | None
    """Delete the node once it has no children and has not changed for this many seconds."""
    protected: bool
    """Create the node exactly once, even if a reply is lost."""
    guard: Guard | None
    """A hold, such as a lock's. The server refuses the write if it has been lost."""


class Operations(SessionView):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._writers: dict[str, dict[Flag, None]] = {}  # by path: compare-and-sets that take turns
        self._sums: dict[tuple[str, int], Any] = {}  # by counter: the adds that will go as one write

    async def _read(self, call: Call[Any], linearizable: bool) -> Any:
        if not linearizable:
            return await self._session.call(call)
        # If only the sync was answered before a reconnect, its zxid keeps the next member from lagging.
        catch_up = self._requests.sync("/")
        await self._session.call_all([catch_up, call])
        catch_up.result()
        return call.result()

    async def get(
        self, path: str, watch: Watcher | None = None, *, linearizable: bool = False
    ) -> tuple[bytes, Stat]:
        """With `linearizable`, the result includes every write that had finished before the call.

        Args:
            path: The node's path.
            watch: Called once with a `WatchedEvent`, on the next change.
            linearizable: Catch up with the leader first, since a member may lag.
        """
        call = self._requests.read(Op.GET_DATA, path, replies.data_and_stat, watch and self._relay(watch))
        return await (self._read(call, True) if linearizable else self._session.call(call))

    async def exists(
        self, path: str, watch: Watcher | None = None, *, linearizable: bool = False
    ) -> Stat | None:
        """A node's `Stat`, or None if there is no such node.

        Args:
            path: The node's path.
            watch: Called once with a `WatchedEvent`, on the next change.
            linearizable: Catch up with the leader first, since a member may lag.
        """
        stat: Stat | None = await self._read(
            self._requests.exists(path, watch and self._relay(watch)), linearizable
        )
        return stat

    @overload
    async def get_children(
        self,
        path: str,
        watch: Watcher | None = None,
        include_data: Literal[False] = False,
        *,
        linearizable: bool = False,
    ) -> list[str]: ...

    @overload
    async def get_children(
        self,
        path: str,
        watch: Watcher | None = None,
        *,
        include_data: Literal[True],
        linearizable: bool = False,
    ) -> tuple[list[str], Stat]: ...

    async def get_children(
        self,
        path: str,
        watch: Watcher | None = None,
        include_data: bool = False,
        *,
        linearizable: bool = False,
    ) -> Any:
        """The names of a node's children, in no order. Raises NoNodeError if it is missing.

        Args:
            path: The node's path.
            watch: Called once with a `WatchedEvent`, on the next change.
            include_data: Return the node's `Stat` too.
            linearizable: Catch up with the leader first, since a member may lag.
        """
        make = self._requests.get_children_and_stat if include_data else self._requests.get_children
        return await self._read(make(path, watch and self._relay(watch)), linearizable)

    async def get_acls(self, path: str) -> tuple[list[ACL], Stat]:
        """A node's access control list and its `Stat`.

        Args:
            path: The node's path.
        """
        return await self._session.call(self._requests.get_acls(path))

    async def get_all_children_number(self, path: str) -> int:
        """How many nodes there are below `path`, at any depth.

        Args:
            path: The node's path.
        """
        return await self._session.call(
            self._requests.on_path(Op.GET_ALL_CHILDREN_NUMBER, path, b"", replies.number)
        )

    async def get_ephemerals(self, prefix: str = "/") -> list[str]:
        """This session's ephemeral nodes whose paths start with `prefix`.

        Args:
            prefix: The text that the paths start with.
        """
        found = await self._session.call(
            self._requests.on_path(Op.GET_EPHEMERALS, prefix, b"", replies.names)
        )
        return sorted(filter(None, map(self._requests.client_path, found)))

    async def multi_read(self, *, get: Sequence[str] = (), get_children: Sequence[str] = ()) -> list[Any]:
        """Read one state of the tree: results for `get`, then for `get_children`. Errors stand in place.

        Args:
            get: The paths whose data and `Stat` to read.
            get_children: The paths whose children to list.
        """
        parts: list[Call[Any]] = [
            *map(self._requests.get, get),
            *map(self._requests.get_children, get_children),
        ]
        return await self._session.call(self._requests.multi_read(parts)) if parts else []

    async def sync(self, path: str = "/") -> str:
        """Bring this client's member up to date with the leader.

        Args:
            path: The node's path.
        """
        return await self._session.call(self._requests.sync(path))

    def walk(self, path: str = "/") -> AsyncIterator[Znode]:
        """Every node from `path` down, parents before their children. It is not a snapshot.

        Args:
            path: The node's path.
        """
        return subtree.walk(self._session, path)

    @overload
    async def create(
        self, path: str, value: bytes | None = b"", acl: Sequence[ACL] | None = None, ephemeral: bool = False,
        sequence: bool = False, makepath: bool = False, include_data: Literal[False] = False,
        **options: Unpack[CreateOptions],
    ) -> str: ...  # fmt: skip

    @overload
    async def create(
        self, path: str, value: bytes | None = b"", acl: Sequence[ACL] | None = None, ephemeral: bool = False,
        sequence: bool = False, makepath: bool = False, *, include_data: Literal[True],
        **options: Unpack[CreateOptions],
    ) -> tuple[str, Stat]: ...  # fmt: skip

    async def create(
        self, path: str, value: bytes | None = b"", acl: Sequence[ACL] | None = None, ephemeral: bool = False,
        sequence: bool = False, makepath: bool = False, include_data: bool = False, *,
        container: bool = False, ttl: float | None = None, protected: bool = False,
        guard: Guard | None = None,
    ) -> Any:  # fmt: skip
        """Create a node and return its path, with its Stat if `include_data`.

        With `protected`, a lost reply is no error: the client finds out what happened. To that end a
        sequential node's name gets a unique prefix.

        Args:
            path: The node's path.
            value: The node's data.
            acl: Who may do what with the new node. By default, the client's `default_acl`.
            ephemeral: Delete the node when this session ends.
            sequence: Append a ten-digit number, which grows with each child of the parent, to the name.
            makepath: Create missing ancestors.
            include_data: Return the new node's `Stat` too.
            container: Delete the node some time after its last child has gone.
            ttl: Delete the node once it has no children and has not changed for this many seconds.
            protected: Create the node exactly once, even if a reply is lost.
            guard: A hold, such as a lock's. The server refuses the write if it has been lost.
        """
        session, requests = self._session, self._requests
        path = normal_path(path, sequence)
        parent, prefix = parent_of(path), ""
        if protected and sequence:
            prefix = f"_c_{uuid.uuid4()}-"
            path = child_of(parent, prefix + path.rpartition("/")[2])

        def make() -> Call[str]:
            return requests.create(path, value, acl, ephemeral, sequence, container, ttl)

        async def attempt() -> Any:
            if prefix:
                return await create_findable(session, lambda: requests.guarded(make(), guard), parent, prefix)
            if protected:
                await commit_once(session, [make()], parent, guard)
                return path
            if not include_data:
                return await session.call(requests.guarded(make(), guard))
            created, stat, _ = await session.call(requests.guarded(requests.with_stat(make()), guard))
            return (created, stat) if stat else created

        while True:
            try:
                created = await attempt()
                break
            except NoNodeError:
                if not makepath:
                    raise
                if guard is not None:
                    guard.check()
                await self.ensure_path(parent, acl)
        if not include_data or isinstance(created, tuple):
            return created
        # No error from here on may suggest that the node was not created.
        try:
            return created, (await self.get(created))[1]
        except ZookeeperError as error:
            raise OutcomeUnknownError(created, "it was created, but its Stat could not be read") from error

    async def ensure_path(self, path: str, acl: Sequence[ACL] | None = None) -> bool:
        """Create `path` and its ancestors, the chroot included, as far as they are missing.

        Args:
            path: The node's path.
            acl: Who may do what with the new node. By default, the client's `default_acl`.
        """
        refusal: ZookeeperError | None = None
        while await self.exists(path) is None:
            if refusal is not None:
                raise refusal
            creates = self._requests.create_ancestors(path, acl)
            await self._session.call_all(creates)
            check_ancestors(creates)
            if isinstance(creates[-1].error, NoAuthError):
                refusal = creates[-1].error
            elif not isinstance(creates[-1].error, NoNodeError):
                break
        return True

    async def set(
        self, path: str, value: bytes | None, version: int = -1, *, guard: Guard | None = None
    ) -> Stat:
        """Replace a node's data and return its new `Stat`. Raises NoNodeError if it is missing.

        Args:
            path: The node's path.
            value: The node's data.
            version: Raise `BadVersionError` unless this is the node's `Stat.version`. -1 matches any.
            guard: A hold, such as a lock's. The server refuses the write if it has been lost.
        """
        call = self._requests.set(path, value, version)
        return await self._session.call(call if guard is None else self._requests.guarded(call, guard))

    async def set_acls(self, path: str, acls: Sequence[ACL], version: int = -1) -> Stat:
        """Replace a node's access control list and return its new `Stat`.

        Args:
            path: The node's path.
            acls: Who may do what with the node.
            version: Raise `BadVersionError` unless this is the node's `Stat.aversion`. -1 matches any.
        """
        return await self._session.call(self._requests.set_acls(path, acls, version))

    async def delete(
        self, path: str, version: int = -1, recursive: bool = False, *, guard: Guard | None = None
    ) -> bool:
        """Delete a node and return True. Raises NotEmptyError if it has children, unless `recursive`.

        Args:
            path: The node's path.
            version: Raise `BadVersionError` unless this is the node's `Stat.version`. -1 matches any.
            recursive: Delete the descendants too. This is not atomic, and accepts a missing node.
            guard: A hold, such as a lock's. The server refuses the write if it has been lost.
        """
        if recursive:
            await subtree.delete_tree(self._session, path, version, guard)
        else:
            await self._session.call(self._requests.guarded(self._requests.delete(path, version), guard))
        return True

    def transaction(self, *, guard: Guard | None = None) -> Transaction:
        """Collects writes, which then happen all together or not at all.

        Args:
            guard: A hold, such as a lock's. The server refuses the write if it has been lost.
        """
        return Transaction(self._session, guard)

    def batch(self, *, raise_errors: bool = True) -> Batch:
        """Collects independent requests and sends them together, which is the fast way to make many.

        Args:
            raise_errors: Raise the first error once all have run. Otherwise errors stand among the results.
        """
        return Batch(self._session, raise_errors)

    async def add_auth(self, scheme: str, credential: str | bytes) -> bool:
        """The credential is sent again on every later connection and session.

        Args:
            scheme: The kind of credential, such as `"digest"`.
            credential: For the digest scheme, `"user:password"`.
        """
        await self._session.call(self._requests.add_auth(scheme, credential))
        return True

    async def who_am_i(self) -> list[Id]:
        """The identities that this session has proved."""
        return await self._session.call(self._requests.who_am_i())

    async def add_watch(self, path: str, watch: Watcher, *, recursive: bool = False) -> PersistentWatch:
        """Call `watch` on every change until removed, and with type NONE after any gap.

        Args:
            path: The node's path.
            watch: Called with a `WatchedEvent` for each change.
            recursive: Watch the descendants too.
        """
        persistent = PersistentWatch(self._session, path, self._relay(watch), recursive)
        await persistent._start()
        return persistent

    async def check_watches(self, path: str) -> bool:
        """Whether the member has any watch of this session on `path`.

        Args:
            path: The node's path.
        """
        try:
            await self._session.call(
                self._requests.on_path(Op.CHECK_WATCHES, path, INT.pack(WatcherType.ANY), replies.nothing)
            )
        except NoWatcherError:
            return False
        return True

    async def remove_watches(self, path: str) -> None:
        """Remove the callbacks on `path`. Streams and recipes keep their watches.

        Args:
            path: The node's path.
        """
        path, watches = normal_path(path), self._session.machine.watches
        for kind in range(RECURSIVE + 1):
            for watcher in watches.pop(kind, path):
                if not isinstance(getattr(watcher, "func", watcher), Relay):
                    watches.add(kind, path, watcher)
        remove_at_server(self._session, path)
        await self.exists(path)  # answered after the removal

    async def get_config(self) -> tuple[bytes, Stat]:
        """The ensemble's membership, whatever the chroot."""
        path = "/zookeeper/config"
        return await self._session.call(
            Call(Op.GET_DATA, pack_text(path) + b"\0", replies.data_and_stat, path)
        )

    async def reconfig(
        self,
        joining: str | None = None,
        leaving: str | None = None,
        new_members: str | None = None,
        from_config: int = -1,
    ) -> tuple[bytes, Stat]:
        """Change the membership. Each argument is a comma-separated list, of server lines or of ids.

        Args:
            joining: Members to add or change, such as `"server.4=d:2888:3888;2181"`.
            leaving: The ids of members to remove.
            new_members: The whole new membership, in place of `joining` and `leaving`.
            from_config: Raise `BadVersionError` unless this is the membership's version. -1 matches any.
        """
        body = bodies.reconfig(joining, leaving, new_members, from_config)
        return await self._session.call(
            Call(Op.RECONFIG, body, replies.data_and_stat, "/zookeeper/config", True)
        )

    async def hand_over(self, successor: int | None = None) -> None:
        """Ask a coordkit ensemble's leader to pass leadership on. Needs the super user.

        Args:
            successor: The id of the next leader. By default, the best placed voter.
        """
        await self.request(Op.HAND_OVER, LONG.pack(-1 if successor is None else successor))

    async def request(self, op: int, body: bytes = b"") -> bytes:
        """Send any opcode and return the reply's body. A lost reply raises OutcomeUnknownError.

        Args:
            op: The protocol's number for the operation.
            body: The encoded request, without its header.
        """
        return await self._session.call(self._requests.raw(op, body))
