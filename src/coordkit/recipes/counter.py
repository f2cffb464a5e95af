"""A shared integer, stored as decimal text as kazoo's is."""

from coordkit.client.operations import Operations
from coordkit.client.requests import Guard
from coordkit.client.typed import CasNode
from coordkit.errors import InvalidDataError


def _integer(value: int) -> int:
    if not isinstance(value, int):
        raise TypeError(f"a counter counts in integers, not {type(value).__name__}")
    return value


class Counter(CasNode[int]):
    def __init__(self, zk: Operations, path: str, default: int = 0) -> None:
        super().__init__(zk, path, _integer(default))

    def _encode(self, value: int) -> bytes:
        return b"%d" % value

    def _decode(self, data: bytes) -> int:
        try:
            return int(data)
        except ValueError:
            raise InvalidDataError(self.path, f"not an integer: {data[:40]!r}") from None

    async def get(self, *, linearizable: bool = False) -> int:
        return (await self._read(linearizable))[0]

    async def add(self, amount: int = 1, *, guard: Guard | None = None) -> int:
        """Add exactly once, and return the new value."""
        _integer(amount)
        # Callers of one client take turns, or all but one of them would have to try again.
        async with self._zk.session.turn(self.path):
            while True:
                current, stat = await self._read()
                if await self._replace(stat, current + amount, guard):
                    return current + amount
