import json
import signal
import sys

import psutil
import pytest

from tests.support.processes import ProcessEnsemble
from tests.support.waiting import eventually

# It and its child ignore SIGTERM and hold standard output, so the end of that shows that both are gone.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 45 & echo $COORDKIT_LOCK_NODE; wait"]


def test_the_command_gets_the_token_and_its_exit_code_is_passed_on(area, spawn):
    script = "echo $COORDKIT_LOCK_TOKEN $COORDKIT_LOCK_NODE; read code; exit $code"
    process = spawn("lock", "/job", "--identifier", "me", "--", "sh", "-c", script)
    token, node = process.stdout.readline().split()
    assert int(token) == area.exists(node).czxid
    assert area.Lock("/job").contenders() == ["me"]
    assert process.communicate("42\n", timeout=20) == ("", "")
    assert (process.returncode, area.exists(node)) == (42, None)


def test_a_taken_lock_and_a_missing_program(area, cli, tmp_path):
    with area.ReadLock("/job"):
        for wait in (0, 0.05):
            cli("lock", "/job", "--wait", wait, "--", "touch", tmp_path / "ran", code=75)
        assert not (tmp_path / "ran").exists()
        cli("lock", "/job", "--shared", "--", "touch", tmp_path / "ran")
        assert (tmp_path / "ran").exists()
    assert "cannot run" in cli("lock", "/job", "--", tmp_path / "missing", code=127).stderr
    assert area.get_children("/job") == []


def test_losing_the_lock_stops_the_command_and_its_children(area, spawn):
    process = spawn("lock", "/job", "--", *STUBBORN)
    area.delete(process.stdout.readline().strip())
    _, errors = process.communicate(timeout=20)
    assert process.returncode == 76
    assert "no longer held" in errors


def test_the_command_dies_with_a_killed_coordkit(area, spawn):
    process = spawn("lock", "/job", "--", *STUBBORN)
    assert process.stdout.readline().startswith("/job/")
    process.kill()
    assert process.communicate(timeout=20) == ("", "")


# Each leaves the command's process group: for one of its own, for a session, and as an orphan.
ESCAPES = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
ready, done = os.pipe()
for escape in (os.setpgrp, os.setsid, lambda: (os.setsid(), os.fork() and os._exit(0))):
    if os.fork() == 0:
        escape()
        os.write(done, b".")
        time.sleep(45)
        os._exit(0)
    os.read(ready, 1)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
print(os.environ["COORDKIT_LOCK_NODE"], flush=True)
time.sleep(45)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")
@pytest.mark.parametrize(("ending", "code"), [("loss", 76), ("SIGKILL", -9), ("SIGTERM", 143)])
def test_children_that_leave_the_process_group_are_stopped_too(area, spawn, ending, code):
    process = spawn("lock", "/job", "--", sys.executable, "-c", ESCAPES)
    node = process.stdout.readline().strip()
    family = psutil.Process(process.pid).children(recursive=True)
    if ending == "loss":
        area.delete(node)
    else:
        process.send_signal(signal.Signals[ending])
    assert process.wait(20) == code
    if ending != "SIGKILL":
        assert not [member for member in family if member.is_running()]
    process.communicate(timeout=20)


def test_the_command_dies_when_coordkit_and_its_watchdog_are_killed_together(area, spawn):
    process = spawn("lock", "/job", "--", *STUBBORN)
    assert process.stdout.readline().startswith("/job/")
    process.send_signal(signal.SIGSTOP)
    psutil.Process(process.pid).children()[0].kill()
    process.kill()
    assert process.communicate(timeout=20) == ("", "")


def test_children_left_behind_do_not_outlive_the_lock(area, spawn):
    process = spawn("lock", "/job", "--kill-after", 0, "--", "sh", "-c", "sleep 45 & echo started")
    assert process.communicate(timeout=20) == ("started\n", "")
    assert process.returncode == 0


def test_signals_are_forwarded(area, spawn):
    script = """
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"usr1\\n"))
os.write(1, b"ready\\n")
time.sleep(45)
"""
    process = spawn("lock", "/job", "--", sys.executable, "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGTSTP)
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "usr1\n"
    process.terminate()
    assert process.wait(20) == 128 + signal.SIGTERM


def test_a_waiter_that_is_terminated_leaves_the_line(area, spawn):
    with area.Lock("/job"):
        process = spawn("lock", "/job", "--", "echo", "ran")
        eventually(lambda: len(area.get_children("/job")) == 2)
        process.terminate()
        assert process.communicate(timeout=20) == ("", "")
        assert (process.returncode, len(area.get_children("/job"))) == (128 + signal.SIGTERM, 1)


@pytest.mark.slow
def test_the_command_is_stopped_when_the_ensemble_goes_silent(spawn, tmp_path):
    with ProcessEnsemble(tmp_path, 1) as ensemble:
        process = spawn("lock", "/job", "--hosts", ensemble.hosts, "--timeout", 2, "--", *STUBBORN)
        assert process.stdout.readline().startswith("/job/")
        ensemble.pause(1)
        process.communicate(timeout=20)
        assert process.returncode == 76


@pytest.mark.slow
def test_the_command_of_a_paused_coordkit_is_stopped_before_its_successor_starts(area, spawn):
    process = spawn("lock", "/job", "--timeout", 2, "--", *STUBBORN)
    assert process.stdout.readline().startswith("/job/")
    watchdog, *family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGSTOP)
    with area.Lock("/job"):
        assert family and watchdog.children(recursive=True) == []
    process.send_signal(signal.SIGCONT)
    assert process.wait(20) == 76


def test_locks_shows_holders_and_waiters(area, cli):
    line = [
        ("a__rlock__", b"r1"),
        ("_c_b-__READ__", b"r2"),
        ("c__lock__", b"w\x1b[2J"),
        ("d__rlock__", b"r3"),
    ]
    nodes = [
        area.create(f"/x/rw/{name}", who, ephemeral=True, sequence=True, makepath=True) for name, who in line
    ]
    area.create("/x/rw/other")
    with area.Lock("/mutex", "owner"):
        rows = json.loads(cli("locks", "--json").stdout)
    assert [(row["lock"], row["identifier"], row["state"], row["mode"]) for row in rows] == [
        ("/mutex", "owner", "holds", "exclusive"),
        ("/x/rw", "r1", "holds", "shared"),
        ("/x/rw", "r2", "holds", "shared"),
        ("/x/rw", "w\x1b[2J", "waits", "exclusive"),
        ("/x/rw", "r3", "waits", "shared"),
    ]
    assert [row["token"] for row in rows[1:]] == [area.exists(node).czxid for node in nodes]
    assert cli("locks", "/x/rw").stdout.splitlines()[3].endswith("w\\x1b[2J")
