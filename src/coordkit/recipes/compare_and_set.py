"""Replaces a node's data exactly once, and only if it is still the node and the data that were read.

A version alone cannot say so, because a node that is deleted and created again counts from 0 again. coordkit
compares the mzxid. On ZooKeeper a receipt below the node keeps it from going while the client compares that,
and the write deletes the receipt, so that a repeat finds none.
"""

import contextlib
import uuid

from coordkit.base.model import Stat
from coordkit.base.paths import parent_of
from coordkit.client.core.requests import Guard
from coordkit.client.exactly_once import NO_ROOM_FOR_RECEIPT, Receipt, commit, commit_once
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
    ZookeeperError,
    error_for,
)

_LONGEST_BACKOFF = 1024  # times as long as the attempt took


class CompareAndSet(contextlib.ExitStack):
    """`read`, then `replace`, until that succeeds. The end of its block removes any receipt that is left."""

    def __init__(self, zk: Operations, path: str, guard: Guard | None) -> None:
        super().__init__()
        self._zk = zk
        self._session = zk._session
        self._path = path
        self._guard = guard
        self._losses = 0
        self._receipts: dict[int, Receipt] = {}  # by the czxid of the node that they keep from going

    async def read(self) -> tuple[bytes, Stat | None]:
        """The Stat is None if the node is missing."""
        try:
            return await self._zk.get(self._path)
        except NoNodeError:
            return b"", None

    async def replace(self, stat: Stat | None, data: bytes) -> bool:
        """Write over what was read with `stat`. False, after a random pause, if somebody else was quicker."""
        session, started = self._session, self._session.now()
        if await (self._create(data) if stat is None else self._write(stat, data)):
            return True
        self._losses += 1
        longest = min(4**self._losses, _LONGEST_BACKOFF) * (session.now() - started)
        chance = uuid.uuid4().time_low / 2**32
        await session.wait(Flag(), session.now() + chance * min(longest, session.machine.timeout))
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
            return await self._write_with_receipt(stat, data, path)
        return True

    async def _write_with_receipt(self, stat: Stat, data: bytes, receipt_parent: str) -> bool:
        session, requests, path = self._session, self._session.requests, self._path
        if (receipt := self._receipts.get(stat.czxid)) and receipt.owner == session.machine.session_id:
            return await self._spend(receipt, stat, data)
        receipt = self.enter_context(Receipt(session, receipt_parent, [], self._guard))
        await session.call_all([receipt.creation, look := requests.exists(path)])
        error = receipt.creation.error
        if isinstance(error, NoAuthError | NoChildrenForEphemeralsError) and error.operation is not None:
            if receipt_parent != path or path == "/":
                raise NoAuthError(path, NO_ROOM_FOR_RECEIPT)
            return await self._write_with_receipt(stat, data, parent_of(path))
        if isinstance(error, OutcomeUnknownError):  # only the receipt is in doubt
            raise (ConnectionLoss if session.machine.session_id else SessionExpiredError)(path)
        if error and not isinstance(error, NodeExistsError | NoNodeError):
            raise error_for(error.code, path) if error.code and error.path == receipt.path else error
        if isinstance(error, NoNodeError) or not (now := look.result()):
            return False
        if receipt_parent == path:
            self._receipts[now.czxid] = receipt
        return now.mzxid == stat.mzxid and await self._spend(receipt, stat, data)

    async def _spend(self, receipt: Receipt, stat: Stat, data: bytes) -> bool:
        requests, path = self._session.requests, self._path
        parts = (requests.delete(receipt.path), requests.set(path, data, stat.version))
        write = requests.multi(parts, self._guard).repeating()
        try:
            await self._session.call(write)
        except ZookeeperError as error:
            if error.operation == 1:  # the receipt was still there, so no earlier attempt took effect
                if isinstance(error, BadVersionError | NoNodeError):
                    return False
                raise error_for(error.code or 0, path) from None
            if not (write.in_doubt and await self._took_effect(receipt, stat, error)):
                if not isinstance(error, NoNodeError):
                    raise
                self._receipts.clear()
                return False
        receipt.is_spent = True
        return True

    async def _took_effect(self, receipt: Receipt, before: Stat, error: ZookeeperError) -> bool:
        """After a lost reply. Raises OutcomeUnknownError if nobody can tell."""
        if isinstance(error, OutcomeUnknownError):
            raise error
        try:
            if await receipt.exists():
                return False
            now = await self._zk.exists(self._path)
        except ZookeeperError:
            raise OutcomeUnknownError(self._path) from error
        if now is not None and now.mzxid == before.mzxid:
            return False
        if now is None or now.czxid != before.czxid or self._session.machine.session_id != receipt.owner:
            raise OutcomeUnknownError(self._path) from error  # it may have gone with its node or its session
        return True
