"""Streams of a node's state.

A watch only marks a stream as stale, and the stream reads when its reader asks for the next value.
So a slow reader gets the latest state, and nothing piles up.
"""

import enum
from collections import deque
from typing import Any, Generic, Literal, Self, TypeVar

from coordkit.base.model import Stat
from coordkit.client.closing import AsyncBlock
from coordkit.client.core.calls import Call, State
from coordkit.client.core.requests import normal_path
from coordkit.client.persistent_watch import drop_watcher
from coordkit.client.session import Flag, Session
from coordkit.errors import ConnectionClosedError, NoNodeError, OperationTimeoutError

T = TypeVar("T")
V = TypeVar("V")

_STATES_KEPT = 64
_TIME_TO_READ = 1 / 10  # of the session timeout


class _Nothing(enum.Enum):
    NEW = enum.auto()


NothingNew = Literal[_Nothing.NEW]
NOTHING_NEW: NothingNew = _Nothing.NEW


class Stream(AsyncBlock, Generic[T]):
    """Yields the current state first, then each change. It ends when it or its client is closed."""

    def __init__(self, session: Session, path: str) -> None:
        self.path = normal_path(path)
        """The node that it works on."""
        self._session = session
        self._stale = Flag(is_set=True)
        self._seen: object = NOTHING_NEW
        self._open = False

    async def _look(self, deadline: float) -> T | NothingNew:
        raise NotImplementedError

    async def _start(self) -> None:
        """What must happen before the first look."""

    def _stop(self) -> None:
        """Undo `_start`."""

    def _on_state(self, state: State) -> None:
        if state in (State.CONNECTED, State.READ_ONLY):  # its zxids mean nothing if it was rebuilt meanwhile
            self._stale.set()

    def _if_new(self, identity: object, value: V) -> V | NothingNew:
        seen, self._seen = self._seen, identity
        return NOTHING_NEW if identity == seen else value

    async def _ask(self, call: Call[V], deadline: float) -> V:
        call.patient = True
        return await self._session.call(call, deadline)

    async def _ask_or_await_creation(self, call: Call[V], deadline: float) -> V | None:
        try:
            return await self._ask(call, deadline)
        except NoNodeError:
            if await self._ask(self._session.requests.exists(self.path, self._stale.set), deadline):
                self._stale.set()
            return None

    async def next(self, timeout: float | None = None) -> T:
        """The next value. Raises OperationTimeoutError, a TimeoutError, if there is none in time.

        While connected, a change that is known of gets a moment to be read, so a timeout of 0 polls.
        """
        session = self._session
        deadline = read_by = session.deadline(timeout)
        if session.machine.state in (State.CONNECTED, State.READ_ONLY):
            read_by = max(deadline, session.now() + session.machine.timeout * _TIME_TO_READ)
        while self._open:
            if not await session.wait(self._stale, deadline):
                raise OperationTimeoutError(self.path, f"nothing changed for {timeout:g} s")
            if not self._open:
                break
            self._stale.clear()
            try:
                value = await self._look(read_by)
            except BaseException:
                self._stale.set()
                raise
            if value is not NOTHING_NEW:
                return value
        raise self._not_open()

    def _not_open(self) -> ConnectionClosedError:
        return ConnectionClosedError(self.path, "the stream is not open; use it inside its `with` block")

    async def __aenter__(self) -> Self:
        self._session.observers[self._on_state] = None
        self._open = self._stale.is_set = True
        self._seen = NOTHING_NEW
        try:
            await self._start()
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        self.close()

    def close(self) -> None:
        """End the stream, for a reader that is waiting too."""
        if self._open and not self._session.forked:
            self._open = False
            del self._session.observers[self._on_state]
            drop_watcher(self._session, self._stale.set)
            self._stop()
            self._stale.set()

    def __aiter__(self) -> Self:
        if not self._open:
            raise RuntimeError(f"enter the stream of {self.path!r} with `with` before reading from it")
        return self

    async def __anext__(self) -> T:
        self._session.refuse_if_forked()
        try:
            return await self.next()
        except ConnectionClosedError:
            raise StopAsyncIteration from None


class NodeStream(Stream[T]):
    """`stat` belongs to the value that was read last."""

    stat: Stat | None = None
    """The `Stat` that goes with the latest value, or None while the node is missing."""

    async def _look_at_data(self, deadline: float) -> bytes | NothingNew | None:
        found = await self._ask_or_await_creation(
            self._session.requests.get(self.path, self._stale.set), deadline
        )
        data, self.stat = found or (None, None)
        return self._if_new(self.stat and (self.stat.czxid, self.stat.mzxid, data), data)


class DataStream(NodeStream[bytes | None]):
    """A node's data, or None while it does not exist."""

    async def _look(self, deadline: float) -> bytes | NothingNew | None:
        return await self._look_at_data(deadline)


class ChildrenStream(Stream[list[str]]):
    """A node's children, sorted. A node that does not exist has none."""

    async def _look(self, deadline: float) -> list[str] | NothingNew:
        listing = self._session.requests.get_children(self.path, self._stale.set)
        names = sorted(await self._ask_or_await_creation(listing, deadline) or ())
        return self._if_new(tuple(names), names)


class StateStream(Stream[State]):
    """The client's states. A reader that falls far behind misses the oldest ones."""

    async def _start(self) -> None:
        self._states = deque([self._session.machine.state], _STATES_KEPT)

    def _on_state(self, state: State) -> None:
        self._states.append(state)
        self._stale.set()

    async def _look(self, deadline: float) -> State | NothingNew:
        if len(self._states) > 1:
            self._stale.set()
        return self._states.popleft() if self._states else NOTHING_NEW
