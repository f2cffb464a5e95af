"""The first frame in each direction, which opens or resumes a session."""

from struct import Struct
from typing import NamedTuple, Self

from coordkit.wire.codes import GOODBYE_CAPABLE
from coordkit.wire.jute import Reader, pack_buffer

PASSWORD_BYTES = 16
_REQUEST = Struct(">iqiq")
_REPLY = Struct(">iiq")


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

    def frame(self) -> bytes:
        head = _REPLY.pack(0, self.timeout_ms, self.session_id)
        return pack_buffer(head + pack_buffer(self.password) + _pack_flag(self.read_only))

    @classmethod
    def parse(cls, body: bytes) -> Self:
        reader = Reader(body)
        _, timeout_ms, session_id = reader.unpack(_REPLY)
        return cls(timeout_ms, session_id, reader.buffer(), _read_flag(reader))
