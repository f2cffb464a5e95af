"""A contender's view of its siblings, which stays short however many of them are like it."""

from collections.abc import Iterable
from struct import Struct
from typing import AnyStr, Generic, NamedTuple

from coordkit.wire.jute import Reader, pack_buffer, pack_buffers

_COUNTS = Struct(">ii")


class Line(NamedTuple, Generic[AnyStr]):
    """The siblings that are alike are only counted. They have a given mark, and a sequence number."""

    ahead: int
    behind: int
    nearest: AnyStr  # of those ahead; empty if there is none
    others: list[AnyStr]  # all that are not alike, wherever they stand


def summarise(names: Iterable[AnyStr], own: AnyStr, mark: AnyStr) -> Line[AnyStr]:
    """With an empty mark, none is alike."""
    ahead = behind = 0
    place, nearest, others = own[-10:], own[:0], []
    for name in names:
        if name == own:
            continue
        if not (mark and mark in name and (number := name[-10:]).isdigit()):
            others.append(name)
        elif number < place:
            ahead += 1
            if number > nearest[-10:]:
                nearest = name
        else:
            behind += 1
    return Line(ahead, behind, nearest, others)


def pack_line(line: Line[bytes]) -> bytes:
    return _COUNTS.pack(line.ahead, line.behind) + pack_buffer(line.nearest) + pack_buffers(line.others)


def read_line(reader: Reader) -> Line[str]:
    ahead, behind = reader.unpack(_COUNTS)
    return Line(ahead, behind, reader.text(), reader.vector(reader.text))
