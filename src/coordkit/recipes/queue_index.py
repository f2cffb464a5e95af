"""A consumer's sorted list of a queue's entries, kept current without listing them for every item.

It has every entry, and some that others have removed since. So each look asks which of the first names still
exist, in the same request as for the claims. New entries have the next sequence numbers, and are asked for
under each priority that is known. Whatever that leaves unexplained is settled by a listing.
"""

import re
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import islice, takewhile
from typing import Any, NamedTuple

from coordkit.base.model import Stat
from coordkit.base.paths import child_of
from coordkit.client.core.calls import Call
from coordkit.client.session import Session
from coordkit.errors import NoNodeError, ZookeeperError
from coordkit.recipes.queue_later import Later
from coordkit.recipes.queue_ticket import Ticket

_ENTRY = re.compile(r"entry-[0-9]{3}-[0-9]{10}")
_NAMES_A_QUESTION = 4  # listing this many names costs about as much as asking after one
_MOST_QUESTIONS = 2048


def entry_prefix(priority: int) -> str:
    return f"entry-{priority:03d}-"


def priority_of(entry: str) -> int:
    return int(entry.rpartition("/")[2].split("-")[1])


def _children_created(stat: Stat) -> int:
    """Also the next sequence number. cversion counts creates and deletes."""
    return (stat.cversion + stat.numChildren) // 2


async def read_together(
    session: Session, reads: list[Call[Any]], deadline: float, beside: Sequence[Call[Any]] = ()
) -> list[Any]:
    """The results of one request, with None for a node that is missing."""
    await session.call_all([*beside, read := session.requests.multi_read(reads)], deadline)
    results = [None if isinstance(result, NoNodeError) else result for result in read.result()]
    for result in results:
        if isinstance(result, ZookeeperError):
            raise result
    return results


class Look(NamedTuple):
    name: str  # of the entry that the consumer is to claim
    entries: Stat
    has_taken: bool  # whether the parent of claims exists


class QueueIndex:
    def __init__(self, session: Session, path: str) -> None:
        from sortedcontainers import SortedList  # late, since most programs have no queue

        self.entries, self.taken = child_of(path, "entries"), child_of(path, "taken")
        self.dead, self.waiting = child_of(path, "dead"), child_of(path, "waiting")
        self.later = Later(session, child_of(path, "later"))
        self.ran_dry = False  # whether the last look found nothing free
        self.tickets_left = 0  # how many more claims draw one
        self.may_delete = False  # whether it is known that a claim can be given up again
        self._session = session
        self._names: SortedList[str] = SortedList()
        self._prefixes: set[str] = set()
        self._czxid = self._creates = 0
        question_bytes = len(session.requests.server_path(self.entries).encode()) + 100
        self._most_questions = min(_MOST_QUESTIONS, session.requests.max_request_bytes // 2 // question_bytes)
        self._reach = 1  # how many of the first names a look asks after

    def path_of(self, name: str) -> str:
        return child_of(self.entries if _ENTRY.fullmatch(name) else self.later.path, name)

    def forget(self, name: str) -> None:
        self._names.discard(name)
        self.later.due.discard(name)

    def _in_order(self) -> Iterator[str]:
        return merge(self.later.due, self._names)

    def first_of_each_priority(self) -> list[str]:
        return [name for prefix in self._prefixes for name in islice(self._names.irange(prefix), 1)]

    async def look(self, ticket: Ticket, deadline: float, for_show: bool = False) -> Look | None:
        """The first free entry that no earlier ticket has set aside. For show, delayed ones are left out."""
        session, requests, lists = self._session, self._session.requests, False
        while True:
            lists = lists or not self._is_worth_asking(self._reach, len(self._names) + len(self.later.due))
            asked = list(
                islice(self.later.due if lists else self._in_order(), min(self._reach, self._most_questions))
            )
            listing = [requests.get_children_and_stat(self.entries)] if lists else []
            reads: list[Call[Any]] = [
                requests.get(self.entries),
                requests.get(self.later.path),
                requests.get_children(self.taken),
            ]
            entries, later, claims, *answers = await read_together(
                session, [*reads, *self._questions(asked)], deadline, [*ticket.drawing(), *listing]
            )
            rank = ticket.rank(claims or [])
            present = self._sift(asked, answers)
            if lists and not isinstance(listing[0].error, NoNodeError):
                self._replace(*listing[0].result())
            if not for_show:
                present.update(await self.later.refresh(later[1] if later else None, deadline))
            if entries is None or (lists and listing[0].error):
                self.ran_dry = True
                return None
            if not lists:
                if (newcomers := await self._newcomers(entries[1], deadline)) is None:
                    lists = True
                    continue
                present |= newcomers
            taken = {claim.partition(".")[0] for claim in claims or ()}
            known = self._in_order() if lists else takewhile(present.__contains__, self._in_order())
            name = next(islice((name for name in known if name not in taken), rank, None), None)
            if name or lists:
                # Next time, others will have removed about as many as are now busy or have just gone.
                self._reach = 1 + len(taken) + 3 * max(len(taken), answers.count(None)) // 2
                self.ran_dry = name is None
                return Look(name, entries[1], claims is not None) if name else None
            self._reach = 2 * self._reach + len(taken) + 8

    def _is_worth_asking(self, questions: int, names: int) -> bool:
        return questions <= self._most_questions and questions * _NAMES_A_QUESTION < names

    def _questions(self, names: list[str]) -> list[Call[Any]]:
        """An entry has no children, so this is the cheapest way to learn that it exists."""
        return [self._session.requests.get_children(self.path_of(name)) for name in names]

    def _sift(self, names: list[str], answers: list[Any]) -> set[str]:
        """Those that exist. The others are forgotten."""
        present = {name for name, answer in zip(names, answers, strict=True) if answer is not None}
        for name in set(names) - present:
            self.forget(name)
        return present

    async def _newcomers(self, stat: Stat, deadline: float) -> set[str] | None:
        """Add the entries that were made since the last look. None if it takes a listing."""
        numbers = range(self._creates, _children_created(stat))
        if stat.czxid != self._czxid:
            return None
        if not numbers:
            return set()
        if not self._prefixes or not self._is_worth_asking(
            len(numbers) * len(self._prefixes), stat.numChildren
        ):
            return None
        names = [f"{prefix}{number:010d}" for number in numbers for prefix in self._prefixes]
        found = self._sift(names, await read_together(self._session, self._questions(names), deadline))
        if len(found) < len(numbers) or stat.czxid != self._czxid:
            return None
        self._names.update([name for name in found if name not in self._names])  # tasks share an index
        self._creates = max(self._creates, numbers.stop)
        return found

    def _replace(self, names: list[str], stat: Stat) -> None:
        self._names.clear()
        self._names.update(filter(_ENTRY.fullmatch, names))
        self._prefixes = {name[:-10] for name in self._names}
        self._czxid, self._creates = stat.czxid, _children_created(stat)
