"""Whole subtrees, in pipelined steps and without recursion."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from coordkit.base.model import Stat
from coordkit.base.paths import child_of
from coordkit.client.core.calls import Call
from coordkit.client.core.requests import Guard, normal_path
from coordkit.client.exactly_once import raise_if_in_doubt
from coordkit.client.session import Session
from coordkit.errors import BadVersionError, NoNodeError, NotEmptyError

STEP_NODES = 256
DELETE_ATTEMPTS = 20
_READS_AT_ONCE = 64  # a hold's confirmation waits behind their replies


class Znode(NamedTuple):
    """A node, as it was read."""

    path: str
    """Its full path."""
    data: bytes
    """What it holds."""
    stat: Stat
    """Its metadata."""


async def names_below(session: Session, parent: str) -> list[str]:
    """A node that is missing has no children."""
    await session.call_all([listing := session.requests.get_children(parent)])
    return [] if isinstance(listing.error, NoNodeError) else listing.result()


async def read_children(session: Session, parent: str, names: list[str]) -> dict[str, tuple[bytes, Stat]]:
    """Those that still exist, in the order given."""
    nodes: dict[str, tuple[bytes, Stat]] = {}
    for start in range(0, len(names), _READS_AT_ONCE):
        step = names[start : start + _READS_AT_ONCE]
        reads = {name: session.requests.get(child_of(parent, name)) for name in step}
        await session.call_all(list(reads.values()))
        nodes |= {name: read.result() for name, read in reads.items() if type(read.error) is not NoNodeError}
    return nodes


async def _children(session: Session, parents: list[str], ask: Callable[[str], Call[list[str]]]) -> list[str]:
    listings = [ask(parent) for parent in parents]
    await session.call_all(listings)
    return [
        child_of(parent, name)
        for parent, listing in zip(parents, listings, strict=True)
        if not isinstance(listing.error, NoNodeError)
        for name in sorted(listing.result())
    ]


async def walk(session: Session, root: str) -> AsyncIterator[Znode]:
    root = normal_path(root)
    stack = [root]
    while stack:
        paths = stack[: -STEP_NODES - 1 : -1]
        del stack[-STEP_NODES:]
        reads = [session.requests.get(path) for path in paths]
        await session.call_all(reads)
        nodes = [
            Znode(path, *read.result())
            for path, read in zip(paths, reads, strict=True)
            if path == root or not isinstance(read.error, NoNodeError)
        ]
        for node in nodes:
            yield node
        parents = [node.path for node in nodes if node.stat.numChildren]
        stack += reversed(await _children(session, parents, session.requests.get_children))


async def delete_tree(session: Session, root: str, version: int, guard: Guard | None) -> None:
    """Like kazoo's, it is content if the root does not exist."""
    requests, root = session.requests, normal_path(root)
    if version != -1 and (stat := await session.call(requests.exists(root))) and stat.version != version:
        raise BadVersionError(root)
    for _ in range(DELETE_ATTEMPTS):
        paths, listed = [root], 0
        while step := paths[listed : listed + 4 * STEP_NODES]:
            listed += len(step)
            below = await _children(session, step, requests.get_children_and_receipts)
            paths += [path for path in below if requests.server_path(path) != "/zookeeper"]
        if requests.server_path(root) == "/":
            del paths[0]  # it can be emptied, but not deleted
        if await _delete_all(session, paths, root, version, guard):
            return
    raise NotEmptyError(root, "others keep creating nodes below it")


async def _delete_all(
    session: Session, paths: list[str], root: str, version: int, guard: Guard | None
) -> bool:
    requests, complete = session.requests, True
    while step := paths[: -4 * STEP_NODES - 1 : -1]:
        del paths[-len(step) :]
        deletes = [
            requests.guarded(requests.delete(path, version if path == root else -1).repeating(), guard)
            for path in step
        ]
        await session.call_all(deletes)
        for delete in deletes:
            if isinstance(delete.error, NotEmptyError):
                complete = False
            elif not isinstance(delete.error, NoNodeError):
                raise_if_in_doubt(delete)
                delete.result()
    return complete
