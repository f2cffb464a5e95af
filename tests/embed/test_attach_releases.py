"""Attachers of the last release and of this one, in one directory."""

import math
import os
import re
import signal
import subprocess
import sys

import pytest

from coordkit import sync
from tests.support.attached import attachers, holder, is_free, member_of, members_of, still_holds
from tests.support.releases import released_source
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
REPORT = "print(zk.session_timeout); input()"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    source = released_source("0.2.0", tmp_path_factory.mktemp("release"))
    return {"env": {**os.environ, "PYTHONPATH": str(source)}, "options": "timeout=40"}


@pytest.fixture(autouse=True)
def start(tmp_path):
    with attachers(tmp_path) as start:
        yield start


def runs_old(member, old):
    return old["env"]["PYTHONPATH"] in member.environ()["PYTHONPATH"]


def test_the_old_release_first_and_then_a_rollback(start, tmp_path, old):
    process, first = holder(start, **old), member_of(tmp_path)
    subprocess.run(
        [sys.executable, "-m", "coordkit", "create", "/a", "--dir", tmp_path], check=True, timeout=50
    )
    assert member_of(tmp_path) == first and runs_old(first, old)
    with sync.attach(tmp_path) as zk:
        assert not runs_old(second := member_of(tmp_path, other_than=first), old)
        assert zk.session_timeout == math.inf and not is_free(zk) and still_holds(process)
    assert runs_old(member_of(tmp_path, other_than=second), old) and still_holds(process)


def test_this_release_first(start, tmp_path, old):
    process, first = holder(start), member_of(tmp_path)
    waiter = start("print(); zk.lock('/job').acquire(); print('held'); input()", **old)
    waiter.stdout.readline()
    assert member_of(tmp_path) == first
    process.send_signal(signal.SIGSTOP)
    first.kill()  # so that the old attacher starts the next, with this release's library
    with sync.attach(tmp_path) as zk:
        assert not runs_old(member_of(tmp_path, other_than=first), old)
        process.send_signal(signal.SIGCONT)
        assert still_holds(process)
        process.kill()
        assert waiter.stdout.readline() == "held\n" and not is_free(zk)
        waiter.kill()
        assert is_free(zk, 15)


def test_the_old_release_outlives_this_one_which_came_first(start, tmp_path, old):
    with sync.attach(tmp_path) as zk, zk.lock("/orders", key="a"):
        process, first = holder(start, **old), member_of(tmp_path)
    second = member_of(tmp_path, other_than=first)
    assert runs_old(second, old) and still_holds(process)
    second.kill()
    assert runs_old(member_of(tmp_path, other_than=second), old) and still_holds(process)


def test_the_old_release_alone_is_refused_newer_data_until_a_command_lets_it_in(start, tmp_path, old):
    with sync.attach(tmp_path) as zk:
        zk.create("/kept", b"whole")
    eventually(lambda: not members_of(tmp_path))
    read = "print(zk.get('/kept')[0]); input()"
    assert "follows version 3 of the rules" in start(read, **old, stderr=subprocess.PIPE).stderr.read()
    lock = [
        sys.executable,
        "-m",
        "coordkit",
        "lock",
        "--dir",
        tmp_path,
        "/job",
        "--",
        "sh",
        "-c",
        "echo; read _",
    ]
    with subprocess.Popen(lock, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        first, reader = member_of(tmp_path), start(read, **old)
        assert runs_old(member_of(tmp_path, other_than=first), old)
        command.communicate(b"\n", timeout=20)
        assert command.returncode == 0
    reader.communicate("\n", timeout=20)
    eventually(lambda: not members_of(tmp_path))
    assert start(read, **old).stdout.readline() == "b'whole'\n"


def test_a_member_of_the_old_release_keeps_a_lasting_session(start, tmp_path, old):
    rival = start("zk.create('/job'); print(); input(); print(zk.get_children('/job'))", **old)
    rival.stdout.readline()
    process = start(
        "held = zk.lock('/job').acquire(); print(); input(); zk.set('/job', b'', guard=held); " + REPORT
    )
    process.stdout.readline()
    new_member = member_of(tmp_path)
    # From here on its library passes for an older one, so the member goes back to the old release.
    (file,) = tmp_path.glob(f"attach/{process.pid}-*.attacher")
    file.write_bytes(re.sub(rb'"library": \[\d+, \d+', b'"library": [0, 0', file.read_bytes()))
    assert runs_old(member_of(tmp_path, other_than=new_member), old)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "inf\n"  # as that member has just granted it
    process.kill()
    eventually(lambda: not file.exists())
    print(file=rival.stdin, flush=True)
    assert rival.stdout.readline() == "[]\n"
