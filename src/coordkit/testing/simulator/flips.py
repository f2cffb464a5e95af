"""Flipped bits, in a member's memory or in its files."""

import contextlib
from random import Random

from coordkit.disk.log import LogReader
from coordkit.errors import DamagedDataError
from coordkit.sim.disk import Disk
from coordkit.store.tree import Tree

# No client reads it: until a flip is noticed, a member serves what it has.
NODE = b"/zookeeper/quota"
_TIME_BITS = range(8 * 20, 8 * 36)  # of a node without data: its ctime and mtime


def flipped(data: bytes, bit: int) -> bytes:
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def in_memory(tree: Tree, rng: Random) -> None:
    """The running digest knows nothing of it."""
    tree.nodes[NODE] = flipped(tree.nodes[NODE], rng.choice(_TIME_BITS))


def in_a_write(tree: Tree) -> None:
    """It comes before the checksum, so only other members can tell."""
    tree.set_data(NODE, tree.nodes[NODE], b"\0\0\0\1?", -1, 0, 0)


def in_a_file(disk: Disk, rng: Random) -> str | None:
    """Returns which, unless there is none."""
    files = [
        (name, file)
        for directory in disk.directories
        for name in sorted(directory.names())
        if name.startswith(("identity", "log.", "snapshot.")) and (file := directory.open(name)).size()
    ]
    if not files:
        return None
    name, file = rng.choice(files)
    used = len(file.read_at(0, file.size()).rstrip(b"\0")) or 1
    offset = rng.randrange(used)
    if name.startswith("log."):  # beyond its mark, a flip looks like a torn write (docs/guarantees.md)
        with contextlib.suppress(DamagedDataError):
            offset %= LogReader(file, name).synced_length
    file.write_at(offset, flipped(file.read_at(offset, 1), rng.randrange(8)))
    file.sync()
    return f"{name} at {offset}"
