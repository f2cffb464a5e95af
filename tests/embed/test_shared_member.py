"""The attached member belongs to nobody: no attacher, command, copy or cleaner can hurt those who use it."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import coordkit
from coordkit import admin, sync
from tests.support.attached import alone, attachers, holder, is_free, member_of, members_of, still_holds
from tests.support.processes import PortReservations
from tests.support.waiting import eventually

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def start(tmp_path):
    with attachers(tmp_path) as start:
        yield start


def starts_in(directory):
    return (directory / "member.log").read_text().count("is the member of")


def second_install(folder):
    shutil.copytree(Path(coordkit.__file__).parent, folder / "coordkit", copy_function=shutil.copy)
    return {**os.environ, "PYTHONPATH": str(folder)}


def in_the_member(tmp_path, monkeypatch, code):
    """Has every member run `code` as it starts."""
    (tmp_path / "site/hook-1.dist-info").mkdir(parents=True)  # or the launcher leaves the folder out
    guard = "import os, sys\nif 'coordkit.embed.attach.member_process' in sys.orig_argv:\n    "
    (tmp_path / "site/sitecustomize.py").write_text(guard + code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.syspath_prepend(tmp_path / "site")


@slow
def test_only_an_attacher_with_other_code_restarts_the_member(start, tmp_path):
    process, environment = holder(start), second_install(tmp_path / "other")
    same = start("print(); input()", env=environment)
    same.stdout.readline()
    assert starts_in(tmp_path) == 1
    same.kill()

    environment = second_install(tmp_path / "patched")
    with open(tmp_path / "patched/coordkit/errors.py", "a") as source:
        source.write("# patched\n")
    command = [sys.executable, "-m", "coordkit", "ls", "/", "--dir", tmp_path]
    subprocess.run(command, env=environment, check=True, capture_output=True, timeout=50)
    assert starts_in(tmp_path) == 1

    start("print(); input()", env=environment).stdout.readline()
    assert starts_in(tmp_path) == 2 and still_holds(process)


@slow
def test_a_bad_configuration_is_found_while_the_member_still_works(tmp_path, monkeypatch, free_port):
    def no_such_name(host, *arguments, real=socket.getaddrinfo, **options):
        if "typo" in str(host):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    monkeypatch.setattr("coordkit.embed.attach.vetting.NAME_SECONDS", 0.3)
    (garbage := tmp_path / "garbage").write_text("garbage")
    peers = {1: f"127.0.0.1:{free_port()}"}
    with sync.attach(alone(tmp_path, peers=peers)) as zk, socket.create_server(("127.0.0.1", 0)) as taken:
        held = zk.lock("/job").acquire()
        for problem, settings in {
            "typo.invalid": {"peers": {1: "typo.invalid:2888"}, "insecure_peers": True},
            "clients.*the port is in use": {"client_address": taken.getsockname()},
            "metrics.*the port is in use": {"metrics_address": taken.getsockname()},
            "garbage": {"key_file": garbage},
            "missing": {"jaas_file": tmp_path / "missing"},
            "log_dir": {"log_dir": tmp_path / "logs"},
        }.items():
            with pytest.raises((coordkit.StartupError, coordkit.ConfigurationError), match=problem):
                sync.attach(alone(tmp_path, **{"peers": peers} | settings))
        assert starts_in(tmp_path) == 1
        with sync.attach(alone(tmp_path, peers=peers, max_sessions=50)):  # its port is the member's own
            assert starts_in(tmp_path) == 2
            zk.set("/job", b"", guard=held)


@slow
def test_a_starter_that_is_paused_holds_up_nobody(start, tmp_path):
    pause = """
import os, signal
from coordkit.embed.attach import attachment
attachment.launch = lambda *_: (print(), os.kill(os.getpid(), signal.SIGSTOP))
"""
    start("", before=pause).stdout.readline()
    with sync.attach(tmp_path, connect_timeout=30) as zk:
        assert is_free(zk, 5)


@slow
def test_forks_while_the_member_starts_hold_up_nobody(start, tmp_path):
    program = """
from tests.support.attached import member_of
held = zk.lock("/job").acquire()
for _ in range(3):
    member_of(PLACE).kill()
    for _ in range(8):
        time.sleep(0.002)
        if not os.fork():
            time.sleep(50)
            os._exit(0)
    zk.sync("/")
print(held.lost)
""".replace("PLACE", repr(str(tmp_path)))
    process = start(program, process_group=0, cwd=Path(__file__).parents[2])
    try:
        assert process.stdout.readline() == "False\n"
    finally:
        os.killpg(process.pid, signal.SIGKILL)


@slow
def test_attach_tries_again_when_its_member_is_killed_as_it_starts(tmp_path, monkeypatch):
    (lives := tmp_path / "lives").mkdir()
    die = f"for life in os.scandir({str(lives)!r}): os.rmdir(life); os.kill(os.getpid(), 9)"
    in_the_member(tmp_path, monkeypatch, die)
    for name in "ab":
        (lives / name).mkdir()
    with sync.attach(tmp_path / "d") as zk:
        assert zk.exists("/") and not list(lives.iterdir())
    for name in "abcdefgh":
        (lives / name).mkdir()
    with pytest.raises(coordkit.StartupError, match="killed"):
        sync.attach(tmp_path / "e")


def test_a_mount_without_sockets_is_refused_before_it_gets_any_data(tmp_path, monkeypatch):
    in_the_member(tmp_path, monkeypatch, "import socket; socket.socket.bind = lambda *_: os.read(-1, 1)")
    with pytest.raises(coordkit.StartupError, match=r"cannot make a Unix socket.*local disk"):
        sync.attach(tmp_path / "d")
    assert not (tmp_path / "d/identity").exists()


@slow
def test_a_copy_of_a_running_replica_ends_no_live_session(tmp_path):
    with contextlib.closing(PortReservations()) as ports, contextlib.ExitStack() as stack:
        peers = {n: f"127.0.0.1:{ports.take()};{ports.take()}" for n in (1, 2, 3)}
        configs = [alone(tmp_path / str(n), id=n, peers=peers) for n in peers]
        zk = stack.enter_context(sync.attach(configs[0], timeout=40))
        for config in configs[1:]:
            stack.enter_context(sync.open_member(config))
        with zk.lock("/job") as held:
            # The copy takes the place of the original's member, whose client carries on with the others.
            shutil.copytree(
                tmp_path / "1", tmp_path / "copy", ignore=shutil.ignore_patterns("clients", "control")
            )
            (copied,) = tmp_path.glob("copy/attach/*.attacher")
            (settings := tmp_path / "1/attach/settings").unlink()
            settings.mkdir()  # so that it cannot start again
            member_of(tmp_path).kill()
            with sync.attach(alone(tmp_path / "copy", peers=peers), connect_timeout=40) as other:
                eventually(lambda: not copied.exists())
                assert not is_free(other)
            zk.set("/job", b"", guard=held)


def test_a_live_directory_is_locked_against_cleaners_and_its_files_are_fresh(tmp_path):
    def is_locked():
        folder = os.open(tmp_path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)

    (tmp_path / "attach").mkdir()
    for old in (ours := tmp_path / "attach/settings"), (theirs := tmp_path / "notes.txt"):
        old.write_text("null")
        os.utime(old, (0, 0))
    with sync.attach(tmp_path):
        eventually(lambda: ours.stat().st_mtime)
        assert is_locked() and not theirs.stat().st_mtime


@slow
def test_a_lost_identity_is_named_and_the_data_can_be_recovered(tmp_path):
    with sync.attach(tmp_path) as zk:
        zk.create("/a")
    eventually(lambda: not members_of(tmp_path))
    (tmp_path / "identity").unlink()
    with pytest.raises(coordkit.DamagedDataError, match="identity is missing"):
        sync.attach(tmp_path)
    eventually(lambda: not members_of(tmp_path))
    assert "identity is missing" in admin.check(tmp_path).problems[0]
    admin.recover(tmp_path, alone(tmp_path))
    assert not list(tmp_path.glob("attach/*.lasting"))  # the sessions that it promised to keep are gone
    with sync.attach(tmp_path) as zk:
        assert zk.exists("/a")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_nothing_in_another_users_directory(tmp_path):
    os.chown(tmp_path, 65534, 65534)
    with pytest.raises(coordkit.StartupError, match="belongs to user 65534"):
        sync.attach(tmp_path)
    assert not list(tmp_path.iterdir())


def test_after_the_last_close_no_file_comes_or_goes(tmp_path):
    with sync.attach(tmp_path) as zk:
        zk.counter("/c").add(1)
    left = sorted(tmp_path.rglob("*"))
    assert not any(path.suffix == ".attacher" for path in left)
    eventually(lambda: not members_of(tmp_path))
    assert sorted(tmp_path.rglob("*")) == left


def test_the_last_close_waits_for_a_member_that_is_writing_a_snapshot(tmp_path):
    with sync.attach(tmp_path):
        (tmp_path / "snapshot.0000000099.tmp").touch()
    assert "stopping, since nobody is attached" in (tmp_path / "member.log").read_text()
