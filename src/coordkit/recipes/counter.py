"""A shared integer, stored as decimal text as kazoo's is."""

import contextlib

from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.exactly_once import commit
from coordkit.client.operations import Operations
from coordkit.errors import BadArgumentsError, InvalidDataError, NoNodeError, UnimplementedError
from coordkit.recipes.compare_and_set import CompareAndSet, read_node


def _integer(value: int) -> int:
    if not isinstance(value, int):
        raise TypeError(f"a counter counts in integers, not {type(value).__name__}")
    return value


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
        session = self._zk._session
        fits = max(abs(_integer(amount)), abs(self._default)) < 2**63
        with CompareAndSet(self._zk, self.path, guard) as node:
            while True:
                # The server adds, unless it is ZooKeeper, or the node is missing or has other data.
                with contextlib.suppress(UnimplementedError, NoNodeError, BadArgumentsError):
                    if fits:
                        addition = session.requests.add(self.path, amount, self._default)
                        return int((await commit(session, [addition], guard))[4:])
                data, stat = await node.read()
                total = self._decode(data) + amount
                if await node.replace(stat, b"%d" % total):
                    return total
