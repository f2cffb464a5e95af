"""`attach`, with real processes. Their sessions last, so only a known death frees a lock."""

import contextlib
import logging
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import anyio
import psutil
import pytest
from click.testing import CliRunner

import coordkit
from coordkit import sync
from coordkit.cli import main
from coordkit.embed.attach.choice import Attacher, reason_to_restart
from tests.support.attached import alone, attachers, holder, is_free, member_of, members_of, still_holds
from tests.support.processes import PortReservations
from tests.support.waiting import eventually

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def start(tmp_path):
    with attachers(tmp_path) as start:
        yield start


def test_a_directory_alone_is_private_and_leaves_nothing_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = Path("long name é" * 15, "x" * 200)
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)

    async def read():
        async with coordkit.attach(tmp_path / directory) as other:
            return (await other.get("/a"))[0]

    with sync.attach(directory) as zk, open(reader, "rb") as pipe:
        zk.create("/a", b"1")
        assert anyio.run(read, backend="trio") == anyio.run(read) == b"1"
        member = member_of(directory)
        assert not member.net_connections("inet") and member.cwd() == "/"
        assert member.ppid() != os.getpid() and os.getsid(member.pid) != os.getsid(0)
        assert stat.S_IMODE((directory / "attach").stat().st_mode) == 0o700
        os.close(writer)
        assert pipe.read() == b""
    eventually(lambda: not members_of(directory))
    assert not list(directory.glob("attach/*.attacher"))
    assert "nobody is attached" in (directory / "member.log").read_text()


def test_a_paused_holder_keeps_its_lock_and_a_dead_one_does_not(start, tmp_path):
    process = holder(start)  # it started the member
    with sync.attach(tmp_path) as zk:
        member = member_of(tmp_path)
        process.send_signal(signal.SIGSTOP)
        assert not is_free(zk)
        process.kill()
        assert is_free(zk, 15) and member_of(tmp_path) == member


def test_the_attacher_loads_no_server(start):
    unwanted = "trio", "cattrs", "rich", "coordkit.server", "coordkit.member", "coordkit.zab", "attrs"
    assert start(f"print([m for m in {unwanted} if m in sys.modules])").stdout.readline() == "[]\n"


@slow
def test_locks_outlive_the_member_and_deaths_are_found_by_the_next(start, tmp_path):
    process = holder(start)
    (first := member_of(tmp_path)).kill()
    second = member_of(tmp_path, other_than=first)
    assert still_holds(process)
    second.suspend()
    process.kill()
    process.wait()
    second.kill()
    with sync.attach(tmp_path) as zk:
        assert is_free(zk, 15)


@slow
def test_twelve_at_once_share_one_member(start, tmp_path):
    program = "zk.counter('/n').add(1); print(); sys.stdin.read()"
    processes = [start(program, before="input()") for _ in range(12)]
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.stdout.readline() for process in processes] == ["\n"] * 12
    with sync.attach(tmp_path) as zk:
        assert zk.counter("/n").add(0) == 12
    assert (tmp_path / "member.log").read_text().count("is the member of") == 1
    for process in processes:
        process.kill()
    eventually(lambda: not members_of(tmp_path))


@slow
@pytest.mark.parametrize("before", ["", "from gevent import monkey; monkey.patch_all()"])
def test_a_forked_child_does_not_keep_a_session_alive(start, tmp_path, before):
    program = """
zk.lock("/job").acquire()
if not os.fork():
    (own := coordkit.sync.attach(PLACE)).create("/child", ephemeral=True)
    print("forked")
time.sleep(0.1)
sys.stdin.read()
os._exit(0)
""".replace("PLACE", repr(str(tmp_path))).replace("sys.stdin.read()", "time.sleep(50)")
    process = start(program, before=before, process_group=0)
    try:
        assert process.stdout.readline() == "forked\n"
        with sync.attach(tmp_path) as zk:
            assert not is_free(zk)
            process.kill()
            assert is_free(zk, 15) and zk.exists("/child")
    finally:
        os.killpg(process.pid, signal.SIGKILL)


@slow
def test_a_supervised_command_keeps_the_hold_until_it_is_gone(tmp_path):
    script = "echo $$ $PPID; exec sleep 50"
    command = [sys.executable, "-m", "coordkit", "lock", "--dir", tmp_path, "--timeout", "40", "/job"]
    with subprocess.Popen([*command, "--", "sh", "-c", script], stdout=subprocess.PIPE) as process:
        job, watchdog = (psutil.Process(int(pid)) for pid in process.stdout.readline().split())
        with sync.attach(tmp_path) as zk:
            watchdog.suspend()
            try:
                process.kill()
                assert not is_free(zk, 0.5)
            finally:
                watchdog.resume()
            assert is_free(zk, 15) and not job.is_running()


@slow
def test_ctrl_c_and_sigterm_leave_the_others_their_member(start, tmp_path):
    first = start("print(); time.sleep(50)", process_group=0, stderr=subprocess.DEVNULL)
    first.stdout.readline()
    process, member = holder(start), member_of(tmp_path)
    os.killpg(first.pid, signal.SIGINT)
    first.wait(20)
    member.terminate()
    assert still_holds(process) and member_of(tmp_path) == member
    member_of(tmp_path, other_than=member)
    assert still_holds(process)


@slow
def test_a_closed_client_keeps_its_session_while_its_holder_is_in_the_block(start, tmp_path):
    program = """
import contextlib, threading
with contextlib.suppress(coordkit.LockLostError), zk.lock("/job"):
    (closer := threading.Thread(target=zk.close)).start()
    closer.join()
    print("closed")
    input()
input()
"""
    process = start(program)
    assert process.stdout.readline() == "closed\n"
    with sync.attach(tmp_path) as zk:
        assert not is_free(zk)
        print(file=process.stdin, flush=True)
        assert is_free(zk, 5) and process.poll() is None


@slow
def test_the_member_follows_a_deploy_and_its_rollback(start, tmp_path):
    release = tmp_path / "release"
    shutil.copytree(Path(coordkit.__file__).parent, release / "coordkit")
    (release / "coordkit/base/version.py").write_text('VERSION = "99.0.0"')
    old, first = holder(start), member_of(tmp_path)
    new = start("print(); sys.stdin.read()", env={**os.environ, "PYTHONPATH": str(release)})
    new.stdout.readline()
    second = member_of(tmp_path, other_than=first)
    assert str(release) in second.environ()["PYTHONPATH"] and still_holds(old)
    sync.attach(tmp_path).close()
    assert member_of(tmp_path) == second
    new.kill()
    third = member_of(tmp_path, other_than=second)
    assert str(release) not in third.environ()["PYTHONPATH"] and still_holds(old)


def test_the_member_stays_on_a_release_that_can_read_its_data():
    older = Attacher([1, 0, 0, 5], 2, "python", [], None, 1)
    assert "1.0.0" in reason_to_restart([older], lambda _: False, 2, None)
    assert reason_to_restart([older], lambda _: False, 3, None) is None


@slow
def test_the_latest_settings_win_unless_they_cannot_work(start, tmp_path):
    process = holder(start)
    with sync.attach(alone(tmp_path, max_path_depth=3)) as zk:
        with pytest.raises(coordkit.ZookeeperError):
            zk.create("/a/b/c/d/e", makepath=True)
        assert not member_of(tmp_path).net_connections("inet")
        taken = socket.create_server(("127.0.0.1", 0))
        with taken, pytest.raises(coordkit.StartupError, match="the port is in use"):
            sync.attach(alone(tmp_path, client_address=taken.getsockname()))
        with pytest.raises(coordkit.ConfigurationError, match="in use by member 1"):
            sync.attach(alone(tmp_path, id=2, peers={2: "127.0.0.1:0"}))
        assert still_holds(process)


@slow
def test_a_lone_ensemble_is_never_taken_for_a_member_of_another(tmp_path):
    with contextlib.closing(PortReservations()) as ports:
        peers = {n: f"127.0.0.1:{ports.take()}" for n in (1, 2, 3)}
        sync.attach(tmp_path / "a").close()
        with pytest.raises(coordkit.StartupError, match="an ensemble of its own"):
            sync.attach(alone(tmp_path / "a", peers=peers))
    with sync.open_ensemble(3, data_dir=tmp_path / "b") as ensemble, ensemble.client() as zk:
        zk.create("/a")
    with pytest.raises(coordkit.StartupError, match="attach with its MemberConfig"):
        sync.attach(tmp_path / "b/1")


@slow
def test_a_directory_remembers_a_configuration_that_has_no_id(tmp_path):
    with contextlib.closing(PortReservations()) as ports:
        config = coordkit.MemberConfig(discover=f"127.0.0.1:{ports.take()}", voters=1, data_dir=tmp_path)
        with sync.attach(config, connect_timeout=40) as zk:
            zk.create("/a")
            assert [c.laddr.port for c in member_of(tmp_path).net_connections() if c.status == "LISTEN"] == [
                config.discover[0].port
            ]
        eventually(lambda: not members_of(tmp_path))
        with sync.attach(tmp_path) as zk:
            assert zk.exists("/a")


@slow
def test_start_up_errors_reach_the_caller(tmp_path, monkeypatch):
    with sync.open_member(alone(tmp_path)), pytest.raises(coordkit.StartupError, match="in use by another"):
        sync.attach(tmp_path)
    (tmp_path / "shadow/filelock-1.dist-info").mkdir(parents=True)
    (tmp_path / "shadow/filelock.py").write_text("raise ImportError('half installed')")
    monkeypatch.syspath_prepend(tmp_path / "shadow")
    with pytest.raises(coordkit.StartupError, match="ImportError: half installed"):
        sync.attach(tmp_path)


def test_bad_arguments(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(coordkit.StartupError, match="not a directory"):
        sync.attach(tmp_path / "file")
    with pytest.raises(coordkit.ConfigurationError):
        sync.attach("")
    with pytest.raises(TypeError, match="a directory or a MemberConfig"):
        sync.attach(None)
    with pytest.raises(TypeError, match="client_id"):
        sync.attach(tmp_path, client_id=(1, b""))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(coordkit.StartupError, match="only that user"):
        sync.attach(tmp_path)


@slow
def test_a_hung_member_holds_up_neither_a_timeout_nor_ctrl_c(start, tmp_path):
    holder(start)
    member_of(tmp_path).suspend()
    with pytest.raises(coordkit.StartupError, match="does not answer"):
        sync.attach(tmp_path, connect_timeout=0.2)
    waiting = start("", stderr=subprocess.PIPE)
    eventually(lambda: list(tmp_path.glob(f"attach/{waiting.pid}-*.attacher")))
    waiting.send_signal(signal.SIGINT)
    assert waiting.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")


def test_an_attacher_needs_no_working_directory_or_standard_streams(start, tmp_path):
    before = "import os; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); os.closerange(0, 3)"
    assert start("zk.create('/a')", before=before, cwd=tmp_path).wait(30) == 0


@slow
def test_removing_the_directory_ends_its_locks_and_its_member(tmp_path, caplog):
    with sync.attach(tmp_path / "d", timeout=40) as zk:
        with pytest.raises(coordkit.LockLostError), zk.lock("/job") as held:
            shutil.rmtree(tmp_path / "d")
            assert held.wait_lost(10)
            held.check()
        eventually(lambda: "was removed while in use" in caplog.text)
        eventually(lambda: not members_of(tmp_path))
    assert not (tmp_path / "d").exists()


@slow
def test_clients_fail_over_and_come_back(start, tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def last_connection():
        return [
            text for text in caplog.messages if " is CONNECTED" in text.replace("connected", "CONNECTED")
        ][-1]

    with contextlib.closing(PortReservations()) as ports, contextlib.ExitStack() as stack:
        peers = {n: f"127.0.0.1:{ports.take()};{ports.take()}" for n in (1, 2, 3)}
        configs = [alone(tmp_path / str(n), id=n, peers=peers) for n in peers]
        zk = stack.enter_context(sync.attach(configs[0], timeout=20))  # it needs no quorum
        for config in configs[1:]:
            stack.enter_context(sync.open_member(config))
        with zk.lock("/job") as held:
            eventually(lambda: "member 1: the voters are" in caplog.text)
            (key := tmp_path / "1/attach/settings").rename(key.with_name("aside"))
            key.mkdir()  # so that the member cannot start
            member_of(tmp_path).kill()
            eventually(lambda: "cannot start the member" in caplog.text)
            zk.set("/job", b"elsewhere", guard=held)
            assert "attached-member" not in last_connection()
            key.rmdir()
            eventually(lambda: "attached-member" in last_connection())
            zk.set("/job", b"here", guard=held)


@slow
def test_the_commands_take_a_directory(tmp_path, monkeypatch):
    def cli(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    directory = tmp_path / "d"
    assert "no attached member" in cli("status", "--dir", directory, code=6) and not directory.exists()
    monkeypatch.setenv("COORDKIT_HOSTS", "127.0.0.1:1")
    cli("create", "--dir", directory, "/a", "1")
    monkeypatch.setenv("COORDKIT_DIR", str(directory))
    assert "not both" in cli("get", "/a", code=2)
    monkeypatch.delenv("COORDKIT_HOSTS")
    with sync.attach(directory):
        assert cli("get", "/a").strip() == "1" and str(directory) in cli("status", "--json")
        assert "Saved" in cli("backup", tmp_path / "backup")
