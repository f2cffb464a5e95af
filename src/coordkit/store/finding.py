"""The read that says where recipes are at work, at a cost that does not grow with the rest of the tree."""

from collections.abc import Iterator
from itertools import chain, islice

from coordkit.store.refusal import Refusal
from coordkit.store.tree import READ, ROOT, Tree, split
from coordkit.wire.codes import Code
from coordkit.wire.jute import INT, pack_buffers

MAX_FOUND_BYTES = 32 << 20
_FIRST_ENTRIES = 1024  # children lie in order of creation, unless an import or a failed multi has moved them


def find_recipes(tree: Tree, root: bytes, identities: bytes) -> bytes:
    tree.find(root, READ, identities)
    below, places, oldest = root.rstrip(b"/") + b"/", set(), []
    for path in chain.from_iterable(tree.ephemerals.values()):
        if path[-10:].isdigit() and path.startswith(below):
            places.add(split(path)[0])
    for path in tree.landmarks:
        if path.startswith(below):
            parent, name = split(path)
            entries = islice(tree.children.get(path, ()) if name == b"entries" else (), _FIRST_ENTRIES)
            first = min((e for e in entries if e.startswith(b"entry-")), key=lambda e: e[-10:], default=None)
            if first:
                oldest.append(path + b"/" + first)
            if first or (b"taken" if name == b"entries" else b"history") in tree.children[parent]:
                places.add(parent)

    def can_be_reached(path: bytes) -> bool:
        """A name is told only to one who could have listed the way to it."""
        return all(_may_read(tree, above, identities) for above in _up_to(root, path) if above in tree.acls)

    shown = sorted(filter(can_be_reached, places))
    oldest = sorted(entry for entry in oldest if can_be_reached(split(entry)[0]))
    if sum(map(len, chain(shown, oldest))) > MAX_FOUND_BYTES:
        raise Refusal(Code.BAD_ARGUMENTS)
    return pack_buffers(shown) + pack_buffers(oldest) + INT.pack(len(places) - len(shown))


def _may_read(tree: Tree, path: bytes, identities: bytes) -> bool:
    try:
        return bool(tree.find(path, READ, identities))
    except Refusal as refusal:
        if refusal.code != Code.NO_AUTH:
            raise
        return False


def _up_to(root: bytes, path: bytes) -> Iterator[bytes]:
    while path not in (root, ROOT):
        yield path
        path = split(path)[0]
