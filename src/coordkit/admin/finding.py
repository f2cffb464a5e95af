"""Finds the nodes at which recipes may be at work. A member knows them; elsewhere the tree is walked."""

import dataclasses
from collections.abc import Callable, Iterable
from math import inf
from typing import TypeVar

from coordkit.base.paths import child_of, parent_of
from coordkit.client.core.calls import Call
from coordkit.client.session import Session
from coordkit.errors import BadArgumentsError, NoAuthError, NoNodeError, UnimplementedError
from coordkit.recipes.contender import sequence_of
from coordkit.wire.codes import Op
from coordkit.wire.decode_replies import number
from coordkit.wire.jute import Reader

T = TypeVar("T")

STEP_NODES = 1024
_WIDE = 2048  # from this many children on, it pays to ask whether they are all leaves


class TreeReader:
    """Pipelined reads of nodes that may have gone, or may not be read."""

    def __init__(self, session: Session, deadline: float = inf) -> None:
        self._session, self.requests, self._deadline = session, session.requests, deadline
        self.denied: set[str] = set()

    async def one(self, call: Call[T]) -> T:
        return await self._session.call(call, self._deadline)

    async def each(self, ask: Callable[[str], Call[T]], paths: Iterable[str]) -> dict[str, T]:
        """The answers by path, without those that are empty."""
        answers, wanted = {}, list(paths)
        for start in range(0, len(wanted), STEP_NODES):
            calls = {path: ask(path) for path in wanted[start : start + STEP_NODES]}
            await self._session.call_all(list(calls.values()), self._deadline)
            for path, call in calls.items():
                if isinstance(call.error, NoAuthError):
                    self.denied.add(path)
                elif not isinstance(call.error, NoNodeError) and (answer := call.result()):
                    answers[path] = answer
        return answers


@dataclasses.dataclass
class Found:
    children: dict[str, list[str]]  # of each node that may have contenders, a queue or a schedule
    oldest: dict[str, str]  # for each queue that has entries, the path of the first
    hidden: int = 0  # such nodes that lie behind an ACL


async def find_recipes(reader: TreeReader, root: str) -> Found:
    requests = reader.requests
    await reader.one(requests.sync(root))  # after which it is known what the member offers
    try:
        if requests.extended:
            places, oldest, hidden = await reader.one(requests.on_path(Op.FIND_RECIPES, root, b"", _decode))
            places, oldest = ([*filter(None, map(requests.client_path, paths))] for paths in (places, oldest))
            return Found(await reader.each(requests.get_children, places), _by_queue(oldest), hidden)
    except UnimplementedError:
        pass
    except BadArgumentsError:
        raise BadArgumentsError(root, "it has too many recipes to list; name a path further down") from None
    return await _walk(reader, root)


def _decode(data: bytes, start: int, end: int) -> tuple[list[str], list[str], int]:
    reader = Reader(data, start, end)
    return reader.vector(reader.text), reader.vector(reader.text), reader.int32()


def _by_queue(entries: list[str]) -> dict[str, str]:
    return {parent_of(parent_of(entry)): entry for entry in entries}


async def _walk(reader: TreeReader, root: str) -> Found:
    requests = reader.requests

    def count_below(path: str) -> Call[int]:
        return requests.on_path(Op.GET_ALL_CHILDREN_NUMBER, path, b"", number)

    level, children, oldest = {root: await reader.one(requests.get_children(root))}, {}, []
    while level:
        counts = await reader.each(count_below, [path for path in level if len(level[path]) >= _WIDE])
        below = []
        for path, names in level.items():
            is_entries = path != root and path.endswith("/entries")
            if entries := [name for name in names if name.startswith("entry-")] if is_entries else []:
                oldest.append(child_of(path, min(entries, key=sequence_of)))
                continue
            if any(name in ("entries", "clock") or sequence_of(name).isdigit() for name in names):
                children[path] = names
            if counts.get(path) != len(names):
                below += [child_of(path, name) for name in names]
        level = await reader.each(requests.get_children, below)
    return Found(children, _by_queue(oldest))
