"""A znode that holds one value of a class, as JSON."""

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from coordkit.client.once import commit_once
from coordkit.client.operations import Operations
from coordkit.client.requests import Guard, normal_path
from coordkit.client.session import log
from coordkit.client.streams import NOTHING_NEW, NodeStream, NothingNew
from coordkit.client.watches import parent_of
from coordkit.errors import BadVersionError, InvalidDataError, NodeExistsError, NoNodeError
from coordkit.model import Stat

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


@functools.cache
def _json_converter() -> "Converter":
    # Imported late: cattrs is slow to load, and many programs never need it.
    from cattrs.preconf.json import make_converter

    return make_converter()


class CasNode(Generic[T]):
    """A value that is changed by compare-and-set, exactly once for each change."""

    def __init__(self, zk: Operations, path: str, default: T | None) -> None:
        self.path = normal_path(path)
        self._zk = zk
        self._default = default

    def _encode(self, value: T) -> bytes:
        raise NotImplementedError

    def _decode(self, data: bytes) -> T:
        raise NotImplementedError

    async def _read(self, linearizable: bool = False) -> tuple[T, Stat | None]:
        try:
            data, stat = await self._zk.get(self.path, linearizable=linearizable)
        except NoNodeError:
            if self._default is None:
                raise
            return self._default, None
        return self._value_of(data), stat

    def _value_of(self, data: bytes) -> T:
        return self._default if not data and self._default is not None else self._decode(data)

    async def _replace(self, stat: Stat | None, value: T, guard: Guard | None) -> bool:
        """False if somebody else was quicker."""
        session, data = self._zk.session, self._encode(value)
        try:
            if stat is None:
                write: Any = session.requests.create(self.path, data)
            else:
                write = session.requests.set(self.path, data, stat.version)
            has_room = stat is not None and not stat.ephemeralOwner
            await commit_once(session, [write], self.path if has_room else parent_of(self.path), guard)
        except (BadVersionError, NodeExistsError):
            return False
        except NoNodeError:
            if stat is None:  # only now, when the server has accepted the guard
                await self._zk.ensure_path(parent_of(self.path))
            return False
        return True


class TypedNode(CasNode[T]):
    """With a `default`, a missing or empty node reads as that value."""

    def __init__(
        self, zk: Operations, path: str, cls: type[T], default: T | None, converter: "Converter | None"
    ) -> None:
        super().__init__(zk, path, default)
        self._cls = cls
        self._converter = converter or _json_converter()

    def _encode(self, value: T) -> bytes:
        try:
            data = json.dumps(self._converter.unstructure(value, self._cls), allow_nan=False).encode()
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidDataError(self.path, f"the value cannot be stored as JSON: {error}") from error
        self._decode(data)  # never store what every reader would refuse
        return data

    def _decode(self, data: bytes) -> T:
        from cattrs import transform_error

        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InvalidDataError(self.path, f"not JSON: {error}") from error
        try:
            return self._converter.structure(parsed, self._cls)
        except Exception as error:  # a class's validators may raise anything
            name = getattr(self._cls, "__name__", self._cls)
            raise InvalidDataError(self.path, f"not a {name}: {'; '.join(transform_error(error))}") from error

    async def get(self, *, linearizable: bool = False) -> T:
        return (await self._read(linearizable))[0]

    async def set(self, value: T, *, guard: Guard | None = None) -> None:
        """Replace whatever is there, creating the node and its parents if need be."""
        while not await self._replace(await self._zk.exists(self.path), value, guard):
            pass

    async def update(self, change: Callable[[T], Any], *, guard: Guard | None = None) -> T:
        """Store `change(current)` and return it. `change` runs again if somebody else wrote first."""
        while True:
            current, stat = await self._read()
            value: T = await self._zk.session.callers.run_user_code(change, current)
            if await self._replace(stat, value, guard):
                return value

    def watch(self, on_error: Callable[[InvalidDataError], object] | None = None) -> "TypedStream[T]":
        return TypedStream(self, on_error)


class TypedStream(NodeStream[T | None], Generic[T]):
    """Each good value; the default, or None, while the node is missing.

    A bad value is logged, passed to `on_error` and kept in `error`, and the last good one stays in
    force. If there has been no good one, and there is no `on_error`, it is raised.
    """

    def __init__(self, node: TypedNode[T], on_error: Callable[[InvalidDataError], object] | None) -> None:
        super().__init__(node._zk.session, node.path)
        self.error: InvalidDataError | None = None
        self._node = node
        self._on_error = on_error
        self._has_value = False

    async def _look(self, deadline: float) -> T | NothingNew | None:
        data = await self._look_at_data(deadline)
        if data is NOTHING_NEW:
            return data
        try:
            value = self._node._default if data is None else self._node._value_of(data)
        except InvalidDataError as error:
            self.error = error
            if self._on_error is not None:
                self._session.tell(self._on_error, error)
            elif not self._has_value:
                raise
            log.error("ignored a bad value: %s", error)
            return NOTHING_NEW
        self.error, self._has_value = None, True
        return value
