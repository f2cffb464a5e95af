"""Locks. Contenders line up by sequence number, and each watches only the one before it.

When that one goes, a waiter cannot tell whether it held the lock or gave up, so it looks at the line again.

A contender is named so that kazoo and Curator both wait for it. kazoo goes by the end of the name. Curator
sorts by what follows its own mark, or else by the whole name, so there we put a claim: the number of the
contender to be sorted after. It starts out empty, which sorts first. A contender of Curator's that came
earlier would then wait for ours while ours waits for it, so ours lines up again, with a claim behind it.
"""

import re
import uuid
from collections.abc import Iterable
from typing import Literal, TypeVar

from coordkit.client.operations import Operations
from coordkit.errors import ConfigurationError
from coordkit.recipes.command import Argv, check_command, run_command
from coordkit.recipes.contender import Contender, ParentKind, sequence_of
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.keys import keyed_path
from coordkit.wire.line import Line

H = TypeVar("H", bound=Held)
Compat = Literal["kazoo", "curator"] | None

# The names that kazoo, Curator and aiozk give to contenders.
_WRITERS = r"__lock__|-lock-|-latch-|__WRIT__|^lock-[0-9a-f]{32}-"
_WRITER = re.compile(rf"(?:{_WRITERS})[0-9]{{10}}\Z")
_CONTENDER = re.compile(rf"(?:{_WRITERS}|__rlock__|__READ__)[0-9]{{10}}\Z")
_OURS = re.compile(r"([0-9]{10})?-[0-9a-f]{32}(?:__WRIT__[0-9]*-)?__r?lock__[0-9]{10}")
_CURATORS = re.compile(r"(?:-lock-|-latch-|__WRIT__|__READ__)[0-9]{10}\Z")


def in_line(names: Iterable[str]) -> list[str]:
    """The contenders among a node's children, first to last."""
    return sorted(filter(_CONTENDER.search, names), key=sequence_of)


class BaseLock(Holdable[H]):
    _excludes_itself = True
    _container = False  # whether no user's node can have its path
    _name = "{claim}-{unique}__WRIT__{claim}-__lock__"
    _mark = "__WRIT__-__lock__"  # those that have it are alike, so that only the nearest matters

    def __init__(
        self,
        zk: Operations,
        path: str,
        identifier: str | None = None,
        timeout: float | None = None,
        compat: Compat = None,
        key: str | None = None,
    ) -> None:
        super().__init__(zk, keyed_path(path, key), identifier, timeout)
        if compat not in (None, "kazoo", "curator"):
            raise ConfigurationError(f"compat must be 'kazoo', 'curator' or None, not {compat!r}")
        if key is not None and compat is not None:
            raise ConfigurationError(f"{compat} has no keys, so a lock cannot have both key and compat")
        self._compat = compat
        self._container |= key is not None

    def _prefix(self, unique: uuid.UUID, claim: str = "") -> str:
        return self._name.format(claim=claim, unique=unique.hex)

    def _place_for_curator(self, name: str) -> str:
        """Where Curator sorts a contender, if that matters. Only `getLeader` cares about our own order."""
        if name[0] != "-" and _CURATORS.search(name):
            return sequence_of(name)
        ours = self._compat == "curator" and _OURS.fullmatch(name)
        return f"{ours[1] or ''}-" if ours else ""

    async def _line_up(self, contender: Contender) -> Line[str]:
        parent: ParentKind = "kept" if self._compat == "kazoo" else "own" if self._container else "shared"
        return await contender.line_up(
            self.identifier.encode(), "" if self._compat == "curator" else self._mark, parent
        )

    def _blocked_by(self, name: str) -> bool:
        return _CONTENDER.search(name) is not None

    async def _await_turn(self, contender: Contender) -> None:
        line, claim = await self._line_up(contender), ""
        while claim or line.ahead or line.others:
            mine = sequence_of(contender.name)
            ahead = [name for name in line.others if sequence_of(name) < mine]
            # A claim that is not ahead comes from an earlier parent, whose numbers have started again.
            if claim >= mine or any(self._place_for_curator(name) >= f"{claim}-" for name in ahead):
                claim = "" if claim >= mine else mine
                await contender.leave_line(self._prefix(uuid.uuid4(), claim))
                line = await self._line_up(contender)
                continue
            alike = line.ahead if self._blocked_by(contender.name) else 0
            ahead = [*filter(self._blocked_by, ahead)]
            if not (blockers := alike + len(ahead)):
                return
            nearest = max([*ahead, line.nearest] if alike else ahead, key=sequence_of)
            del line, ahead  # or many waiters would each keep the names of many
            await contender.outlive(nearest)
            if blockers == 1:
                return
            line = await contender.look()

    async def contenders(self) -> list[str]:
        """The identifiers of the holder and the waiters, in order."""
        return await self._identifiers(in_line(await self._names()))


class Lock(BaseLock[Held]):
    """One holder at a time, in order of arrival."""

    async def _wait_until_held(self, contender: Contender) -> Held:
        await self._await_turn(contender)
        return Held(contender)

    async def run_process(self, argv: Argv, *, kill_after: float | None = None) -> int | None:
        """Run a command while holding this, and return its `returncode`, or None after `cancel()`.

        On loss, the command and its descendants get SIGTERM, and SIGKILL after `kill_after` seconds. The
        default, a fortieth of the session timeout, ends them before a successor can start. Then this stands
        again, as `run` does. The command finds the fencing token in COORDKIT_LOCK_TOKEN.
        """
        check_command(argv, kill_after)
        return await self.run(run_command, argv, kill_after)


class WriteLock(Lock):
    """Excludes readers and other writers."""


class ReadLock(Lock):
    """Shared with other readers. It waits for the writers that came earlier, so neither side starves."""

    _name = "{claim}-{unique}__rlock__"
    _mark = "__rlock__"

    def _blocked_by(self, name: str) -> bool:
        return _WRITER.search(name) is not None
