"""Who holds and who waits, as far as the contenders' names and nodes say it, and taking a hold away."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Literal
from urllib.parse import unquote

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client.exactly_once import raise_if_in_doubt
from coordkit.client.session import Session
from coordkit.errors import NoNodeError
from coordkit.recipes import barrier, group, lock, semaphore
from coordkit.recipes.contender import sequence_of

# An election and a lease are locks. A "share" is a partitioner's, and an "item" a queue's.
Kind = Literal["lock", "semaphore", "once", "schedule", "share", "group", "barrier", "item"]
Nodes = Mapping[str, tuple[bytes, Stat]]

_SHARE = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}__lock__[0-9]{10}")
_CLAIM = re.compile(r"entry-[-0-9]+\.[0-9a-f]{32}")
_KEYED = "#key"


@dataclasses.dataclass
class Party:
    """A holder or a waiter. A field is None if its node may not be read."""

    node: str
    holds: bool
    shared: bool
    identifier: str | None = None
    token: int | None = None
    session: int | None = None
    since: float | None = None  # when it lined up, or was last seen not to hold yet


@dataclasses.dataclass
class Line:
    """One thing that can be held."""

    path: str  # as its recipe was given it
    key: str | None
    kind: Kind
    parties: list[Party]

    @property
    def holders(self) -> list[Party]:
        return [party for party in self.parties if party.holds]

    @property
    def waiters(self) -> list[Party]:
        return [party for party in self.parties if not party.holds]

    @property
    def parent(self) -> str:
        return parent_of(self.parties[0].node)


def contenders_in(names: Collection[str]) -> dict[Kind, list[str]]:
    """Each kind's among a node's children, first to last. Two kinds at one path do not see each other."""
    locks = lock.in_line(names)
    lines: dict[Kind, list[str]] = {
        "share" if all(map(_SHARE.fullmatch, locks)) else "lock": locks,
        "semaphore": [*filter(semaphore._OURS.search, names)],
        "group": [*filter(group._MEMBER.fullmatch, names)],
        "barrier": [*filter(barrier._SIZE.search, names)],
    }
    return {kind: sorted(line, key=sequence_of) for kind, line in lines.items() if line}


def line_at(parent: str, kind: Kind, names: list[str], nodes: Nodes) -> Line:
    """`names` are those that still exist, and `nodes` has those of them that may be read."""
    parties = []
    for name, (holds, shared) in zip(names, _standings(parent, kind, names, nodes), strict=True):
        parties.append(party := _party(child_of(parent, name), holds, shared, nodes))
        if member := group._MEMBER.fullmatch(name):
            party.identifier = unquote(member[1])
        elif kind == "barrier" and holds:
            party.identifier = ""  # the round's bounds have taken its place
    if parent.endswith(_KEYED):
        return Line(parent_of(parent), key_of(parent.removesuffix(_KEYED)), kind, parties)
    is_partitioner = kind == "share" and parent.endswith("/shares")
    return Line(parent_of(parent) if is_partitioner else parent, None, kind, parties)


def _standings(parent: str, kind: Kind, names: list[str], nodes: Nodes) -> Iterator[tuple[bool, bool]]:
    """For each, whether it holds, and whether others may hold beside it."""
    alike = True
    for place, name in enumerate(names):
        if kind == "lock":
            alike &= (reads := not lock._WRITER.search(name))
            yield alike or place == 0, reads
        elif kind == "share":
            alike &= name[:32] == names[0][:32]
            yield alike, True
        elif kind == "semaphore" and (leases := semaphore._OURS.search(name)):
            yield place < int(leases[1]), True
        else:
            node = nodes.get(child_of(parent, name))
            yield kind == "group" or bool(node and node[1].version), True


def claims_in(names: Collection[str]) -> list[str]:
    """The consumers' claims among the children of a queue's `taken`."""
    return sorted(filter(_CLAIM.fullmatch, names))


def item_at(claim: str, nodes: Nodes) -> Line:
    entry = claim.rpartition("/")[2].partition(".")[0]
    return Line(parent_of(parent_of(claim)), entry, "item", [_party(claim, True, False, nodes)])


def _party(path: str, holds: bool, shared: bool, nodes: Nodes) -> Party:
    if path not in nodes:
        return Party(path, holds, shared)
    data, stat = nodes[path]
    identifier = data.decode(errors="backslashreplace")
    return Party(path, holds, shared, identifier, stat.czxid, stat.ephemeralOwner, stat.ctime / 1000)


def key_of(path: str) -> str:
    """Undoes `node_name`. Of a long key, that leaves its start and a digest."""
    return unquote(path.rpartition("/")[2], errors="backslashreplace")


def would_be_told(line: Line, holder: Party) -> bool:
    """Whether it is coordkit's. Other libraries' holders need not watch their own nodes."""
    return line.kind != "lock" or lock._OURS.fullmatch(holder.node.rpartition("/")[2]) is not None


async def take_away(session: Session, line: Line, holder: Party) -> bool:
    """False if it had let go. A contender's name never comes again, so this cannot hit a successor."""
    requests = session.requests
    nodes = [holder.node, *([holder.node.rpartition(".")[0]] if line.kind == "item" else [])]
    await session.call_all([write := requests.multi([*map(requests.delete, nodes)]).repeating()])
    if isinstance(write.error, NoNodeError) and write.error.operation == 0:
        return write.in_doubt
    raise_if_in_doubt(write)
    return bool(write.result())
