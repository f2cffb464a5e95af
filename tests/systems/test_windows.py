"""What keeps other users out on Windows, where an attached member listens on a loopback port."""

import contextlib
import ctypes
import re
import socket
import sys
import threading

import pytest
import trio

import coordkit
from coordkit.base import local_sockets, system
from coordkit.server.local_listener import MAX_UNPROVEN

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with coordkit.sync.attach(directory := tmp_path_factory.mktemp("attached")):
        yield directory


def call(path):
    connection, target, _ = system.dial(str(path))
    connection.settimeout(60)
    connection.connect(target)
    return connection


@pytest.mark.parametrize("name", ["clients", "control"])
@pytest.mark.parametrize("words", [b"srvr", bytes(32)], ids=["command", "wrong"])
def test_a_caller_without_the_secret_hears_nothing(directory, name, words):
    with call(directory / "attach" / name) as stranger, contextlib.suppress(ConnectionError):
        stranger.sendall(words)
        assert stranger.recv(100) == b""


def test_silent_callers_keep_nobody_out(directory):
    with contextlib.ExitStack() as stack:
        first, *_ = [stack.enter_context(call(directory / "attach/clients")) for _ in range(MAX_UNPROVEN + 1)]
        assert first.recv(1) == b""
        with coordkit.sync.attach(directory) as zk:
            assert zk.exists("/")


def test_a_listener_without_the_secret_is_not_believed(tmp_path):
    def echo():
        with listener.accept()[0] as connection:
            connection.sendall(connection.recv(100))

    listener, _ = system.listen_at(path := str(tmp_path / "socket"))
    with listener:
        threading.Thread(target=echo, daemon=True).start()
        with pytest.raises(ConnectionRefusedError):
            trio.run(local_sockets.connect, path)
        assert system.is_listening(path)
    assert not system.is_listening(path)


def test_no_other_socket_can_take_the_members_port(directory):
    with call(directory / "attach/clients") as connection, socket.socket() as rival:
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with pytest.raises(OSError):
            rival.bind(connection.getpeername())


@pytest.mark.parametrize("name", ["attach", "attach/clients", "attach/password", "identity", "member.log"])
def test_only_this_user_and_the_system_have_rights(directory, name):
    from coordkit.base.system.windows_api import own_sids

    advapi32, dacl = ctypes.WinDLL("advapi32"), 4
    descriptor, size, text = ctypes.create_string_buffer(4096), ctypes.c_ulong(), ctypes.c_wchar_p()
    assert advapi32.GetFileSecurityW(str(directory / name), dacl, descriptor, 4096, ctypes.byref(size))
    to_text = advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert to_text(descriptor, 1, dacl, ctypes.byref(text), None)
    allowed = set(re.findall(r"\(A;[^)]*;([^;)]+)\)", text.value))
    assert allowed and allowed <= {own_sids()[0], "SY", "BA", "LA"}  # LA is the first administrator's own
