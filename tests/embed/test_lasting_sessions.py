"""With a directory alone, a session lasts as long as its process, and its client knows when it may not."""

import logging
import math
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import coordkit
from coordkit import sync
from tests.support.attached import alone, attachers, is_free, member_of, members_of
from tests.support.processes import PortReservations
from tests.support.waiting import eventually

slow = pytest.mark.slow
# It answers with the GIL in hand from the moment that it wakes, before its client can have heard anything.
STALL = """
import ctypes
held = zk.lock("/job").acquire()
print("held")
sys.setswitchinterval(60)
ctypes.PyDLL(None).getchar()
print(held.lost)
"""


@pytest.fixture(autouse=True)
def start(tmp_path):
    with attachers(tmp_path) as start:
        yield start


def stalled_holder(start, directory, options=""):
    process = start(STALL, repr(str(directory)), options=options)
    assert process.stdout.readline() == "held\n"
    process.send_signal(signal.SIGSTOP)
    return process


def wakes_knowing_its_loss(process):
    print(file=process.stdin, flush=True)
    process.send_signal(signal.SIGCONT)
    return {"True\n": True, "False\n": False}[process.stdout.readline()]


def test_a_timeout_is_granted_as_asked_and_by_default_there_is_none(tmp_path, caplog):
    for options in {}, {"timeout": 3600}, {"timeout": 0.9, "connect_timeout": 40}, {"timeout": 2_147_483}:
        with sync.attach(tmp_path, **options) as zk:
            assert zk.session_timeout == options.get("timeout", math.inf)
    assert "asked for" not in caplog.text
    with pytest.raises(coordkit.ConfigurationError, match="to 2147483, not 2592000"):
        sync.attach(tmp_path, timeout=30 * 86400)


def test_with_a_configuration_sessions_have_timeouts_and_one_cut_short_is_logged(tmp_path, caplog):
    with sync.attach(alone(tmp_path), timeout=3600, connect_timeout=40) as zk, sync.attach(tmp_path) as other:
        assert (zk.session_timeout, other.session_timeout) == (60, 10)
    (record,) = (record for record in caplog.records if "asked for" in record.message)
    assert record.levelno == logging.WARNING and "60 s, not the 3600 s" in record.message


def test_a_holder_is_told_of_an_operators_delete(tmp_path):
    with sync.attach(tmp_path) as zk, sync.attach(tmp_path) as operator:
        held = zk.lock("/job").acquire()
        operator.delete(held.path)
        assert held.wait_lost(10)


@slow
def test_a_stall_and_a_restart_cost_no_lock_unless_a_timeout_was_asked_for(start, tmp_path, request):
    process = stalled_holder(start, tmp_path)
    lock = [sys.executable, "-m", "coordkit", "lock", "--dir", tmp_path, "/command", "--"]
    command = subprocess.Popen(
        [*lock, "sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    request.addfinalizer(command.kill)
    command.stdout.readline()
    command.send_signal(signal.SIGSTOP)
    timed = start("zk.create('/timed', ephemeral=True); print(); input()", options="timeout=11")
    timed.stdout.readline()
    timed.send_signal(signal.SIGSTOP)
    member_of(tmp_path).kill()
    with sync.attach(tmp_path) as zk, zk.lock("/idle") as held:
        zxid = zk.set("/idle", b"").mzxid
        eventually(lambda: not zk.exists("/timed"))
        assert zk.set("/idle", b"").mzxid - zxid <= 3 and not held.lost  # the expiry, and no confirmations
        assert not is_free(zk)
        assert not wakes_knowing_its_loss(process)
        assert is_free(zk, 5)
        command.send_signal(signal.SIGCONT)
        command.communicate(b"\n", timeout=20)
        assert command.returncode == 0


@slow
@pytest.mark.parametrize(
    ("copied", "options"),
    [(False, ""), (True, ""), (False, "timeout=3600")],
    ids=["removed", "replaced by a copy", "removed within a timeout"],
)
def test_a_stalled_holder_knows_at_once_that_its_directory_has_gone(start, tmp_path, copied, options):
    process = stalled_holder(start, directory := tmp_path / "d", options)
    directory.rename(tmp_path / "old")
    if copied:
        shutil.copytree(tmp_path / "old", directory, ignore=shutil.ignore_patterns("clients", "control"))
    with sync.attach(directory) as zk:
        assert is_free(zk, 5)
        assert wakes_knowing_its_loss(process)


@slow
def test_a_stalled_holder_knows_at_once_that_its_directory_was_emptied_of_files(start, tmp_path):
    process = stalled_holder(start, tmp_path)
    for file in filter(os.path.isfile, list(tmp_path.iterdir())):
        file.unlink()
    eventually(lambda: not members_of(tmp_path))
    with sync.attach(tmp_path) as zk:
        assert is_free(zk, 5)
        assert wakes_knowing_its_loss(process)


@slow
@pytest.mark.parametrize("removed", [True, False], ids=["removed", "taken by open_member"])
def test_a_stalled_holders_command_is_stopped_once_its_session_is_not_kept(tmp_path, request, removed):
    lock = [sys.executable, "-m", "coordkit", "lock", "--dir", directory := tmp_path / "d", "/job", "--"]
    process = subprocess.Popen([*lock, "sh", "-c", "echo $$; exec sleep 600"], stdout=subprocess.PIPE)
    request.addfinalizer(process.kill)
    command = int(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    member_of(directory).kill()
    eventually(lambda: not members_of(directory))
    assert psutil.pid_exists(command)
    if removed:
        shutil.rmtree(directory)
    else:
        sync.open_member(alone(directory)).close()
    eventually(lambda: not psutil.pid_exists(command))
    process.send_signal(signal.SIGCONT)
    process.communicate(timeout=30)
    assert process.returncode == 76


@slow
def test_a_member_that_cannot_see_who_lives_withdraws_the_promise_first(start, tmp_path):
    process = stalled_holder(start, tmp_path)
    member_of(tmp_path).kill()
    eventually(lambda: not members_of(tmp_path))
    with sync.open_member(alone(tmp_path)):
        assert wakes_knowing_its_loss(process)


@slow
def test_a_lone_member_keeps_the_promise_until_it_has_company(tmp_path):
    ports = PortReservations()
    peers = {1: f"127.0.0.1:{ports.take()}", 2: f"127.0.0.1:{ports.take()}:observer"}
    with sync.attach(directory := tmp_path / "1") as zk:
        held = zk.lock("/job").acquire()
        with sync.attach(alone(directory, peers={1: peers[1]}), connect_timeout=40):
            zk.set("/job", b"", guard=held)
            with sync.open_member(alone(tmp_path / "2", id=2, peers=peers, join=True)):
                command = [sys.executable, "-m", "coordkit", "members", "add", f"2={peers[2]}"]
                subprocess.run(
                    command, env={**os.environ, "COORDKIT_DIR": str(directory)}, timeout=50, check=True
                )
                assert held.wait_lost(10)
                eventually(lambda: zk.state == coordkit.State.CONNECTED and zk.session_timeout == 10)
    ports.close()
