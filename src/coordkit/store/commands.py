"""What a log entry holds.

    entry       the leader's preamble (its time, the rules, its limits, the members in sync), then submissions
    submission  the token of the member that made it, then commands
    command     a header, then a body; it takes one zxid for each write in it

A member finds its own submissions again by the token, and so knows whom to answer.
"""

from collections.abc import Sequence
from functools import lru_cache
from struct import Struct
from typing import Final, NamedTuple

from coordkit.errors import ProtocolError
from coordkit.store.versions import COMMON_RULES
from coordkit.wire.jute import Reader, pack_buffer

# Milliseconds since 1970, and minus the version of the rules. Every later version starts like this.
# Version 1 has the count of member ids in the version's place, and no limits.
PREAMBLE = Struct(">qi")
LIMITS = Struct(">qqq?i")  # the Limits, and how many member ids follow
SUBMISSION = Struct(">qi")  # token, size
COMMAND = Struct(">Bqqii")  # kind, session id, stamp, number, size of the body
RIGHTS = Struct(">??")  # may use TTL nodes, may reconfigure: settings of the member that was asked
NO_ORIGIN = 0
EPHEMERALS_PER_STEP = 10_000  # part of the rules: a session with more ends in several steps


class CommandKind:
    WRITES: Final = 1
    OPEN: Final = 2
    EXPIRE: Final = 3
    REAP: Final = 4
    ABANDON_RECONFIG: Final = 5
    REMOVE_EPHEMERALS: Final = 6


_KINDS = frozenset(number for name, number in vars(CommandKind).items() if name.isupper())


class Limits(NamedTuple):
    """The leader's settings. They travel with each batch, so that every member refuses the same writes."""

    tree_bytes: int = 2**63 - 1
    path_depth: int = 2**63 - 1
    sessions: int = 2**63 - 1
    enforce_quota: bool = False


NO_LIMITS = Limits()


def preamble(
    time_ms: int, in_sync: Sequence[int], rules: int = COMMON_RULES, limits: Limits = NO_LIMITS
) -> bytes:
    return PREAMBLE.pack(time_ms, -rules) + _terms(limits, *in_sync)


@lru_cache(maxsize=16)
def _terms(limits: Limits, *in_sync: int) -> bytes:
    return LIMITS.pack(*limits, len(in_sync)) + b"".join([member.to_bytes(4) for member in in_sync])


def check_submission(writes: int, payload: bytes) -> None:
    """Raises ProtocolError for a submission that would stop every member if it were logged."""
    reader = Reader(payload)
    if reader.unpack(SUBMISSION)[1] != reader.end - reader.offset:
        raise ProtocolError("a submission has the wrong size")
    while reader.offset < reader.end:
        kind, _, _, number, size = reader.unpack(COMMAND)
        if kind not in _KINDS or size < 0 or (kind == CommandKind.WRITES and number <= 0):
            raise ProtocolError("a submission holds a malformed command")
        reader.offset += size
        writes -= number if kind == CommandKind.WRITES else 1
    if writes or reader.offset != reader.end:
        raise ProtocolError("a submission does not hold the writes that it says")


def submission(origin: int, commands: Sequence[bytes]) -> bytes:
    body = b"".join(commands)
    return SUBMISSION.pack(origin, len(body)) + body


def credentials(identities: bytes, *, may_use_ttl: bool, may_reconfigure: bool) -> bytes:
    return RIGHTS.pack(may_use_ttl, may_reconfigure) + pack_buffer(identities)


def writes(session_id: int, attached_at: int, credentials: bytes, frames: Sequence[bytes]) -> bytes:
    """Request frames as the client sent them. They are void if the session has been attached since."""
    body = credentials + b"".join(frames)
    return COMMAND.pack(CommandKind.WRITES, session_id, attached_at, len(frames), len(body)) + body


def open_session(session_id: int, password: bytes, timeout_ms: int, last_zxid_seen: int) -> bytes:
    """Attach a session to a new connection; id 0 makes a new session."""
    return COMMAND.pack(CommandKind.OPEN, session_id, last_zxid_seen, timeout_ms, len(password)) + password


def expire(session_id: int, last_active: int) -> bytes:
    """Void if the session has written since `last_active`, unless that is -1."""
    return COMMAND.pack(CommandKind.EXPIRE, session_id, last_active, 0, 0)


def remove_ephemerals(session_id: int, paths: Sequence[bytes]) -> bytes:
    """Void unless the session is ending. It is gone once it owns no node."""
    body = b"".join(map(pack_buffer, paths))
    return COMMAND.pack(CommandKind.REMOVE_EPHEMERALS, session_id, 0, len(paths), len(body)) + body


def abandon_reconfig() -> bytes:
    """Drop a change of membership that was accepted and has not been started."""
    return COMMAND.pack(CommandKind.ABANDON_RECONFIG, 0, 0, 0, 0)


def reap(path: bytes) -> bytes:
    """Void unless the node is still an empty container or a lapsed TTL node."""
    return COMMAND.pack(CommandKind.REAP, 0, 0, 0, len(path)) + path
