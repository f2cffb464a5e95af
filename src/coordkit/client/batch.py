"""Several requests at once: independent ones in a batch, and all or nothing in a transaction."""

from collections.abc import Sequence
from typing import Any, Protocol, Self, TypeVar

from coordkit.base.model import ACL, Stat
from coordkit.client.closing import AsyncBlock
from coordkit.client.core.calls import Call
from coordkit.client.core.requests import Guard
from coordkit.client.session import Session
from coordkit.errors import ZookeeperError
from coordkit.wire import decode_replies as replies
from coordkit.wire.codes import Op

T = TypeVar("T")
Value = TypeVar("Value", covariant=True)


class BatchResult(Protocol[Value]):
    """The outcome of one request in a batch, once the batch has run."""

    @property
    def error(self) -> ZookeeperError | None:
        """Why the request failed, if it did."""
        ...

    def result(self) -> Value:
        """What the client's method of the same name would return. Raises `error`, if there is one."""
        ...


class BatchBuilder:
    """Each method returns a `BatchResult`, which is ready once the batch has run."""

    def __init__(self, session: Session, raise_errors: bool = True) -> None:
        self._session = session
        self._requests = session.requests
        self._raise_errors = raise_errors
        self._calls: list[Call[Any]] = []

    def __len__(self) -> int:
        return len(self._calls)

    def _add(self, call: Call[T]) -> BatchResult[T]:
        self._calls.append(call)
        return call

    def get(self, path: str) -> BatchResult[tuple[bytes, Stat]]:
        """Add a read of a node's data and `Stat`."""
        call = self._requests.read(Op.GET_DATA, path, replies.data_and_stat)
        self._calls.append(call)
        return call

    def exists(self, path: str) -> BatchResult[Stat | None]:
        """Add a read of a node's `Stat`, which is None if the node is missing."""
        return self._add(self._requests.exists(path))

    def get_children(self, path: str) -> BatchResult[list[str]]:
        """Add a listing of a node's children."""
        return self._add(self._requests.get_children(path))

    def get_acls(self, path: str) -> BatchResult[tuple[list[ACL], Stat]]:
        """Add a read of a node's access control list."""
        return self._add(self._requests.get_acls(path))

    def create(
        self,
        path: str,
        value: bytes | None = b"",
        acl: Sequence[ACL] | None = None,
        ephemeral: bool = False,
        sequence: bool = False,
        *,
        container: bool = False,
        ttl: float | None = None,
        guard: Guard | None = None,
    ) -> BatchResult[str]:
        """Add the creation of a node. The arguments are as for `Client.create`."""
        call = self._requests.create(path, value, acl, ephemeral, sequence, container, ttl)
        return self._add(self._requests.guarded(call, guard))

    def set(
        self, path: str, value: bytes | None, version: int = -1, *, guard: Guard | None = None
    ) -> BatchResult[Stat]:
        """Add a change of a node's data. The arguments are as for `Client.set`."""
        return self._add(self._requests.guarded(self._requests.set(path, value, version), guard))

    def set_acls(self, path: str, acls: Sequence[ACL], version: int = -1) -> BatchResult[Stat]:
        """Add a change of a node's access control list."""
        return self._add(self._requests.set_acls(path, acls, version))

    def delete(self, path: str, version: int = -1, *, guard: Guard | None = None) -> BatchResult[None]:
        """Add the deletion of a node. The arguments are as for `Client.delete`."""
        return self._add(self._requests.guarded(self._requests.delete(path, version), guard))

    async def _run(self) -> list[Any]:
        calls, self._calls = self._calls, []
        await self._session.call_all(calls)
        if self._raise_errors:
            return [call.result() for call in calls]
        return [call.error or call.value for call in calls]


class Batch(AsyncBlock, BatchBuilder):
    """Sends its requests together, in order, on `run()` or at the end of its block."""

    async def run(self) -> list[Any]:
        """The results in order. With `raise_errors`, the first error is raised once all have run."""
        return await self._run()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self._run()


class TransactionBuilder:
    def __init__(self, session: Session, guard: Guard | None = None) -> None:
        self._session = session
        self._requests = session.requests
        self._guard = guard
        self._parts: list[Call[Any]] = []
        self._committed_parts = 0
        self.results: list[Any] = []
        """A result for each operation, once it has been committed."""

    def _add(self, part: Call[Any]) -> Self:
        self._parts.append(part)
        return self

    def create(
        self,
        path: str,
        value: bytes | None = b"",
        acl: Sequence[ACL] | None = None,
        ephemeral: bool = False,
        sequence: bool = False,
        *,
        container: bool = False,
        ttl: float | None = None,
    ) -> Self:
        """Add the creation of a node. The arguments are as for `Client.create`."""
        return self._add(self._requests.create(path, value, acl, ephemeral, sequence, container, ttl))

    def delete(self, path: str, version: int = -1) -> Self:
        """Add the deletion of a node, which must be at `version` unless that is -1."""
        return self._add(self._requests.delete(path, version))

    def set_data(self, path: str, value: bytes | None, version: int = -1) -> Self:
        """Add a change of a node's data. The node must be at `version` unless that is -1."""
        return self._add(self._requests.set(path, value, version))

    def check(self, path: str, version: int = -1) -> Self:
        """Make the transaction fail unless the node exists, at `version` unless that is -1."""
        return self._add(self._requests.check(path, version))

    async def _commit(self) -> list[Any]:
        self._committed_parts = len(self._parts)
        if self._parts or self._guard is not None:
            self.results = await self._session.call(self._requests.multi(tuple(self._parts), self._guard))
        return self.results

    async def _leave(self, kind: type[BaseException] | None) -> None:
        if kind is None and self._committed_parts != len(self._parts):
            await self._commit()


class Transaction(AsyncBlock, TransactionBuilder):
    """Commits on `commit()`, or at the end of its block. It can be committed again."""

    async def commit(self) -> list[Any]:
        """A result for each operation. If one is refused, its error is raised and nothing is changed."""
        return await self._commit()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._leave(kind)
