"""A semaphore: the first `max_leases` contenders in line hold it.

Only the first waiter watches the holders. Every other waiter watches the one before it, which
touches its own node on getting in, to say that the first place is free.
"""

import re

from coordkit.base.model import Stat
from coordkit.client.core.calls import Call
from coordkit.client.operations import Operations
from coordkit.errors import ConfigurationError
from coordkit.recipes.contender import Contender, ParentKind, sequence_of
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.keys import keyed_path
from coordkit.wire.line import Line

# kazoo's leases, and the two nodes of Curator's InterProcessSemaphoreV2.
_FOREIGN = re.compile(r"[0-9a-f]{32}|leases|locks")
_OURS = re.compile(r"__of_([0-9]+)__[0-9]{10}\Z")


def _in_line(names: list[str]) -> list[str]:
    return sorted([name for name in names if _OURS.search(name)], key=sequence_of)


class Semaphore(Holdable[Held]):
    """A lock with several holders at a time. Get one from `Client.semaphore`."""

    def __init__(
        self,
        zk: Operations,
        path: str,
        identifier: str | None,
        max_leases: int,
        timeout: float | None,
        key: str | None = None,
    ) -> None:
        super().__init__(zk, keyed_path(path, key), identifier, timeout)
        if not isinstance(max_leases, int) or max_leases < 1:
            raise ConfigurationError(f"max_leases must be a positive integer, not {max_leases!r}")
        self.max_leases = max_leases
        """How many may hold it at once."""
        self._mark = f"__of_{max_leases:d}__"
        self._parent: ParentKind = "shared" if key is None else "own"

    async def _line_up(self, contender: Contender) -> Line[str]:
        """kazoo counts our nodes as leases, so only one of its contenders that came earlier can miss us.

        That one has a lease by now, or still holds the lock beside the semaphore under which kazoo counts.
        """
        looks: list[Call[Stat | None]] = []

        def look_at_kazoos_lock() -> list[Call[Stat | None]]:
            looks[:] = [self._session.requests.exists(self.path + "-__lock__")]
            return looks

        line = await contender.line_up(
            self.identifier.encode(), self._mark, self._parent, look_at_kazoos_lock
        )
        lock = looks[0].result()
        if any(map(_FOREIGN.fullmatch, line.others)) or (lock and lock.numChildren):
            raise ConfigurationError(
                f"{self.path!r} is in use by a semaphore of kazoo or Curator, whose leases ours cannot share"
            )
        for other in filter(None, map(_OURS.search, line.others)):
            if sequence_of(other[0]) < sequence_of(contender.name):
                raise ConfigurationError(
                    f"{self.path!r} is in use with max_leases={other[1]}, not {self.max_leases}"
                )
        return line

    async def _wait_until_held(self, contender: Contender) -> Held:
        line = await self._line_up(contender)
        while (place := line.ahead) >= self.max_leases:
            contender.expect_to_wait()
            is_next = place == self.max_leases
            before = None if is_next else await contender.watch_sibling(line.nearest)
            if before is None or before.version:  # the change may have come before the watch
                line = await contender.look(watch=is_next)
            if line.ahead == place:
                await contender.pause()
                line = await contender.look()
        if line.behind and self.max_leases > 1:  # or else the next one has nothing to learn before this goes
            touch = self._session.requests.set(contender.path, self.identifier.encode())
            await contender.call_on_self(touch.repeating())
        return Held(contender)

    async def lease_holders(self) -> list[str]:
        """The identifiers of the holders."""
        return await self._identifiers(_in_line(await self._names())[: self.max_leases])
