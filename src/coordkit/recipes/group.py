"""Group membership with data, which is also service discovery."""

import re
import uuid
from collections.abc import Iterable
from urllib.parse import quote, unquote

from coordkit.base.paths import child_of
from coordkit.client.core.requests import normal_path
from coordkit.client.exactly_once import raise_if_in_doubt
from coordkit.client.operations import Operations
from coordkit.client.streams import NothingNew, Stream
from coordkit.client.subtree import names_below, read_children
from coordkit.client.tree_cache import CachingStream
from coordkit.errors import NoNodeError, OutcomeUnknownError, ZookeeperError
from coordkit.recipes.contender import Contender, sequence_of
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable

_MEMBER = re.compile(r"[0-9a-f]{32}__member__(.*)-[0-9]{10}")


def members_in(names: Iterable[str]) -> dict[str, str]:
    """Identifiers and their nodes' names. Of two with one identifier, such as across a restart, the newer."""
    matches = map(_MEMBER.fullmatch, sorted(names, key=sequence_of))
    return {unquote(match[1]): match[0] for match in matches if match}


class Membership(Holdable[Held]):
    """A place in a group, for as long as it is held. `run(function)` joins again after any loss."""

    _mark = "__member__"

    def __init__(
        self, zk: Operations, path: str, identifier: str, data: bytes, timeout: float | None
    ) -> None:
        super().__init__(zk, path, identifier, timeout)
        self._data = data

    def _prefix(self, unique: uuid.UUID) -> str:
        return f"{unique.hex}__member__{quote(self.identifier, safe=':@')}-"

    async def _wait_until_held(self, contender: Contender) -> Held:
        await contender.line_up(published := self._data, self._mark)
        await contender.prove()
        while published is not self._data:  # updated while it was joining
            published = self._data
            await contender.call_on_self(self._session.requests.set(contender.path, published).repeating())
        return Held(contender)

    async def update(self, data: bytes) -> None:
        """Publish new data, now and whenever it joins again."""
        writes = [self._session.requests.set(held.path, data).repeating() for held in self._holders]
        earlier, self._data = self._data, data
        try:
            await self._session.call_all(writes)
            for write in writes:
                if not isinstance(write.error, NoNodeError):  # the holder hears of that by itself
                    raise_if_in_doubt(write)
                    write.result()
        except ZookeeperError as error:
            if isinstance(error, OutcomeUnknownError):
                raise
            if any(write.done and write.error is None for write in writes):
                raise OutcomeUnknownError(self.path, "only some of its nodes were updated") from error
            if self._data is data:  # the error says that nothing was published, so it never is
                self._data = earlier
            raise


class Group:
    """The living members under a path. Get one from `Client.group`."""

    def __init__(self, zk: Operations, path: str) -> None:
        self.path = normal_path(path)
        """The node that it works on."""
        self._zk = zk

    def join(self, identifier: str, data: bytes = b"", *, timeout: float | None = None) -> Membership:
        """A membership, which lists `identifier` with `data` for as long as it is held."""
        return Membership(self._zk, self.path, identifier, data, timeout)

    async def members(self) -> dict[str, bytes]:
        """Each member's identifier and data."""
        names = members_in(await names_below(self._zk._session, self.path))
        nodes = await read_children(self._zk._session, self.path, list(names.values()))
        return {member: nodes[name][0] for member, name in names.items() if name in nodes}

    def watch(self) -> Stream[dict[str, bytes]]:
        """A stream of what `members` returns."""
        return MembersStream(self._zk._session, self.path)


class MembersStream(CachingStream[dict[str, bytes]]):
    """The members and their data, after every join, departure and update."""

    async def _look(self, deadline: float) -> dict[str, bytes] | NothingNew:
        self._take_changes()
        names = members_in(self._children.get(self.path, ()))
        members = {member: self._nodes[child_of(self.path, name)].data for member, name in names.items()}
        return self._if_new(members, dict(members))
