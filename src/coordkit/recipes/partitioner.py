"""Shares a set of work among the members that are alive.

Every member derives the same plan from the list of members. To work on its share it adds a contender
named after that plan, and waits for all earlier contenders of any other plan. Shares of one plan are
disjoint, and two plans are never in force together, so no item ever has two owners.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from coordkit.base.paths import child_of
from coordkit.client.core.requests import normal_path
from coordkit.client.operations import Operations
from coordkit.errors import CancelledError, ConfigurationError, NoNodeError
from coordkit.recipes.contender import NODE_DELETED, Contender, sequence_of
from coordkit.recipes.group import Membership
from coordkit.recipes.held import Held
from coordkit.recipes.lock import BaseLock
from coordkit.recipes.runner import Runner

_ITEMS = re.compile(r"__items_([0-9a-f]{16})__")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class _Member(Membership):
    """Its name tells which items it has in mind."""

    digest = ""
    _runs_users_code = False

    def _prefix(self, unique: uuid.UUID) -> str:
        return f"{unique.hex}__items_{self.digest}__"

    def agrees_with(self, name: str) -> bool:
        match = _ITEMS.search(name)
        return match is None or match[1] == self.digest


class Share(Held):
    """The items that one member owns, until the members change."""

    def __init__(self, contender: Contender, items: list[str]) -> None:
        super().__init__(contender)
        self.items = items
        """This member's items."""


class _Turn(BaseLock[Share]):
    plan = ""
    items: list[str]

    def _prefix(self, unique: uuid.UUID, claim: str = "") -> str:
        return f"{self.plan}-{unique.hex}__lock__"

    def _blocked_by(self, name: str) -> bool:
        return super()._blocked_by(name) and not name.startswith(self.plan)

    async def _wait_until_held(self, contender: Contender) -> Share:
        await self._await_turn(contender)
        return Share(contender, list(self.items))

    def call_off(self, _: object = None) -> None:
        self.cancel()


class Partitioner:
    """Shares items out among the living members. Get one from `Client.partitioner`."""

    def __init__(self, zk: Operations, path: str, items: Iterable[str], identifier: str | None) -> None:
        if isinstance(items, str | bytes):
            raise TypeError("items must be a collection of strings, not one string")
        self.path = normal_path(path)
        """The node that it works on."""
        self.items = sorted(set(items))
        """All that is shared out, sorted."""
        self._zk, self._identifier = zk, identifier
        self._membership = _Member(zk, child_of(self.path, "members"), identifier or "", b"", None)
        self._membership.digest = _digest(self.items)[:16]

    async def run(self, work: Callable[[Share], Any]) -> Any:
        """Call `work(share)`, and again with a new share whenever the members change.

        Async work is cancelled first. A plain function runs in a thread, and must watch `share.lost` and
        return. It ends with the result of a `work` that returns while its share is held, or with None after
        `cancel()`.
        """
        return await self._membership.run(self._share_out, work)

    def start(self, work: Callable[[Share], Any]) -> Runner:
        """`run` in the background, for as long as the client is open, or until `cancel()`.

        When `work` ends by itself, it joins again after a pause. A failure is logged, and the pause grows.
        """
        runner = self._membership.start(self._share_out, work)
        runner.path = self.path
        return runner

    def cancel(self) -> None:
        """Give up the share, and make `run` return None."""
        self._membership.cancel()

    def _agreeing(self, members: list[str], own: str) -> list[str]:
        """The oldest member's items stand. Those with other items are on their way out."""
        if not self._membership.agrees_with(next(filter(_ITEMS.search, members), own)):
            raise ConfigurationError(
                f"{self.path!r} is in use with other items; every member must pass the same ones"
            )
        return list(filter(self._membership.agrees_with, members))

    async def _share_out(self, place: Held, work: Callable[[Share], Any]) -> Any:
        session = self._zk._session
        while True:
            place.check()
            turn = _Turn(self._zk, child_of(self.path, "shares"), self._identifier)
            place._reactions.append(turn.call_off)
            try:
                listing = session.requests.get_children(self._membership.path, turn.call_off)
                kazoos = session.requests.exists(child_of(self.path, "party"))
                listing.patient = kazoos.patient = True
                await session.call_all([listing, kazoos])
                if (party := kazoos.result()) and party.numChildren:
                    raise ConfigurationError(
                        f"{self.path!r} is in use by kazoo's partitioner, which cannot see ours"
                    )
                if isinstance(listing.error, NoNodeError) or place._contender.name not in listing.result():
                    place._lose(NODE_DELETED)
                    continue
                members = self._agreeing(sorted(listing.value, key=sequence_of), place._contender.name)
                turn.plan = _digest([members, self.items])[:32]
                turn.items = self.items[members.index(place._contender.name) :: len(members)]
                return await turn._run(work, cancellations=0)
            except CancelledError:
                if not turn._cancellations:
                    raise
            finally:
                place._reactions.remove(turn.call_off)
                session.forget(turn.call_off)
