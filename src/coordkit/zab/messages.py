"""What members say to each other, and its encoding.

A member dials every other. Over the link that it dialled it learns that peer's Status and, if the
peer leads, follows it. A follower that leaves closes the link, so no message outlives its role.

Releases mix. A link speaks the lower of the versions in its Hello and its first Status, so the layouts of
those two never change. A later version adds types of message, and sends them only where they are spoken.
"""

import enum
from collections.abc import Iterable
from struct import Struct
from typing import Any, NamedTuple, TypeAlias, get_args

from coordkit.errors import ProtocolError

PROTOCOL_VERSION = 3
CONFIRMING_VERSION = 3  # adds AskLatest, Latest, Confirm and Confirmed
OLDEST_PROTOCOL_VERSION = 2
MAX_HELLO_BYTES = 1024
MAX_MESSAGE_BYTES = 80 << 20


class ServerState(enum.IntEnum):
    LOOKING = 0
    FOLLOWING = 1
    LEADING = 2
    OBSERVING = 3


class Hello(NamedTuple):
    version: int  # the newest that the sender speaks
    sender: int
    recipient: int
    directory_id: int
    incarnation: int  # random for each start of a process
    founded: bool
    oldest_version: int
    address: bytes


class Status(NamedTuple):
    """Sent to everyone who has dialled in, on each change and for each Poll."""

    state: int
    vote: int  # the favoured candidate or the leader; NOBODY if there is none
    established: bool
    can_lead: bool
    accepted_epoch: int
    current_epoch: int
    last_zxid: int
    ensemble_id: int
    founded: bool  # the ensemble id is known to be committed
    directory_id: int
    incarnation: int
    version: int  # the newest that the sender speaks
    leader_address: bytes


NOBODY = -1


class Poll(NamedTuple):
    pass


class Join(NamedTuple):
    accepted_epoch: int
    current_epoch: int
    last_zxid: int
    ensemble_id: int
    founded: bool


class NewEpoch(NamedTuple):
    epoch: int


class AckEpoch(NamedTuple):
    pass


class Diff(NamedTuple):
    """Entries follow, starting after the follower's last."""


class Trunc(NamedTuple):
    """Entries follow, starting after `zxid`; the follower drops what it has beyond."""

    zxid: int


class Snap(NamedTuple):
    zxid: int
    membership: bytes


class SnapChunk(NamedTuple):
    data: bytes


class SnapEnd(NamedTuple):
    pass


class Entry(NamedTuple):
    """A batch of writes, numbered up to `zxid`, or one membership. The unit of the log."""

    previous: int
    zxid: int
    committed: int  # as known when it was proposed; lets a restart apply that much at once
    is_membership: bool
    payload: bytes


class NewLeader(NamedTuple):
    pass


class AckNewLeader(NamedTuple):
    pass


class UpToDate(NamedTuple):
    """Serve once `zxid` is applied. Anything forwarded earlier and not applied by then is lost."""

    zxid: int
    applied: int  # the leader's last applied zxid, at which a member's state must have `digest` to serve
    digest: int


class Ack(NamedTuple):
    zxid: int
    received_bytes: int


class Commit(NamedTuple):
    """`once_logged` is on the leader's disk, and with this follower's disk that makes a quorum."""

    zxid: int
    once_logged: int


class Forward(NamedTuple):
    writes: int
    payload: bytes


class Ping(NamedTuple):
    pass


class Pong(NamedTuple):
    note: bytes


class HandOver(NamedTuple):
    successor: int


class AbsentVoters(NamedTuple):
    """The voters that do not serve under this leader, as ids between spaces. Sent on each change."""

    ids: bytes


class LeaderHistory(NamedTuple):
    """Comes before Diff, Trunc or Snap, so that a follower with another history keeps it, and stops."""

    last_zxid: int
    membership: bytes  # the latest, for its lineage


class Differs(NamedTuple):
    """The follower's state at `zxid` was not the leader's, so it must stop."""

    zxid: int


class OwnLine(NamedTuple):
    """A follower's server line, as it is configured. After a newline: where it found the leader."""

    text: bytes


class Card(NamedTuple):
    """Who answers here. Members with `discover` send it for any Hello, and again on each change."""

    id: int
    stopping: bool
    roster: int  # names the members that it would found an ensemble with; 0 if it would found none


class AckAlsoTo(NamedTuple):
    """That member's client waits for `zxid`, so send it a Logged with each Ack until then."""

    member: int
    zxid: int


class Logged(NamedTuple):
    """The sender has that leader's epoch on its disk, and its log up to `zxid`."""

    epoch: int
    leader_incarnation: int
    zxid: int


class AskLatest(NamedTuple):
    """For the syncs that have come to a follower. It asks again only after the answer."""


class Latest(NamedTuple):
    """Nothing after `zxid` was committed when AskLatest came. Or it is USE_THE_LOG."""

    zxid: int


USE_THE_LOG = 0


class Confirm(NamedTuple):
    round: int


class Confirmed(NamedTuple):
    """The sender still follows."""

    round: int


# The position in this union is the type's number on the wire: only append.
Message: TypeAlias = (
    Hello
    | Status
    | Poll
    | Join
    | NewEpoch
    | AckEpoch
    | Diff
    | Trunc
    | Snap
    | SnapChunk
    | SnapEnd
    | Entry
    | NewLeader
    | AckNewLeader
    | UpToDate
    | Ack
    | Commit
    | Forward
    | Ping
    | Pong
    | HandOver
    | AbsentVoters
    | LeaderHistory
    | Differs
    | OwnLine
    | Card
    | AckAlsoTo
    | Logged
    | AskLatest
    | Latest
    | Confirm
    | Confirmed
)


class Codec:
    """Frames for records whose fields are ints and bools, then at most one bytes field."""

    def __init__(self, kinds: Iterable[Any]) -> None:
        self._by_kind: dict[type, tuple[int, Struct, bool]] = {}
        self._by_number: dict[int, tuple[Any, Struct, bool]] = {}
        for number, kind in enumerate(kinds):
            fields = list(kind.__annotations__.values())
            fixed = "".join("?" if field is bool else "q" for field in fields if field is not bytes)
            self._by_kind[kind] = number, Struct(">iB" + fixed), bytes in fields
            self._by_number[number] = kind, Struct(">x" + fixed), bytes in fields

    def frame(self, record: tuple[Any, ...]) -> bytes:
        number, layout, has_tail = self._by_kind[type(record)]
        if has_tail:
            tail: bytes = record[-1]
            return layout.pack(layout.size - 4 + len(tail), number, *record[:-1]) + tail
        return layout.pack(layout.size - 4, number, *record)

    def parse(self, body: bytes) -> Any:
        if not body or body[0] not in self._by_number:
            raise ProtocolError("a record has an unknown type")
        kind, layout, has_tail = self._by_number[body[0]]
        if len(body) < layout.size or (len(body) > layout.size and not has_tail):
            hint = "; is it from coordkit 0.1.0, which cannot mix with later ones?" if kind is Hello else ""
            raise ProtocolError(f"a {kind.__name__} record has the wrong size{hint}")
        fields = layout.unpack_from(body)
        return tuple.__new__(kind, (*fields, body[layout.size :]) if has_tail else fields)


MESSAGES = Codec(get_args(Message))
