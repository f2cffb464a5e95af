"""A shared integer, stored as decimal text as kazoo's is."""

import contextlib
import copy

from coordkit.client.core.calls import Signal
from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.exactly_once import commit, committing
from coordkit.client.fence import fences
from coordkit.client.operations import Operations
from coordkit.client.session import Job
from coordkit.errors import (
    BadArgumentsError,
    InvalidDataError,
    NoNodeError,
    UnimplementedError,
    ZookeeperError,
)
from coordkit.recipes.compare_and_set import CompareAndSet, read_node


def _integer(value: int) -> int:
    if not isinstance(value, int):
        raise TypeError(f"a counter counts in integers, not {type(value).__name__}")
    return value


class _Sum:
    """The adds that tasks make in one turn of their loop. One write serves them, and no task owns it."""

    def __init__(self, zk: Operations, key: tuple[str, int]) -> None:
        self._zk, self._key = zk, key
        self._amounts: dict[Signal, int] = {}
        self._outcomes: dict[Signal, int | ZookeeperError] = {}
        zk._session.loop.soon(lambda: zk._session.start(self._write()))

    async def add(self, amount: int) -> int:
        self._amounts[turn := Signal()] = amount
        try:
            await self._zk._session.callers.wait(turn)
        finally:
            del self._amounts[turn]
        if isinstance(outcome := self._outcomes[turn], ZookeeperError):
            raise copy.copy(outcome)
        return outcome

    def _write(self) -> Job:
        session, amounts = self._zk._session, dict(self._amounts)
        del self._zk._sums[self._key]
        if not amounts:
            return
        (path, default), total = self._key, sum(amounts.values())
        try:
            with committing(session, [session.requests.add(path, total, default)], None) as call:
                session.send(call).patient = False
                yield call
                value = int(call.result()[4:]) - total
            for turn, amount in amounts.items():
                self._outcomes[turn] = value = value + amount
        except ZookeeperError as error:
            self._outcomes = dict.fromkeys(amounts, error)
        for turn in amounts:
            turn.fire()


class Counter:
    """A missing or empty node counts as `default`."""

    def __init__(self, zk: Operations, path: str, default: int = 0) -> None:
        self.path = normal_path(path)
        """The node that it works on."""
        self._zk = zk
        self._default = _integer(default)

    def _decode(self, data: bytes) -> int:
        try:
            return int(data) if data else self._default
        except ValueError:
            raise InvalidDataError(self.path, f"not an integer: {data[:40]!r}") from None

    async def get(self, *, linearizable: bool = False) -> int:
        """The value. With `linearizable`, it includes every `add` that had finished before the call."""
        return self._decode((await read_node(self._zk, self.path, linearizable))[0])

    async def add(self, amount: int = 1, *, guard: Guard | None = None) -> int:
        """Add exactly once, and return the new value."""
        _integer(amount)
        # The server adds, unless it is ZooKeeper, or the node is missing or has other data.
        with contextlib.suppress(UnimplementedError, NoNodeError, BadArgumentsError):
            return await self._add_on_server(amount, guard)
        with CompareAndSet(self._zk, self.path, guard) as node:
            while True:
                data, stat = await node.read()
                total = self._decode(data) + amount
                if await node.replace(stat, b"%d" % total):
                    return total
                with contextlib.suppress(UnimplementedError, NoNodeError, BadArgumentsError):
                    return await self._add_on_server(amount, guard)

    async def _add_on_server(self, amount: int, guard: Guard | None) -> int:
        zk, session, key = self._zk, self._zk._session, (self.path, self._default)
        if max(abs(amount), abs(self._default)) >= 2**63:
            raise UnimplementedError
        may_share = (
            guard is None and not fences.get() and abs(amount) < 2**31 and not session.callers.blocking
        )
        if not (may_share and session.machine.pipeline.sent and session.requests.extended):
            return int((await commit(session, [session.requests.add(self.path, amount, key[1])], guard))[4:])
        session.refuse_if_forked()
        await session.callers.stop_if_cancelled()
        if key not in zk._sums:
            zk._sums[key] = _Sum(zk, key)
        total: int = await zk._sums[key].add(amount)
        return total
