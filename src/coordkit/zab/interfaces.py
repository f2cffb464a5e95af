"""What the protocol needs from its surroundings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

from coordkit.base.address import Address
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.messages import Entry, Message


class PeerNetwork(Protocol):
    """Links are FIFO. One that this side closes delivers what was sent, and reports nothing more."""

    def dial(self, address: Address) -> int: ...

    def look_up(self, host: str) -> None:
        """The answer goes to the peer's Discovery, in a later turn."""

    def send(self, link: int, message: Message) -> None: ...

    def close(self, link: int) -> None: ...


class Restorer(Protocol):
    """Builds a state from a snapshot's chunks. The live state is untouched until `install`."""

    def feed(self, chunk: bytes) -> None: ...

    def install(self, zxid: int, membership: EnsembleMembership) -> None: ...


class Application(Protocol):
    """The replicated state, and whatever serves it."""

    def apply(self, entry: Entry) -> None: ...

    def apply_membership(self, zxid: int, membership: EnsembleMembership) -> None: ...

    def snapshot(self) -> Iterator[bytes]:
        """The state as it is at this call, in chunks that are encoded on demand."""

    def restorer(self) -> Restorer: ...

    def preamble(self, in_sync: list[int]) -> bytes:
        """What a leader puts before the submissions of a new entry."""

    def wants_reconfig(self) -> bool:
        """Whether an applied request waits for a change of membership."""

    def serving_changed(self) -> None: ...

    def told_latest(self, zxid: int) -> None:
        """The answer to the role's `ask_latest`, as in a Latest."""

    def digest(self) -> int:
        """Equal for members that have applied the same entries rightly."""

    def note_for_leader(self) -> bytes: ...

    def note_from_follower(self, link: int, note: bytes) -> None: ...

    def check_submission(self, writes: int, payload: bytes) -> None:
        """Raises ProtocolError if a follower's submission is not fit for the log."""

    def report(self, text: str, *, warning: bool = False) -> None: ...


class Truncate(NamedTuple):
    zxid: int


class Epochs(NamedTuple):
    accepted: int
    current: int


class BeginSnapshot(NamedTuple):
    """`tail` is the log after `zxid`; None for a leader's snapshot, which replaces the whole log."""

    zxid: int
    membership: bytes
    tail: tuple[Entry, ...] | None


class SnapshotChunk(NamedTuple):
    data: bytes


class FinishSnapshot(NamedTuple):
    pass


class SetAside(NamedTuple):
    """Keep the files in a folder, and go on as an empty directory."""

    why: str


# The disk carries these out in order, and reports how many are done.
DiskWrite: TypeAlias = Entry | Truncate | Epochs | BeginSnapshot | SnapshotChunk | FinishSnapshot | SetAside


class Unsynced(list[DiskWrite]):
    """Entries that are done once the kernel has them. The next sync takes them to the disk (rule 43)."""


class Recovered(NamedTuple):
    """What the disk held at start-up."""

    epochs: Epochs
    snapshot_zxid: int
    membership: EnsembleMembership | None  # the snapshot's
    chunks: Iterator[bytes]
    entries: Iterable[Entry]
    committed: int
    directory_id: int = 0  # 0 only while the directory has none


class Remains(NamedTuple):
    """The latest that can be read from files that may be damaged."""

    membership: EnsembleMembership | None
    epoch: int


class Timing(NamedTuple):
    """In seconds."""

    heartbeat: float
    sync_timeout: float  # a peer that is silent this long is gone
    init_timeout: float  # for a sync or a disk write that makes no progress
    finalize_wait: float  # for a better candidate to show up
