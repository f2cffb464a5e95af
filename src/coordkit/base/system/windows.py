"""Windows. What each name is for is said in posix.py."""

import sys

assert sys.platform == "win32"

import contextlib
import io
import msvcrt
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from coordkit.base.system import windows_api as api
from coordkit.errors import ConfigurationError

SINCE_BOOT = None  # the loops' own clock counts a suspend
machine_time: Callable[[], float] = partial(time.monotonic)  # out of freezegun's sight


# Processes


def pythons_below(prefix: str) -> list[str]:
    return [os.path.join(prefix, "Scripts", "python.exe"), os.path.join(prefix, "python.exe")]


def apart(handles: Sequence[int], *, keeps_terminal: bool) -> dict[str, Any]:
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return {
        "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)}),
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP
        | (0 if keeps_terminal else subprocess.CREATE_NO_WINDOW),
        # `Popen` hands on all three streams only if it is given one.
        "stdin": 0 if keeps_terminal and sys.__stdin__ else subprocess.DEVNULL,
    }


def handle_of(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor)


def leave_parent(start_again: Callable[..., object] | None) -> None:
    assert start_again
    flags = subprocess.NORMAL_PRIORITY_CLASS
    try:
        start_again(stdout=1, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:  # the starter's job lets nobody out, so another attacher may have to restart it
        start_again(stdout=1, creationflags=flags)
    os._exit(0)


def shed_habits() -> None:
    """`leave_parent` has done it."""


def habits() -> list[str]:
    return []


def check_command(argv: Sequence[str]) -> None:
    is_batch = argv[0].rstrip(". ").lower().endswith((".bat", ".cmd"))
    if is_batch and (found := re.search(r'["%!^&|<>\r\n]', "".join(argv))):
        raise ConfigurationError(f"cmd.exe runs {argv[0]}, and would act on the {found[0]!r} in its command")


# Files

CAN_REMOVE_OPEN_FILES = False
NO_FOLLOW = 0  # it takes a privilege to make a link
open_private = api.open_private
restrict_folder = api.restrict
duplicate = os.dup


def other_owner(path: str) -> str | None:
    return None if (owner := api.owner_of(path)) in api.own_sids() else owner


def is_root() -> bool:
    return False


# Locks. They keep readers out here, so they lie far past a file's end. A child does not inherit one with the
# file, and takes the second byte instead.

_OWNERS_BYTE, _HEIRS_BYTE = 1 << 30, (1 << 30) + 1


def try_lock(file: io.FileIO, *, shared: bool) -> bool:
    return api.lock_byte(handle_of(file.fileno()), _OWNERS_BYTE, shared=shared, wait=False)


def inherit_lock(handle: int) -> None:
    api.lock_byte(handle, _HEIRS_BYTE, shared=True, wait=True)


def wait_for_lock(file: io.FileIO) -> None:
    api.lock_byte(handle := handle_of(file.fileno()), _OWNERS_BYTE, shared=True, wait=True)
    api.lock_byte(handle, _HEIRS_BYTE, shared=False, wait=True)
    api.unlock_byte(handle, _HEIRS_BYTE)


def unlock(file: io.FileIO) -> None:
    api.unlock_byte(handle_of(file.fileno()), _OWNERS_BYTE)


def share_folder(path: str | os.PathLike[str]) -> None:
    """No cleaner here looks for that."""


# Sockets. Python has no Unix sockets here, so the path is a private file with a loopback port and a secret.
# It is locked while somebody listens, because Windows takes seconds to refuse a connection.

_PORT_BYTES, _SECRET_BYTES = 2, 64


class _Listener(socket.socket):
    file: io.FileIO | None = None

    def close(self) -> None:
        if self.file:
            self.file.close()
        super().close()


def listen_at(path: str) -> tuple[socket.socket, bytes]:
    secret = os.urandom(_SECRET_BYTES)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_Listener())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        listener.bind(("127.0.0.1", 0))
        listener.listen(socket.SOMAXCONN)
        listener.file = io.FileIO(open_private(path, os.O_RDWR | os.O_CREAT), "r+")
        api.restrict(path)  # it may be a copy, with the rights of its new folder
        listener.file.write(listener.getsockname()[1].to_bytes(_PORT_BYTES) + secret)
        api.lock_byte(handle_of(listener.file.fileno()), _OWNERS_BYTE, shared=True, wait=True)
        stack.pop_all()
    return listener, secret


def _read_if_locked(path: str) -> bytes:
    with io.FileIO(path, opener=open_private) as file:
        return b"" if try_lock(file, shared=False) else file.readall()


def dial(path: str) -> tuple[socket.socket, Any, bytes]:
    if len(record := _read_if_locked(path)) != _PORT_BYTES + _SECRET_BYTES:
        raise ConnectionRefusedError(f"nobody listens at {path}")
    connection = socket.socket()
    connection.setblocking(False)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection, ("127.0.0.1", int.from_bytes(record[:_PORT_BYTES])), record[_PORT_BYTES:]


def is_listening(path: str) -> bool:
    try:
        return bool(_read_if_locked(path))
    except FileNotFoundError:
        return False
