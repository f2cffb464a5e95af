"""The first frame in each direction, which opens or resumes a session."""

from struct import Struct
from typing import NamedTuple, Self

from coordkit.wire.codes import GOODBYE_CAPABLE
from coordkit.wire.jute import Reader, pack_buffer

PASSWORD_BYTES = 16
_REQUEST = Struct(">iqiq")
_REPLY = Struct(">iiq")
_KEEPS_TIMEOUT = b"keeps timeout"
_SESSIONS_FULL = b"max_sessions"  # in place of a password, followed by the limit


def _pack_flag(flag: bool | None) -> bytes:
    return b"" if flag is None else bytes([flag])


def _read_flag(reader: Reader) -> bool | None:
    return None if reader.exhausted else reader.boolean()


class ConnectRequest(NamedTuple):
    last_zxid: int
    timeout_ms: int
    session_id: int
    password: bytes
    read_only: bool | None = False  # None from clients older than the flag
    goodbye_capable: bool = False

    def frame(self) -> bytes:
        return pack_buffer(
            _REQUEST.pack(0, self.last_zxid, self.timeout_ms, self.session_id)
            + pack_buffer(self.password)
            + _pack_flag(self.read_only)
            + (GOODBYE_CAPABLE if self.goodbye_capable else b"")
        )

    @classmethod
    def parse(cls, body: bytes) -> Self:
        reader = Reader(body)
        _, last_zxid, timeout_ms, session_id = reader.unpack(_REQUEST)
        password, read_only = reader.buffer(), _read_flag(reader)
        return cls(last_zxid, timeout_ms, session_id, password, read_only, reader.rest() == GOODBYE_CAPABLE)


class ConnectReply(NamedTuple):
    """A timeout of 0 means that the session has expired."""

    timeout_ms: int
    session_id: int
    password: bytes
    read_only: bool | None = False
    keeps_timeout: bool = False  # resuming a session here never shortens it; said to coordkit's client only
    silence_ms: int = 0  # with that: a member that works is never this silent on a request; 0 if unknown
    extended: bool = False  # with that: the member offers coordkit's extensions

    @classmethod
    def too_many_sessions(cls, limit: int) -> Self:
        """Only for coordkit's client. Others would take it for an expiry."""
        return cls(0, 0, _SESSIONS_FULL + limit.to_bytes(8))

    @property
    def refusal(self) -> str:
        """Why the timeout is 0."""
        if self.password.startswith(_SESSIONS_FULL):
            limit = int.from_bytes(self.password[len(_SESSIONS_FULL) :][:8])
            return f"the ensemble has reached its limit of {limit} sessions (max_sessions)"
        return "the member refused the session"

    def frame(self) -> bytes:
        head = _REPLY.pack(0, self.timeout_ms, self.session_id)
        tail = _pack_flag(self.read_only)
        if self.keeps_timeout:
            tail += _KEEPS_TIMEOUT + self.silence_ms.to_bytes(4) + _pack_flag(self.extended)
        return pack_buffer(head + pack_buffer(self.password) + tail)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        reader = Reader(body)
        _, timeout_ms, session_id = reader.unpack(_REPLY)
        password, read_only = reader.buffer(), _read_flag(reader)
        rest = reader.rest()
        if not rest.startswith(_KEEPS_TIMEOUT):
            return cls(timeout_ms, session_id, password, read_only)
        rest = rest.removeprefix(_KEEPS_TIMEOUT)
        return cls(
            timeout_ms, session_id, password, read_only, True, int.from_bytes(rest[:4]), any(rest[4:5])
        )
