"""Telling a contender who is ahead, without a walk along the line where that can be helped."""

from itertools import islice
from operator import indexOf, itemgetter

from coordkit.store.tree import Tree
from coordkit.wire.line import Line, summarise

SHORT_LINE = 32


def is_quick(tree: Tree, parent: bytes, mark: bytes) -> bool:
    return tree.uniform.get(parent) == mark or len(tree.children.get(parent, ())) <= SHORT_LINE


def line_of(tree: Tree, parent: bytes, own: bytes, mark: bytes) -> Line[bytes]:
    """`Tree.uniform` only saves time, so members need not agree on it."""
    names = tree.children[parent]
    if tree.uniform.get(parent) == mark:
        if next(backwards := reversed(names)) == own:
            return Line(len(names) - 1, 0, next(backwards, b""), [])
        ahead = indexOf(names, own)
        nearest = next(islice(names, ahead - 1, None)) if ahead else b""
        return Line(ahead, len(names) - ahead - 1, nearest, [])
    line = summarise(names, own, mark)
    is_alike = line.ahead + line.behind and not line.others and mark in own and own[-10:].isdigit()
    if is_alike:
        numbers = list(map(itemgetter(slice(-10, None)), names))
        if numbers == sorted(set(numbers)):
            tree.uniform[parent] = mark
    return line
