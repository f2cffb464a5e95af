"""Barriers: a gate that one party opens, and a meeting point for a set number of parties."""

import contextlib
import re

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client.core.calls import State
from coordkit.client.core.requests import normal_path
from coordkit.client.exactly_once import commit_once, read_current
from coordkit.client.operations import Operations
from coordkit.client.streams import DataStream
from coordkit.errors import (
    BadVersionError,
    ConfigurationError,
    ConnectionClosedError,
    ConnectionLoss,
    LockLostError,
    LockTimeout,
    NodeExistsError,
    NoNodeError,
    NotReadOnlyCallError,
    OperationTimeoutError,
    OutcomeUnknownError,
    ZookeeperError,
)
from coordkit.recipes.contender import Contender, sequence_of
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable

_PARTY = "__party_of__"
_FEW_PARTIES = 32  # more are only counted as they come, and listed once there are enough
_SIZE = re.compile(r"__among_([0-9]+)__")
_FOREIGN = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # kazoo's, Curator's


class Barrier:
    """Closed while its node exists, as kazoo's is."""

    def __init__(self, zk: Operations, path: str) -> None:
        self.path = normal_path(path)
        """The node that it works on."""
        self._zk = zk
        self._session = zk._session

    async def create(self) -> None:
        """Close it, unless it is closed already."""
        with contextlib.suppress(NodeExistsError):
            await self._zk.create(self.path, makepath=True, protected=True)

    async def remove(self) -> bool:
        """Open it. False if it was open already."""
        try:
            await commit_once(self._session, [self._session.requests.delete(self.path)], parent_of(self.path))
        except NoNodeError:
            return False
        return True

    async def wait(self, timeout: float | None = None) -> bool:
        """Whether it opened in time. An opening counts even if it has been closed again since."""
        session = self._session
        if timeout == 0:
            return await read_current(session, session.requests.exists(self.path)) is None
        deadline = session.deadline(timeout)
        try:
            while (closed := await self._current(deadline)) is not None:
                async with DataStream(session, self.path) as stream:
                    while True:
                        await stream.next(None if timeout is None else max(0.0, deadline - session.now()))
                        if stream.stat is None or stream.stat.czxid != closed.czxid:
                            break
                if session.machine.state is State.CONNECTED:  # a read-only member may be anywhere in the past
                    break
        except OperationTimeoutError:
            return False
        return True

    async def _current(self, deadline: float) -> Stat | None:
        """A member that is cut off may not have heard that it was closed, so this waits for a quorum."""
        session = self._session
        while True:
            try:
                return await read_current(session, session.requests.exists(self.path), deadline)
            except (ConnectionLoss, NotReadOnlyCallError):
                await session.sleep(session.machine.timeout / 10, deadline)
                if session.now() >= deadline:
                    raise OperationTimeoutError(self.path) from None


class Round(Held):
    """A place in one round of a double barrier."""

    def __init__(self, contender: Contender, bounds: bytes) -> None:
        super().__init__(contender)
        self._first, _, self._last = bounds.decode(errors="replace").partition("-")


class DoubleBarrier(Holdable[Round]):
    """Parties enter once `num_clients` have come, and leave once all of those have finished or died.

    Whoever completes a round writes the round's bounds into its parties' nodes, in one transaction.
    So each party watches only its own node, rounds cannot mix, and no marker is left behind.
    """

    def __init__(
        self, zk: Operations, path: str, num_clients: int, identifier: str | None, timeout: float | None
    ) -> None:
        super().__init__(zk, path, identifier, timeout)
        if not isinstance(num_clients, int) or num_clients < 1:
            raise ConfigurationError(f"num_clients must be a positive integer, not {num_clients!r}")
        self.num_clients = num_clients
        """How many parties make a round."""
        self._mark = f"__among_{num_clients:d}{_PARTY}"
        self._ahead: dict[Contender, int] = {}

    async def _attempt(self, contender: Contender) -> Round | None:
        """A party that lost its place lines up again only if it cannot have been counted in a round."""
        contender.outlasts_expiry = False
        try:
            if (held := await super()._attempt(contender)) is None and await self._may_have_missed(contender):
                raise LockLostError(
                    self.path, "this party lost its place while it waited, and its round may have begun"
                )
            return held
        finally:
            self._ahead.pop(contender, None)

    async def _may_have_missed(self, lost: Contender) -> bool:
        if not lost.path:
            return lost.creation is not None and isinstance(lost.creation.error, OutcomeUnknownError)
        session, place = self._session, sequence_of(lost.name)
        try:
            listing = session.requests.get_children_and_stat(self.path)
            names, parent = await read_current(session, listing, lost.deadline)
            waiting = await self._still_waiting(self._in_line(names), lost.deadline)
        except ConnectionClosedError:
            raise
        except ZookeeperError:  # nobody can tell
            return True
        if parent.czxid > lost.token or lost.name in names:
            return True
        if waiting and sequence_of(waiting[0]) < place:  # rounds are filled in order
            return False
        created = (parent.cversion + parent.numChildren) // 2  # cversion counts deletions too
        ever_beside_it = self._ahead.get(lost, int(place)) + created - int(place) - 1
        return 1 + ever_beside_it - len(waiting) >= self.num_clients

    def _in_line(self, names: list[str]) -> list[str]:
        alike = (name for name in names if _PARTY in name and not self._other_size(name))
        return [child_of(self.path, name) for name in sorted(alike, key=sequence_of)]

    async def _still_waiting(self, paths: list[str], deadline: float) -> list[str]:
        await self._session.call_all(reads := [*map(self._session.requests.exists, paths)], deadline)
        return [str(read.path) for read in reads if (stat := read.result()) and not stat.version]

    async def _wait_until_held(self, contender: Contender) -> Round:
        mark = self._mark if self.num_clients > _FEW_PARTIES else ""
        line = await contender.line_up(self.identifier.encode(), mark)
        names, place = [*line.others, contender.name], sequence_of(contender.name)
        self._ahead[contender] = line.ahead + sum(sequence_of(name) < place for name in names)
        await self._refuse_strangers(contender, names)
        if line.ahead + line.behind + len(names) >= self.num_clients > _FEW_PARTIES:
            names = await contender.siblings()
        looks = len(names) > self.num_clients  # otherwise all of them wait, most likely
        while len(names) >= self.num_clients and (outcome := await self._admit(contender, names, looks)):
            if isinstance(outcome, Round):
                return outcome
            names, looks = await contender.siblings(), True
        del names  # or many parties would each keep the names of many
        contender.watch_self()
        while True:
            data, stat = await contender.call_on_self(self._session.requests.get(contender.path))
            if stat.version:
                return Round(contender, data)
            contender.expect_to_wait()
            await contender.pause()

    def _other_size(self, name: str) -> str | None:
        match = _SIZE.search(name)
        return match[1] if match and int(match[1]) != self.num_clients else None

    async def _refuse_strangers(self, contender: Contender, names: list[str]) -> None:
        """A round that has started may be of any size. Parties that still wait must agree."""
        if any(map(_FOREIGN.fullmatch, names)):
            raise ConfigurationError(
                f"{self.path!r} is in use by a double barrier of kazoo or Curator, which cannot meet ours"
            )
        for name in names:
            if (size := self._other_size(name)) and sequence_of(name) < sequence_of(contender.name):
                stat = await contender.call(self._session.requests.exists(child_of(self.path, name)))
                if stat and not stat.version:
                    raise ConfigurationError(
                        f"{self.path!r} is in use with num_clients={size}, not {self.num_clients}"
                    )

    async def _admit(self, contender: Contender, names: list[str], looks: bool) -> Round | bool:
        """Start a round if enough parties wait. Gives the contender's own, or whether to try again."""
        requests, waiting = self._session.requests, self._in_line(names)
        if looks:
            waiting = await self._still_waiting(waiting, contender.deadline)
        if len(waiting) < self.num_clients or contender.path not in waiting:
            return False
        parties = waiting[: self.num_clients]
        bounds = f"{sequence_of(parties[0])}-{sequence_of(parties[-1])}".encode()
        try:
            await contender.call(
                requests.multi([requests.set(path, bounds, 0) for path in parties]).repeating()
            )
        except (BadVersionError, NoNodeError):
            return True
        return Round(contender, bounds) if contender.path in parties else True

    async def _finish(self, held: Round) -> None:
        await held._release()
        if held.lost:
            return
        lookout = Contender(self._session, self.path, "", self._session.deadline(self._timeout), True)
        try:
            with self._waiting_as(lookout):
                while busy := await self._still_inside(lookout, held):
                    await lookout.outlive(busy)
        except OperationTimeoutError:
            raise LockTimeout(self.path, "the other parties did not finish before the timeout") from None

    async def _still_inside(self, lookout: Contender, held: Round) -> str | None:
        try:
            names, stat = await lookout.call(self._session.requests.get_children_and_stat(self.path))
        except NoNodeError:
            return None
        if stat.czxid > held.token:  # the parent is a new one, whose numbers start again
            return None
        peers = [path for path in self._in_line(names) if held._first <= sequence_of(path) <= held._last]
        return peers[-1].rpartition("/")[2] if peers else None

    async def enter(self) -> Round:
        """Wait until all the parties of a round have come. LockLostError if it may have begun without us."""
        return await self._acquire(self._timeout)

    async def leave(self) -> None:
        """Wait for the round's other parties. Raises LockLostError if they may have gone on without us."""
        if (held := self._releasable()) is not None:
            await self._finish(held)
            if held.lost:
                held.check()
