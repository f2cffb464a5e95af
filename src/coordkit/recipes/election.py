"""Leader election: a lock whose holder others can look up and follow."""

from functools import partial

from coordkit.base.paths import child_of
from coordkit.client.streams import NOTHING_NEW, NothingNew, Stream
from coordkit.errors import NoNodeError
from coordkit.recipes.lock import Lock, in_line


class Election(Lock):
    """`run(function)` calls the function while this candidate leads, and stands again after any loss."""

    async def leader(self) -> str | None:
        """The identifier of the candidate that is first in line."""
        while first := in_line(await self._names())[:1]:
            if identifiers := await self._identifiers(first):
                return identifiers[0]
        return None

    def observe(self) -> Stream[str | None]:
        """A stream of each new leader's identifier, with None while there is no candidate."""
        return LeaderStream(self._session, self.path)

    def resign(self) -> None:
        """Stop leading, as if on a loss. `run` then stands again, at the back of the line."""
        for held in list(self._holders):
            self._session.from_any_thread(partial(held._lose, "it resigned"))


class LeaderStream(Stream[str | None]):
    """The identifier of each new leader, or None while there is no candidate."""

    async def _look(self, deadline: float) -> str | NothingNew | None:
        requests, watcher = self._session.requests, self._stale.set
        try:
            line = in_line(await self._ask(requests.get_children(self.path), deadline))
        except NoNodeError:
            line = []
        if not line:  # only then does every newcomer matter
            names = await self._ask_or_await_creation(requests.get_children(self.path, watcher), deadline)
            if not (line := in_line(names or ())):
                return self._if_new(None, None)
        try:
            data, _ = await self._ask(requests.get(child_of(self.path, line[0]), watcher), deadline)
        except NoNodeError:
            self._stale.set()
            return NOTHING_NEW
        return self._if_new(line[0], data.decode(errors="replace"))
