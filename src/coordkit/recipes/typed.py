"""A znode that holds one value of a class, as JSON."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from coordkit.base.model import Stat
from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.exactly_once import read_current
from coordkit.client.operations import Operations
from coordkit.client.session import log
from coordkit.client.streams import NOTHING_NEW, NodeStream, NothingNew
from coordkit.errors import InvalidDataError, NoNodeError
from coordkit.recipes.compare_and_set import CompareAndSet, read_node

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")
R = TypeVar("R")


class TypedNode(Generic[T]):
    """With a `default`, a missing or empty node reads as a copy of that value."""

    def __init__(
        self, zk: Operations, path: str, cls: type[T], default: T | None, converter: "Converter | None"
    ) -> None:
        from coordkit.recipes.typed_json.codec import Codec  # late: cattrs is slow to load

        if isinstance(default, type):
            raise TypeError(f"default is a value, such as {default.__name__}(), and not a class")
        self.path = normal_path(path)
        """The node that it works on."""
        self._zk = zk
        self._codec = Codec(self.path, cls, default, converter)

    async def _unlocked(self, function: Callable[..., R], *args: Any) -> R:
        [result] = await self._zk._session.callers.run_user_code(lambda: [function(*args)])
        return cast(R, result)

    async def _value(self, data: bytes, stat: Stat | None) -> T:
        if stat is None and self._codec.default is None:
            raise NoNodeError(self.path)
        return await self._unlocked(self._codec.decode, data)

    async def get(self, *, linearizable: bool = False) -> T:
        """The value. Raises InvalidDataError if the node holds something else."""
        return await self._value(*await read_node(self._zk, self.path, linearizable))

    async def set(self, value: T, *, guard: Guard | None = None) -> None:
        """Replace whatever is there, creating the node and its parents if need be."""
        data = await self._unlocked(self._codec.encode, value)
        with CompareAndSet(self._zk, self.path, guard) as node:
            while not await node.replace(await self._zk.exists(self.path), data):
                await node.await_turn()

    async def update(self, change: Callable[[T], Any], *, guard: Guard | None = None) -> T:
        """Store `change(current)` and return it. `change` runs again if somebody else wrote first.

        Stored fields that the class does not know are kept. If it cannot be told which item of a list they
        belong to, InvalidDataError is raised.
        """
        session = self._zk._session
        with CompareAndSet(self._zk, self.path, guard) as node:
            while True:
                old, stat = await node.read()
                try:
                    value: T = await session.callers.run_user_code(change, await self._value(old, stat))
                    new = await self._unlocked(self._codec.encode, value, old)
                except Exception:
                    if not await self._was_stale(stat):
                        raise
                    continue
                if await node.replace(stat, new):
                    return value

    async def _was_stale(self, stat: Stat | None) -> bool:
        """A refusal, too, must rest on the current value."""
        session = self._zk._session
        now = await read_current(session, session.requests.exists(self.path))
        return (now and now.mzxid) != (stat and stat.mzxid)

    def watch(self, on_error: Callable[[InvalidDataError], object] | None = None) -> "TypedStream[T]":
        """A stream of the value. One that does not fit goes to `on_error`, and the last good one stays."""
        return TypedStream(self, on_error)


class TypedStream(NodeStream[T | None], Generic[T]):
    """Each good value; the default, or None, while the node is missing.

    A bad value is logged, passed to `on_error` and kept in `error`, and the last good one stays in
    force. If there has been no good one, and there is no `on_error`, it is raised.
    """

    def __init__(self, node: TypedNode[T], on_error: Callable[[InvalidDataError], object] | None) -> None:
        super().__init__(node._zk._session, node.path)
        self.error: InvalidDataError | None = None
        """Why the node's current data does not fit, or None if it does."""
        self._node = node
        self._on_error = on_error
        self._has_value = False

    async def _look(self, deadline: float) -> T | NothingNew | None:
        data = await self._look_at_data(deadline)
        if data is NOTHING_NEW:
            return data
        node = self._node
        try:
            is_nothing = data is None and node._codec.default is None
            value = None if is_nothing else await node._unlocked(node._codec.decode, data or b"")
        except InvalidDataError as error:
            self.error = error
            if self._on_error is not None:
                self._session.tell(self._on_error, error)
            elif not self._has_value:
                raise
            log.error("ignored a bad value: %s", error)
            return NOTHING_NEW
        except BaseException:
            self._seen = NOTHING_NEW  # the reader has not had it
            raise
        self.error, self._has_value = None, True
        return value
