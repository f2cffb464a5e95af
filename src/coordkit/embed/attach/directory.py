"""The files and sockets through which attachers and their member find each other."""

import contextlib
import io
import json
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from coordkit.base import lifelines, local_sockets, system
from coordkit.embed.attach.choice import Attacher
from coordkit.errors import ConfigurationError, StartupError

RUNNING, CLIENTS, CONTROL, SETTINGS, PASSWORD = "running", "clients", "control", "settings", "password"
STARTING = "starting"
_ATTACHER = ".attacher"
_CONNECT_STRING = r"[^/~]+:[0-9]+(/.*)?"
_SESSION_LINE = b"%016x %32s\n"  # of one length, so that it can be overwritten


class SharedDirectory:
    """A data directory, as attachers and their member see it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not (text := os.fspath(path)) or "\0" in text:
            raise ConfigurationError(f"{text!r} is not a directory's path")
        # Each machine would get a member of its own, and their locks would not exclude each other.
        if isinstance(path, str) and re.fullmatch(_CONNECT_STRING, path) and not os.path.isdir(path):
            raise ConfigurationError(
                f"{text!r} looks like hosts, as for connect() or --hosts; for a directory, write './{text}'"
            )
        self.path = os.path.realpath(os.path.expanduser(text))
        self.log_file = os.path.join(self.path, "member.log")
        self._private = os.path.join(self.path, "attach")

    def file(self, name: str) -> str:
        return os.path.join(self._private, name)

    def prepare(self) -> None:
        """Create what is missing, and make sure that no other user has a way in."""
        os.makedirs(self.path, 0o700, exist_ok=True)
        # Root could write there, and the owner could then use none of it.
        if system.is_root() and (owner := system.other_owner(self.path)) and not os.path.isdir(self._private):
            raise _belongs_to(owner)
        os.makedirs(self._private, 0o700, exist_ok=True)
        self._check_owner()
        system.restrict_folder(self._private)

    def check_exists(self) -> None:
        """Refuse a directory that no member has had. One that cannot be read is for `prepare` to refuse."""
        try:
            names = os.listdir(self.path)
        except FileNotFoundError:
            names = []
        except OSError:
            return
        if not {"attach", "identity"}.intersection(names):
            raise ConfigurationError(f"{self.path} holds no member's data")

    def _check_owner(self) -> None:
        if owner := system.other_owner(self._private):
            raise _belongs_to(owner)

    def socket_path(self, name: str) -> str:
        self._check_owner()
        return self.file(name)

    async def connect(self, name: str) -> socket.socket:
        return await local_sockets.connect(self.socket_path(name))

    def listen_early(self) -> socket.socket:
        """Until the member can answer, attachers wait on this control socket and start no other."""
        try:
            return system.listen_at(self.socket_path(CONTROL))[0]
        except OSError as error:
            raise StartupError(
                f"cannot make a Unix socket in {self._private}: {error.strerror or error}; the directory "
                "must be on a local disk, not on a folder shared with another machine or a container's host"
            ) from error

    def has_member(self) -> bool:
        return system.is_listening(self.socket_path(CONTROL))

    def lock_running(self) -> io.FileIO | None:
        """The right to be the member, unless one is starting, running or stopping."""
        self._check_owner()
        file = open_private(self.file(RUNNING))
        if system.try_lock(file, shared=False):
            return file
        file.close()
        return None

    def has_unfinished_file(self) -> bool:
        """Whether the member is writing a snapshot, after which it renames and removes files."""
        with contextlib.suppress(OSError):
            return any(re.fullmatch(r"snapshot\.\d+\.tmp", name) for name in os.listdir(self.path))
        return False

    def has_unneeded_member(self) -> bool:
        """Whether one is still there, although nobody is attached."""
        with contextlib.suppress(OSError), _read(self.file(RUNNING)) as file:
            return not self.living_attachers() and not system.try_lock(file, shared=True)
        return False

    def attacher_files(self) -> list[str]:
        return [self.file(name) for name in os.listdir(self._private) if name.endswith(_ATTACHER)]

    def _living_files(self) -> Iterator[bytes]:
        for path in self.attacher_files():
            with contextlib.suppress(FileNotFoundError, PermissionError), _read(path) as file:
                # It names a program to run, so one that was planted while the folder was open is ignored.
                if not system.other_owner(path) and not system.try_lock(file, shared=True):
                    yield file.readall()

    def living_attachers(self) -> list[Attacher]:
        return [Attacher(*map(_fields(text).__getitem__, Attacher._fields)) for text in self._living_files()]

    def living_sessions(self) -> set[int]:
        return {_session(text)[0] for text in self._living_files()}

    def living_habits(self) -> list[list[str] | None]:
        """None for an attacher of 0.2.0."""
        return [_fields(text).get("habits") for text in self._living_files()]

    def admin_login(self) -> tuple[str, str]:
        """The credentials of the member's super user."""
        with open(self.file(PASSWORD)) as file:
            return "digest", file.read()


class Lifeline:
    """An attacher's own file."""

    def __init__(self, directory: SharedDirectory, attacher: Attacher) -> None:
        self.path = directory.file(f"{os.getpid()}-{os.urandom(8).hex()}{_ATTACHER}")
        self._file = open_private(draft := self.path + ".new")
        lifelines.hold(self._file)
        try:
            system.try_lock(self._file, shared=False)  # nobody else knows of it
            self._stat = os.fstat(self._file.fileno())
            fields = {**attacher._asdict(), "home": _home(self._file), "habits": system.habits()}
            with open(draft, "r+b", opener=system.open_private) as text:
                text.write(_SESSION_LINE % (0, b"") + json.dumps(fields).encode())
            os.rename(draft, self.path)  # only now, or the member could take it for a dead one's
        except BaseException:
            lifelines.release(self._file)
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def note_session(self, session_id: int, password: bytes) -> None:
        self._file.seek(0)
        self._file.write(_SESSION_LINE % (session_id, password.hex().encode()))

    def is_in_place(self) -> bool:
        """False once the directory has been removed, moved, or replaced by a copy."""
        return not lifelines.is_gone(self.path, self._stat)

    def cut(self, *, session_ended: bool = False) -> None:
        """A session that has not ended is left in the file, for the member to end."""
        if not self._file.closed:  # as it is in a forked child
            if session_ended:  # or the member would change the directory after the last `close()`
                with contextlib.suppress(OSError):
                    os.unlink(self.path)
            system.unlock(self._file)  # another client's supervised command may have a copy
            lifelines.release(self._file)


class Departure(NamedTuple):
    session_id: int  # its last, or 0
    password: bytes
    certain: bool  # otherwise this may be a copy of the file of an attacher that lives elsewhere


def wait_until_gone(path: str) -> Departure:
    """Block for as long as the attacher lives."""
    with _read(path) as file:
        seen_alive = not system.try_lock(file, shared=True)
        system.wait_for_lock(file)
        session = _session(text := file.readall())
        return Departure(*session, seen_alive or _fields(text).get("home") == _home(file))


def _session(text: bytes) -> tuple[int, bytes]:
    try:
        session_id, password = text.partition(b"\n")[0].split()
        return int(session_id, 16), bytes.fromhex(password.decode())
    except ValueError:  # it never had one, or a power cut has emptied the file
        return 0, b""


def _fields(text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text.partition(b"\n")[2]))
    except ValueError:
        return {}


def _home(file: io.FileIO) -> list[object]:
    """What a copy of the file does not share, even on a clone of the whole disk."""
    stat, boot = os.fstat(file.fileno()), ""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return [stat.st_dev, stat.st_ino, boot or socket.gethostname()]


def _read(path: str) -> io.FileIO:
    return io.FileIO(path, opener=system.open_private)


def _belongs_to(owner: str) -> PermissionError:
    return PermissionError(0, f"it belongs to user {owner}, and only that user can attach")


def open_private(path: str, flags: int = 0) -> io.FileIO:
    """Open or create it, for this user alone."""
    descriptor = system.open_private(path, os.O_RDWR | os.O_CREAT | system.NO_FOLLOW | flags)
    try:
        return io.FileIO(system.duplicate(descriptor), "r+")
    finally:
        os.close(descriptor)
