"""The layout of one node, and the only place that knows where a Stat's fields lie.

A node is one immutable bytes value, laid out as the body of a getData reply: the data behind its
length, then the Stat. So a read encodes nothing, a snapshot starts from a shallow copy, and the
garbage collector has nothing to walk. Offsets count from the node's end:

    -68 czxid   -60 mzxid   -52 ctime   -44 mtime   -36 version   -32 cversion   -28 aversion
    -24 ephemeralOwner   -16 dataLength   -12 numChildren   -8 pzxid
"""

from struct import Struct

from coordkit.wire.jute import INT, LONG, STAT, pack_buffer

STAT_BYTES = STAT.size
MAX_CREATES = 2**31 - 1
_MZXID_AT, _MTIME_AT, _VERSION_AT, _AVERSION_AT, _OWNER_AT, _DATA_LENGTH_AT = -60, -44, -36, -28, -24, -16

# Views for the tree's busiest writes, which cannot afford a call for each field.
CHILD_FIELDS_AT = -32
CHILD_FIELDS = Struct(">I16siq")  # cversion, (aversion, owner, data length), children, pzxid
DATA_FIELDS = Struct(">8sq8sqi16si12s")  # czxid, mzxid, ctime, mtime, version, ..., data length, ...
KEPT_BY_SET = Struct(">8s8x8s8xi16s4x12s")  # the same, without mzxid, mtime and the data length


def mzxid_of(node: bytes) -> int:
    mzxid: int = LONG.unpack_from(node, _MZXID_AT)[0]
    return mzxid


def mtime_of(node: bytes) -> int:
    mtime: int = LONG.unpack_from(node, _MTIME_AT)[0]
    return mtime


def aversion_of(node: bytes) -> int:
    aversion: int = INT.unpack_from(node, _AVERSION_AT)[0]
    return aversion


def with_aversion(node: bytes, aversion: int) -> bytes:
    return node[:_AVERSION_AT] + INT.pack(aversion) + node[_OWNER_AT:]


def with_data(node: bytes, data: bytes) -> bytes:
    """`data` is packed. Of the Stat, only the length changes."""
    return data + node[-STAT_BYTES:_DATA_LENGTH_AT] + INT.pack(len(data) - 4) + node[_DATA_LENGTH_AT + 4 :]


def data_length_of(node: bytes) -> int:
    length: int = INT.unpack_from(node, _DATA_LENGTH_AT)[0]
    return length


def version_of(node: bytes) -> int:
    version: int = INT.unpack_from(node, _VERSION_AT)[0]
    return version


def owner_of(node: bytes) -> int:
    owner: int = LONG.unpack_from(node, _OWNER_AT)[0]
    return owner


def creates_under(node: bytes) -> int:
    """How many children were ever created. ZooKeeper shows cversion as twice that, less the children."""
    cversion, _, children, _ = CHILD_FIELDS.unpack_from(node, CHILD_FIELDS_AT)
    creates: int = ((cversion + children) & 0xFFFFFFFF) >> 1
    return creates


def next_version(version: int) -> int:
    if 0 <= version < 2**31 - 1:
        return version + 1
    # -1 means "any version" in a request, so no node may have it (rule 30).
    return -(2**31) if version > 0 else 0 if version >= -2 else version + 1


def fixed_node(children: int) -> bytes:
    """One of those that a new ensemble starts with."""
    return pack_buffer(b"") + STAT.pack(0, 0, 0, 0, 0, -children, 0, 0, 0, children, 0)
