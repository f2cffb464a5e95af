"""Replaces a node's data exactly once, and only if it is still the node and the data that were read.

A version alone cannot say so, because a node that is deleted and created again counts from 0 again. coordkit
compares the mzxid. On ZooKeeper a pin below the node keeps it from going while the client compares that.
"""

import contextlib
import uuid
from typing import Any

from coordkit.base.model import Stat
from coordkit.base.paths import parent_of
from coordkit.client.core.calls import Call
from coordkit.client.core.requests import Guard
from coordkit.client.exactly_once import Receipt, commit, commit_once
from coordkit.client.operations import Operations
from coordkit.client.session import Flag
from coordkit.errors import (
    BadVersionError,
    ConnectionLoss,
    NoAuthError,
    NoChildrenForEphemeralsError,
    NodeExistsError,
    NoNodeError,
    OutcomeUnknownError,
    SessionExpiredError,
    UnimplementedError,
)

_LONGEST_BACKOFF = 1024  # times as long as the attempt took


async def read_node(zk: Operations, path: str, linearizable: bool = False) -> tuple[bytes, Stat | None]:
    """The Stat is None if the node is missing."""
    try:
        return await zk.get(path, linearizable=linearizable)
    except NoNodeError:
        return b"", None


class CompareAndSet(contextlib.ExitStack):
    """`read`, then `replace`, until that succeeds. The end of its block removes any pin that is left."""

    def __init__(self, zk: Operations, path: str, guard: Guard | None) -> None:
        super().__init__()
        self._zk = zk
        self._session = zk._session
        self._path = path
        self._guard = guard
        self._losses = 0
        self._turn: Flag | None = None
        self._pin: Receipt | None = None

    async def read(self) -> tuple[bytes, Stat | None]:
        await self.await_turn()
        return await read_node(self._zk, self._path)

    async def await_turn(self) -> None:
        """Once one of a client's writers has lost, they go one at a time. That only saves requests."""
        session, lines = self._session, self._zk._writers
        if self._turn is None and (self._losses or self._path in lines):
            line = lines.setdefault(self._path, {})
            self._turn, first = Flag(not line), None
            self.callback(self._pass_turn, line)
            line[self._turn] = None
            # Nobody goes on waiting for one that is stuck.
            while not self._turn.is_set and first is not next(iter(line)):
                first = next(iter(line))
                await session.wait(self._turn, session.now() + session.machine.timeout)

    def _pass_turn(self, line: dict[Any, None]) -> None:
        line.pop(self._turn, None)
        if line:
            next(iter(line)).set()
        else:
            del self._zk._writers[self._path]

    async def replace(self, stat: Stat | None, data: bytes) -> bool:
        """Write over what was read with `stat`. False, after a random pause, if somebody else was quicker."""
        session, started = self._session, self._session.now()
        if await (self._create(data) if stat is None else self._write(stat, data)):
            return True
        self._losses += 1
        longest = min(4**self._losses, _LONGEST_BACKOFF) * (session.now() - started)
        chance = uuid.uuid4().time_low / 2**32
        await session.sleep(chance * min(longest, session.machine.timeout))
        return False

    async def _create(self, data: bytes) -> bool:
        session, parent = self._session, parent_of(self._path)
        while True:
            try:
                await commit_once(session, [session.requests.create(self._path, data)], parent, self._guard)
            except NodeExistsError:
                return False
            except NoNodeError:
                await self._zk.ensure_path(parent)  # only now, when the server has accepted the guard
            else:
                return True

    async def _write(self, stat: Stat, data: bytes) -> bool:
        requests, path = self._session.requests, self._path
        try:
            await commit(
                self._session, [requests.check_unchanged(path, stat), requests.set(path, data)], self._guard
            )
        except (BadVersionError, NoNodeError):
            return False
        except UnimplementedError:
            return await self._write_pinned(stat, data)
        return True

    async def _write_pinned(self, stat: Stat, data: bytes) -> bool:
        session, requests, path = self._session, self._session.requests, self._path
        try:
            if not (pin := self._pin) or pin.parent != path:
                pin = self._pin = await self._new_pin(path)
                if not (now := await self._zk.exists(path)) or now.mzxid != stat.mzxid:
                    return False
        except NoNodeError:
            return False
        parts: list[Call[Any]] = [requests.delete(pin.path), requests.set(path, data, stat.version)]
        with Receipt(session, pin.parent, parts, self._guard) as write:
            try:
                await write.commit()
            except BadVersionError:
                return False
            except NoNodeError as error:
                if write.creation.in_doubt:  # whoever deleted the pin may have deleted the receipt too
                    raise OutcomeUnknownError(path) from error
                self._pin = None
                return False
            pin.is_spent = True
            await write.remove()
        return True

    async def _new_pin(self, parent: str) -> Receipt:
        """Beside the node, if it can have none below it."""
        try:
            await (pin := self.enter_context(Receipt(self._session, parent, [], self._guard))).commit()
        except OutcomeUnknownError:  # only the pin is in doubt
            error = ConnectionLoss if self._session.machine.session_id else SessionExpiredError
            raise error(self._path) from None
        except (NoAuthError, NoChildrenForEphemeralsError):
            if parent != self._path or parent == "/":
                raise
            return await self._new_pin(parent_of(parent))
        return pin
