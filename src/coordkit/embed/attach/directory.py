"""The files and sockets through which attachers and their member find each other."""

import contextlib
import io
import json
import os
import re
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from coordkit.base import lifelines
from coordkit.embed.attach.choice import Attacher
from coordkit.errors import ConfigurationError, StartupError

if sys.platform != "win32":
    import fcntl

RUNNING, CLIENTS, CONTROL, SETTINGS, PASSWORD = "running", "clients", "control", "settings", "password"
STARTING = "starting"
_ATTACHER = ".attacher"
_CONNECT_STRING = r"[^/~]+:[0-9]+(/.*)?"
_MAX_SOCKET_PATH_BYTES = 100  # the systems' limits are from 104 to 108
_SESSION_LINE = b"%016x %32s\n"  # of one length, so that it can be overwritten


class SharedDirectory:
    """A data directory, as attachers and their member see it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if sys.platform == "win32":
            raise StartupError("attach needs a POSIX system; use open_member")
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
        if os.geteuid() == 0 and (owner := os.stat(self.path).st_uid) and not os.path.isdir(self._private):
            raise _belongs_to(owner)
        os.makedirs(self._private, 0o700, exist_ok=True)
        self._check_owner()
        os.chmod(self._private, 0o700)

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
        if (owner := os.lstat(self._private).st_uid) != os.geteuid():
            raise _belongs_to(owner)

    @contextlib.contextmanager
    def socket_path(self, name: str) -> Iterator[str]:
        """A path to the socket that is short enough to bind or connect to."""
        self._check_owner()
        with contextlib.ExitStack() as stack:
            if len(os.fsencode(self.file(name))) <= _MAX_SOCKET_PATH_BYTES:
                folder = self._private
            elif sys.platform == "linux":
                stack.callback(os.close, descriptor := os.open(self._private, os.O_PATH))
                folder = f"/proc/self/fd/{descriptor}"
            else:
                os.symlink(self._private, folder := f"/tmp/coordkit-{os.urandom(8).hex()}")
                stack.callback(os.unlink, folder)
            yield os.path.join(folder, name)

    def connect(self, name: str) -> socket.socket:
        """It never waits: a local socket accepts or refuses at once."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)
            with self.socket_path(name) as path:
                connection.connect(path)
        except BaseException:
            connection.close()
            raise
        return connection

    def listen_early(self) -> socket.socket:
        """Until the member can answer, attachers wait on this control socket and start no other."""
        listener = socket.socket(socket.AF_UNIX)
        try:
            with self.socket_path(CONTROL) as path:
                Path(path).unlink(missing_ok=True)
                listener.bind(path)
            listener.listen(4096)
        except OSError as error:
            listener.close()
            raise StartupError(
                f"cannot make a Unix socket in {self._private}: {error.strerror or error}; the directory "
                "must be on a local disk, not on a folder shared with another machine or a container's host"
            ) from error
        return listener

    def has_member(self) -> bool:
        try:
            self.connect(CONTROL).close()
        except (FileNotFoundError, ConnectionError, BlockingIOError):
            return False
        return True

    def lock_running(self) -> io.FileIO | None:
        """The right to be the member, unless one is starting, running or stopping."""
        self._check_owner()
        file = open_private(self.file(RUNNING))
        if _try_lock(file, fcntl.LOCK_EX):
            return file
        file.close()
        return None

    def attacher_files(self) -> list[str]:
        return [self.file(name) for name in os.listdir(self._private) if name.endswith(_ATTACHER)]

    def _living_files(self) -> Iterator[bytes]:
        for path in self.attacher_files():
            with contextlib.suppress(FileNotFoundError, PermissionError), open(path, "rb", 0) as file:
                # It names a program to run, so one that was planted while the folder was open is ignored.
                if os.fstat(file.fileno()).st_uid == os.geteuid() and not _try_lock(file, fcntl.LOCK_SH):
                    yield file.readall()

    def living_attachers(self) -> list[Attacher]:
        return [Attacher(*map(_fields(text).__getitem__, Attacher._fields)) for text in self._living_files()]

    def living_sessions(self) -> set[int]:
        return {_session(text)[0] for text in self._living_files()}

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
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._stat = os.fstat(self._file.fileno())
            fields = {**attacher._asdict(), "home": _home(self._file)}
            with open(draft, "wb") as text:
                text.write(_SESSION_LINE % (0, b"") + json.dumps(fields).encode())
            os.rename(draft, self.path)  # only now, or the member could take it for a dead one's
        except BaseException:
            lifelines.release(self._file)
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def note_session(self, session_id: int, password: bytes) -> None:
        os.pwrite(self._file.fileno(), _SESSION_LINE % (session_id, password.hex().encode()), 0)

    def is_in_place(self) -> bool:
        """False once the directory has been removed, moved, or replaced by a copy."""
        return not is_gone(self.path, self._stat)

    def cut(self, *, session_ended: bool = False) -> None:
        """A session that has not ended is left in the file, for the member to end."""
        if not self._file.closed:  # as it is in a forked child
            if session_ended:  # or the member would change the directory after the last `close()`
                with contextlib.suppress(OSError):
                    os.unlink(self.path)
            fcntl.flock(self._file, fcntl.LOCK_UN)  # another client's supervised command may have a copy
            lifelines.release(self._file)


class Departure(NamedTuple):
    session_id: int  # its last, or 0
    password: bytes
    certain: bool  # otherwise this may be a copy of the file of an attacher that lives elsewhere


def wait_until_gone(path: str) -> Departure:
    """Block for as long as the attacher lives."""
    with open(path, "rb", 0) as file:
        seen_alive = not _try_lock(file, fcntl.LOCK_SH)
        fcntl.flock(file, fcntl.LOCK_SH)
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


def is_gone(path: str, original: os.stat_result | None = None) -> bool:
    """A file that cannot be looked at is not known to be gone."""
    try:
        found = os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return original is not None and not os.path.samestat(found, original)


def share_folder(path: Path) -> None:
    """Hold a shared lock on it until this process ends. It waits while a cleaner is at work there."""
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)


def _belongs_to(owner: int) -> PermissionError:
    return PermissionError(0, f"it belongs to user {owner}, and only that user can attach")


def open_private(path: str, flags: int = 0) -> io.FileIO:
    """Open or create it, for this user alone."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600)
    try:
        return io.FileIO(lifelines.duplicate(descriptor), "r+")
    finally:
        os.close(descriptor)


def _try_lock(file: io.FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
