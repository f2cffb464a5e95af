"""What a member does about damaged files or a wrong tree (rule 35).

A wrong tree is first rebuilt from the member's own disk. If a majority then contradicts it again, or if
the files are damaged, the member goes on probation: it runs as an empty one, and leaves its files alone.
A leader admits an empty member only once a quorum has committed an entry without it (rule 17). That is
the proof that the ensemble does not need those files, and only then are they set aside.
"""

import enum
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Protocol, TypeAlias

import attrs

from coordkit.errors import DamagedDataError, DivergedError, LaterFormatError, ProtocolError, WrongTreeError
from coordkit.member.settings import Settings
from coordkit.zab.interfaces import Recovered, Remains, SetAside
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.messages import Hello, Message, NewEpoch, ServerState, Status

if TYPE_CHECKING:
    from coordkit.member.core import MemberCore

REPEAT_SECONDS = 600.0  # a wrong tree within this time of a remedy shows that the remedy has failed
MAX_SET_ASIDE = 3  # folders; they outlast the process, so a supervisor's restarts cannot fill the disk

# For a link and a peer's message: what the member is to hear in its place. None closes the link.
Screen: TypeAlias = Callable[[int, Message], Message | None]


class Remedy(enum.StrEnum):
    REBUILD = "rebuild"
    REJOIN = "rejoin"


def next_remedy(failed: Remedy | None, *, outvoted: bool) -> Remedy | None:
    """For a wrong tree. None means that the member stops."""
    if failed is None:
        return Remedy.REBUILD
    return Remedy.REJOIN if failed is Remedy.REBUILD and outvoted else None


def others_can_serve(settings: Settings, stored: EnsembleMembership | None) -> bool:
    """Whether there may be a majority without this member. Its files and its settings may each be old."""
    if settings.discovery and settings.discovery.voters > 2:
        return True
    memberships = filter(None, (stored, EnsembleMembership(settings.servers)))
    return any(membership.is_quorum(membership.voters - {settings.id}) for membership in memberships)


def is_foreign(remains: Remains, leader: Status) -> bool:
    """A founding that nobody else logged counts too, since the damage may hide that it was committed."""
    return (remains.membership.ensemble_id if remains.membership else 0) not in (0, leader.ensemble_id)


def may_replace(remains: Remains, leader: Status) -> bool:
    """Whether this leader's history goes on from all that can be read of the member's."""
    return leader.established and not is_foreign(remains, leader) and leader.current_epoch >= remains.epoch


class Files(Protocol):
    """A member's storage."""

    def open(self, random_bytes: Callable[[int], bytes]) -> Recovered: ...

    def open_as_empty(self, random_bytes: Callable[[int], bytes]) -> Recovered:
        """Touches nothing. The first write must be a SetAside."""

    def remains(self) -> Remains: ...

    def set_aside_folders(self) -> list[str]: ...

    def next_folder(self) -> str: ...

    def close(self) -> None: ...


class Mender:
    """Makes a process's member, and makes it anew after a wrong tree."""

    def __init__(
        self,
        settings: Settings,
        files: Files,
        make_member: Callable[[Settings, Recovered, Callable[[int], bytes], float], "MemberCore"],
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self.done: Counter[Remedy] = Counter()
        self.folders = 0  # of files that were set aside, by earlier processes too
        self._settings = settings
        self._files = files
        self._make_member = make_member
        self._random_bytes = random_bytes
        self._remedy: Remedy | None = None  # the last one
        self._remedied_at = -inf

    def start(self, now: float) -> "MemberCore":
        """Raises DamagedDataError if the files are damaged, and the member cannot do without them."""
        self.folders = len(self._files.set_aside_folders())
        try:
            recovered = self._files.open(self._random_bytes)
            settings = attrs.evolve(self._settings, join=True) if self.folders else self._settings
            member = self._make_member(settings, recovered, self._random_bytes, now)
        except LaterFormatError:
            raise
        except DamagedDataError as error:
            return self._put_on_probation(error, now)
        except ProtocolError as error:
            return self._put_on_probation(DamagedDataError(f"its data cannot be read: {error}"), now)
        if self.folders:
            member.screen = partial(_shun_founders, member)
        return member

    def mend(self, error: WrongTreeError, now: float) -> "MemberCore":
        """The old member's disk writes must have ended. Raises DivergedError if it is to stop instead."""
        failed = self._remedy if now < self._remedied_at + REPEAT_SECONDS else None
        remedy = next_remedy(failed, outvoted=error.outvoted)
        if remedy is None:
            raise DivergedError(f"{error}, and that after mending itself. {_advice(error)}") from error
        self._files.close()
        if remedy is Remedy.REJOIN:
            return self._put_on_probation(DivergedError(f"{error}, even when rebuilt from its disk"), now)
        member = self.start(now)
        self.note(remedy, member.now)
        member.fresh_until = now + REPEAT_SECONDS
        member.report(f"{error}, so it rebuilds from its own disk", warning=True)
        return member

    def note(self, remedy: Remedy, now: float) -> None:
        self.done[remedy] += 1
        self.folders += remedy is Remedy.REJOIN
        self._remedy, self._remedied_at = remedy, now

    def _put_on_probation(self, error: DamagedDataError | DivergedError, now: float) -> "MemberCore":
        files, settings = self._files, self._settings
        files.close()
        remains = files.remains()
        if not others_can_serve(settings, remains.membership):
            raise error
        if len(folders := files.set_aside_folders()) >= MAX_SET_ASIDE:
            raise type(error)(
                f"{error}. It has set its files aside {len(folders)} times already, so suspect this machine. "
                f"To let it mend itself again, move away {', '.join(folders)}"
            )
        known = remains.membership.servers if remains.membership and not settings.discovery else {}
        settings = attrs.evolve(settings, join=True, servers={**known, **settings.servers})
        member = self._make_member(settings, files.open_as_empty(self._random_bytes), self._random_bytes, now)
        member.probation = Probation(self, member, str(error), remains, files.next_folder())
        member.screen = member.probation.screen
        member.report(member.probation.problem, warning=True)
        return member


def _shun_founders(member: "MemberCore", link: int, message: Message) -> Message | None:
    """What it has set aside may be all that is left of its ensemble, so no founder hears that it is empty."""
    if member.history.founded:
        member.screen = None
    elif isinstance(message, Hello) and not message.founded:
        return None
    return message


def _advice(error: WrongTreeError) -> str:
    if error.tied:
        return (
            "Either side may be the right one, so keep every data directory as it is. "
            "Start the absent voters, and then this member: a majority will decide"
        )
    return "Suspect this machine's memory. Its files are as they were"


class Probation:
    """To the others the member is down, since it answers no call. So it counts for nothing in any vote."""

    def __init__(self, mender: Mender, member: "MemberCore", why: str, remains: Remains, folder: str) -> None:
        self._mender = mender
        self._member = member
        self._why = why
        self.remains = remains
        self._folder = folder
        self.problem = (
            f"{why}. It leaves its files as they are, and waits until a majority of its own ensemble "
            "serves without it. Then it will set them aside, and copy the tree. If no majority can "
            "come back, recover from a member whose files pass `coordkit check`, or restore a backup"
        )

    def screen(self, link: int, message: Message) -> Message | None:
        if isinstance(message, Hello):
            return None
        if isinstance(message, Status) and not may_replace(self.remains, message):
            if message.established and is_foreign(self.remains, message):
                self._name_stranger(message.vote)
            return message._replace(state=ServerState.LOOKING, established=False, can_lead=False)
        if isinstance(message, NewEpoch):
            # A leader that is not yet established admits empty members without any proof.
            contact = self._member.peer.mesh.dialled.get(link)
            if not (contact and contact.status and contact.status.established):
                return None
            self._end(contact.id)
        return message

    def _name_stranger(self, leader: int) -> None:
        problem = f"{self._why}. It cannot mend itself, since member {leader} holds another ensemble's data"
        if problem != self.problem:
            self.problem = problem
            self._member.report(problem, warning=True)

    def _end(self, leader: int) -> None:
        member, member.probation = self._member, None
        member.screen = partial(_shun_founders, member)
        member.history.write(SetAside(self._why))
        member.report(
            f"a majority serves under leader {leader}, so it sets its files aside in {self._folder}, "
            "and rejoins empty",
            warning=True,
        )
        self._mender.note(Remedy.REJOIN, member.now)
