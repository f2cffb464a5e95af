"""A queue's items that wait for a time, under `later`, and a consumer's view of them.

Their names have that time, and sort by priority and then ahead of every plain entry. One that is due is
claimed where it is. Whoever adds one also writes to `later`, so that a watch on that node needs no listing.
"""

import re
from math import inf
from typing import NamedTuple

from coordkit.base.model import Stat
from coordkit.client.session import Session
from coordkit.errors import NoNodeError
from coordkit.recipes.clock import READS_CLOCK_EVERY, ensemble_ms

_DATED = re.compile(r"entry-([0-9]{3})-0-([0-9]{14})-([0-9]+)-[0-9]{10}")
_ALWAYS_LISTED = 64
_NAMES_A_SECOND = 5000  # so that a consumer spends a bounded share of its time on listings


class Dated(NamedTuple):
    """What the name of a delayed or dead item says."""

    priority: int
    ms: int  # when it is due, or was set aside
    attempts: int

    @property
    def prefix(self) -> str:
        return f"entry-{self.priority:03d}-0-{self.ms:014d}-{self.attempts}-"


def dated(name: str) -> Dated | None:
    return Dated(*map(int, found.groups())) if (found := _DATED.fullmatch(name)) else None


class Later:
    def __init__(self, session: Session, path: str) -> None:
        from sortedcontainers import SortedList  # late, since most programs have no queue

        self.path = path
        self.due: SortedList[str] = SortedList()
        self.wake_at = inf  # when to look again, even if nothing changes
        self._session = session
        self._waiting: list[tuple[int, str]] = []  # the soonest is last
        self._listed_zxid = 0
        self._listed_at = self._read_at = -inf
        self._read_ms = 0  # what the ensemble's clock said at `_read_at`

    async def refresh(self, stat: Stat | None, deadline: float) -> list[str]:
        """Bring `due` up to date, given the node's Stat. Returns the names that it has added."""
        session, list_at = self._session, inf
        if stat is None or not stat.numChildren:
            self._replace([])
        elif stat.pzxid != self._listed_zxid:
            list_at = self._listed_at + (stat.numChildren - _ALWAYS_LISTED) / _NAMES_A_SECOND
        if list_at <= session.now():
            try:
                names, stat = await session.call(session.requests.get_children_and_stat(self.path), deadline)
                self._replace(names, stat.pzxid)
            except NoNodeError:
                self._replace([])
            self._listed_at, list_at = session.now(), inf
        added = self._collect()
        if self._reading_due <= session.now():
            self._read_ms, self._read_at = await ensemble_ms(session, self.path, deadline), session.now()
            added += self._collect()
        self.wake_at = min(list_at, self._reading_due)
        return added

    @property
    def _reading_due(self) -> float:
        if not self._waiting:
            return inf
        return self._read_at + min(READS_CLOCK_EVERY, (self._waiting[-1][0] - self._read_ms) / 1000)

    def _replace(self, names: list[str], zxid: int = 0) -> None:
        self.due.clear()
        self._waiting = sorted(((when.ms, name) for name in names if (when := dated(name))), reverse=True)
        self._listed_zxid = zxid

    def _collect(self) -> list[str]:
        """An old reading does not count, since the clock may have been set back."""
        added, is_recent = [], self._session.now() < self._read_at + READS_CLOCK_EVERY
        while is_recent and self._waiting and self._waiting[-1][0] <= self._read_ms:
            added.append(self._waiting.pop()[1])
        self.due.update(added)
        return added
