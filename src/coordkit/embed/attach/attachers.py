"""The member's view of its attachers: who lives, and whose session is to end."""

import contextlib
import os
from collections.abc import Callable
from functools import partial

from coordkit.base.threads import start_thread
from coordkit.embed.attach.directory import SharedDirectory, wait_until_gone
from coordkit.member.core import MemberCore


class Attachers:
    """For the reactor's thread alone. A thread for each attacher waits for its file's lock."""

    def __init__(
        self,
        directory: SharedDirectory,
        member: Callable[[], MemberCore],  # one that mends itself becomes another object
        call_soon: Callable[[Callable[[], None]], None],
        on_departure: Callable[[], None],
    ) -> None:
        self._directory = directory
        self._member = member
        self._call_soon = call_soon
        self._on_departure = on_departure
        self._watched: set[str] = set()
        self._gone: dict[str, tuple[int, bytes]] = {}  # each file stays until its session has ended

    @property
    def any_left(self) -> bool:
        return bool(self._watched)

    @property
    def settled(self) -> bool:
        """Whether the sessions of all who have gone are over."""
        return not self._gone

    def look_for_new(self) -> bool:
        """Whether there were any."""
        new = set(self._directory.attacher_files()) - self._watched - self._gone.keys()
        for path in new:
            self._watched.add(path)
            start_thread("coordkit-attacher", partial(self._wait_for, path))
        return bool(new)

    def _wait_for(self, path: str) -> None:
        try:
            session = wait_until_gone(path)
        except OSError:  # unknown is not dead; the next look tries again
            self._call_soon(partial(self._watched.discard, path))
        else:
            self._call_soon(partial(self._note_gone, path, session))

    def _note_gone(self, path: str, session: tuple[int, bytes]) -> None:
        self._watched.discard(path)
        self._gone[path] = session
        self._end_session(path)
        self._on_departure()

    def end_sessions(self) -> None:
        """Call this now and then: a request to end one is lost if the leader changes."""
        for path in list(self._gone):
            self._end_session(path)

    def _end_session(self, path: str) -> None:
        member = self._member()
        if not member.peer.role.serving:
            return
        session_id, password = self._gone[path]
        known = member.machine.state.sessions.get(session_id)
        if known and known.password == password:  # after a restore, the id may be another's
            member.expire_session(session_id)
        else:
            del self._gone[path]
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
