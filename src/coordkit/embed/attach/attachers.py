"""The member's view of its attachers: who lives, and whose session is to end."""

import contextlib
import os
from collections.abc import Callable
from functools import partial

from coordkit.base import lasting_promise
from coordkit.base.threads import start_thread
from coordkit.embed.attach.directory import Departure, SharedDirectory, wait_until_gone
from coordkit.server.driver import Driver


class Attachers:
    """For the reactor's thread alone. A thread for each attacher waits for its file's lock."""

    def __init__(self, directory: SharedDirectory, driver: Driver, on_departure: Callable[[], None]) -> None:
        self._directory = directory
        self._driver = driver
        self._call_soon = driver.reactor.call_soon
        self._on_departure = on_departure
        self._watched: set[str] = set()
        self._gone: dict[str, Departure] = {}  # each file stays until its session has ended

    @property
    def any_left(self) -> bool:
        return bool(self._watched)

    @property
    def settled(self) -> bool:
        """Whether the sessions of all who have gone are over."""
        return not self._gone

    @property
    def _alone(self) -> bool:
        return self._driver.member.history.membership.servers.keys() == {self._driver.id}

    def review_promise(self) -> None:
        """Another member cannot see who lives here, and may come to lead."""
        if not self._alone:
            lasting_promise.withdraw(self._directory.path)

    def owner_lives(self, session_id: int) -> bool:
        try:
            self.review_promise()
            return self._alone and session_id in self._directory.living_sessions()
        except OSError:  # unknown is not dead
            return True

    def look_for_new(self) -> bool:
        """Whether there were any."""
        new = set(self._directory.attacher_files()) - self._watched - self._gone.keys()
        for path in new:
            self._watched.add(path)
            start_thread("coordkit-attacher", partial(self._wait_for, path))
        return bool(new)

    def _wait_for(self, path: str) -> None:
        try:
            departure = wait_until_gone(path)
        except FileNotFoundError:  # it has closed its session
            self._call_soon(partial(self._note_gone, path, Departure(0, b"", True)))
        except OSError:  # unknown is not dead; the next look tries again
            self._call_soon(partial(self._watched.discard, path))
        else:
            self._call_soon(partial(self._note_gone, path, departure))

    def _note_gone(self, path: str, departure: Departure) -> None:
        self._watched.discard(path)
        self._gone[path] = departure
        self._end_session(path)
        self._on_departure()

    def end_sessions(self) -> None:
        """Call this now and then: a request to end one is lost if the leader changes."""
        for path in list(self._gone):
            self._end_session(path)

    def _end_session(self, path: str) -> None:
        member = self._driver.member
        if not member.peer.role.serving:
            return
        session_id, password, certain = self._gone[path]
        known = member.machine.state.sessions.get(session_id)
        # After a restore the id may be another's. A copy of a lone member's directory has its own sessions.
        if known and known.password == password and (certain or self._alone):
            member.expire_session(session_id)
        else:
            del self._gone[path]
            with contextlib.suppress(OSError):  # on Windows, also if its removal has begun
                os.unlink(path)
