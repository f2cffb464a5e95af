"""One file of the write-ahead log. It only grows: truncations and epochs are records too.

After each sync, the length that is known to be durable is written into the file's first sector.
Below that mark a bad block is damage. Beyond it, a bad block is a write that a crash tore (rule 15).
"""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import NamedTuple, TypeAlias, get_args

from coordkit.disk.blocks import BLOCK_OVERHEAD, MAGIC_BYTES, BlockReader, block, magic
from coordkit.disk.files import File
from coordkit.errors import ProtocolError
from coordkit.wire.framing import Inbox
from coordkit.zab.interfaces import Epochs, Truncate
from coordkit.zab.messages import Codec, Entry

Record: TypeAlias = Entry | Truncate | Epochs
RECORDS = Codec(get_args(Record))
RESERVE_BYTES = 1 << 20
_HEADER = Struct(">qqq?")
_MARK = Struct(">q")
_MARK_OFFSET = MAGIC_BYTES + BLOCK_OVERHEAD + _HEADER.size
_FIRST_OFFSET = _MARK_OFFSET + BLOCK_OVERHEAD + _MARK.size


class LogHeader(NamedTuple):
    member_id: int
    generation: int
    base_zxid: int  # the records continue from here, whatever an earlier file holds beyond
    needs_snapshot: bool  # earlier files do not lead up to base_zxid


class LogWriter:
    def __init__(self, file: File, length: int, on_failed_sync: Callable[[], None]) -> None:
        self._file = file
        self._on_failed_sync = on_failed_sync
        self._length = self._synced_length = self._reserved = length

    @staticmethod
    def start(file: File, header: LogHeader, records: list[Record]) -> int:
        """Write a new log's beginning, and return its length."""
        first = block(_FIRST_OFFSET, b"".join(map(RECORDS.frame, records)))
        length = _FIRST_OFFSET + len(first)
        head = magic(b"log ") + block(MAGIC_BYTES, _HEADER.pack(*header))
        file.write_at(0, head + block(_MARK_OFFSET, _MARK.pack(length)) + first)
        file.sync()
        return length

    @classmethod
    def resume(cls, file: File, name: str, length: int, on_failed_sync: Callable[[], None]) -> "LogWriter":
        """Drop any torn tail, and make the rest durable.

        A killed process may have left it only cached. After a failed fsync, Linux even keeps the pages
        readable but clean, so that the next fsync skips them. So all beyond the mark is written again.
        """
        reader = LogReader(file, name)
        reader.offset = reader.synced_length
        while (offset := reader.offset) < length:
            file.write_at(offset, block(offset, reader.next()))
        writer = cls(file, length, on_failed_sync)
        file.truncate(length)
        writer._sync()
        return writer

    def append(self, records: list[Record], *, sync: bool = True) -> None:
        data = block(self._length, b"".join(map(RECORDS.frame, records)))
        end = self._length + len(data)
        if end > self._reserved:
            self._reserved = end + RESERVE_BYTES
            self._file.reserve(self._reserved)
            sync = True  # which bounds what a restart writes again
        self._file.write_at(self._length, data)
        self._length = end
        if sync:
            self._sync()

    def _sync(self) -> None:
        try:
            self._file.sync()
        except OSError:
            self._on_failed_sync()
            raise
        self._synced_length = self._length
        self._file.write_at(_MARK_OFFSET, block(_MARK_OFFSET, _MARK.pack(self._length)))

    def finish(self) -> None:
        """Make all of it durable, and the mark that says so."""
        if self._synced_length < self._length:
            self._sync()
        self._file.truncate(self._length)
        self._file.sync()

    def close(self) -> None:
        self._file.close()


class LogReader(BlockReader):
    def __init__(self, file: File, name: str) -> None:
        super().__init__(file, name, b"log ")
        member_id, generation, base_zxid, needs_snapshot = self.next_fields(_HEADER)
        self.header = LogHeader(member_id, generation, base_zxid, bool(needs_snapshot))
        (self.synced_length,) = self.next_fields(_MARK)

    def records(self) -> Iterator[Record]:
        while (body := self.next() if self.offset < self.synced_length else self.next_if_whole()) is not None:
            inbox = Inbox(len(body))
            try:
                records = [RECORDS.parse(frame) for frame in inbox.frames(body)]
            except ProtocolError as error:
                raise self.damage(str(error)) from error
            if len(inbox):
                raise self.damage("a block ends inside a record")
            yield from records
