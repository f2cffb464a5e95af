"""Length-prefixed frames out of a byte stream."""

from coordkit.errors import ProtocolError
from coordkit.wire.jute import INT


class Inbox:
    """Received bytes that are not yet parsed.

    Memory follows the bytes received, never the length announced, and a large frame that arrives
    in many pieces is joined once. A parser calls `take`, walks the whole frames in the result, and
    hands the remainder to `keep`.
    """

    __slots__ = ("_needed", "_waiting", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._waiting = bytearray()
        self._needed = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, data: bytes) -> None:
        self._waiting += data

    def take(self, data: bytes = b"") -> bytes:
        """All unparsed bytes, ending with `data`; nothing while the first frame is incomplete."""
        waiting = self._waiting
        if not waiting:
            return data
        waiting += data
        if len(waiting) < self._needed:
            return b""
        self._waiting = bytearray()
        self._needed = 0
        return bytes(waiting)

    def keep(self, data: bytes, offset: int) -> None:
        """Hold `data[offset:]`, which starts at a frame, for the next `take`."""
        if len(data) - offset >= 4:
            self._needed = 4 + self.checked(INT.unpack_from(data, offset)[0])
        self._waiting += memoryview(data)[offset:]

    def checked(self, length: int) -> int:
        if not 0 <= length <= self.limit:
            raise ProtocolError(f"a frame of {length} bytes is outside the limit of {self.limit}")
        return length

    def frames(self, data: bytes) -> list[bytes]:
        """The bodies of the frames that `data` completes."""
        data = self.take(data)
        bodies = []
        offset, size = 0, len(data)
        while offset + 4 <= size:
            end = offset + 4 + self.checked(INT.unpack_from(data, offset)[0])
            if end > size:
                break
            bodies.append(data[offset + 4 : end])
            offset = end
        if offset < size:
            self.keep(data, offset)
        return bodies
