"""What must work on every system, with nothing but Python. `make test-windows` runs this under Wine."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading

import anyio.to_thread
import psutil
import pytest
import trio

import coordkit
from coordkit.testing.clocks import virtual_time
from tests.support.waiting import eventually

# A command with a child. Each says its process id, and neither can be asked to stop.
STUBBORN = """
import os, signal, subprocess, sys, time
for name in {"SIGTERM", "SIGBREAK"} & set(dir(signal)):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
if len(sys.argv) < 3:
    subprocess.Popen([*sys.orig_argv, "child"])
open(os.path.join(sys.argv[1], str(os.getpid())), "w").close()
time.sleep(200)
"""
COORDKIT = sys.executable, "-m", "coordkit"


@pytest.fixture(scope="module")
def hosts():
    with coordkit.sync.open_ensemble(1) as ensemble:
        yield ensemble.hosts


class Stubborn:
    def __init__(self, folder):
        self._folder = folder
        self.argv = [sys.executable, "-Sc", STUBBORN, str(folder)]
        folder.mkdir()

    def has_started(self):
        return len(os.listdir(self._folder)) == 2

    def survivors(self):
        found = []
        for name in os.listdir(self._folder):
            with contextlib.suppress(psutil.NoSuchProcess):
                if (process := psutil.Process(int(name))).status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found


@pytest.fixture
def stubborn(tmp_path):
    return Stubborn(tmp_path / "started")


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_lock_passes_on_the_streams_the_arguments_and_the_exit_code(hosts):
    program = (
        "import os, sys; print(input(), sys.argv[1:], os.environ['COORDKIT_LOCK_NODE'][:5]); sys.exit(7)"
    )
    command = sys.executable, "-Sc", program, "*", "~", "%PATH%", 'a "b"'
    with running(*COORDKIT, "lock", "--hosts", hosts, "/job", "--", *command) as lock:
        assert lock.communicate("in\n", timeout=100)[0] == """in ['*', '~', '%PATH%', 'a "b"'] /job/\n"""
        assert lock.returncode == 7


def test_a_command_that_cannot_be_started(hosts, tmp_path):
    with coordkit.sync.connect(hosts) as zk:
        with pytest.raises(FileNotFoundError):
            zk.lock("/missing").run_process([tmp_path / "missing"])
        with pytest.raises(coordkit.ConfigurationError, match="null"):
            zk.lock("/missing").run_process(["a\0b"])


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows runs a script through a shell unasked")
def test_a_batch_file_gets_no_argument_that_its_shell_would_act_on(hosts):
    with coordkit.sync.connect(hosts) as zk, pytest.raises(coordkit.ConfigurationError, match="'&'"):
        zk.lock("/batch").run_process(["report.BAT", "a&b"])


def test_a_command_and_its_child_are_gone_when_the_call_ends(hosts, stubborn):
    async def main():
        async with coordkit.connect(hosts, timeout=40) as zk:
            task = asyncio.create_task(zk.lock("/cancelled").run_process(stubborn.argv, kill_after=0.1))
            await asyncio.to_thread(eventually, stubborn.has_started)
            task.cancel()
            await asyncio.wait([task])
            assert not stubborn.survivors()

    asyncio.run(main())


@pytest.mark.slow
def test_a_command_is_stopped_at_the_deadline_while_its_holders_loop_is_blocked(hosts, stubborn):
    async def main(rival):
        async with coordkit.connect(hosts, timeout=4) as zk:
            election = zk.election("/stalled")
            task = asyncio.create_task(election.run_process(stubborn.argv))
            await asyncio.to_thread(eventually, stubborn.has_started)
            await asyncio.sleep(zk.session_timeout)  # past the first deadline, which must have moved on
            assert len(stubborn.survivors()) == 2
            with rival.lock("/stalled", timeout=40):  # this blocks the loop
                assert not stubborn.survivors()
            election.cancel()
            assert await task is None

    with coordkit.sync.connect(hosts, timeout=40) as rival:
        asyncio.run(main(rival))


def test_output_to_a_pipe_is_utf8_whatever_the_code_page(hosts):
    with coordkit.sync.connect(hosts) as zk:
        zk.create("/names/日本", makepath=True)
    command = *COORDKIT, "tree", "/names", "--hosts", hosts
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, timeout=100)
    assert shown.decode().splitlines() == ["/names", "└── 日本"]


def test_virtual_time_is_finer_than_the_systems_clock():
    async def nap(seconds):
        await asyncio.sleep(seconds)
        return asyncio.get_running_loop().time()

    async def main():
        asyncio.get_running_loop()._clock_resolution = 1 / 64  # as on Windows before Python 3.13
        with virtual_time():
            return await asyncio.gather(nap(0.001), nap(0.015))

    assert asyncio.run(main()) == pytest.approx([0.001, 0.015])


class CompletingLoop(asyncio.SelectorEventLoop):
    """Like the default loop on Windows."""

    def add_reader(self, *_):
        raise NotImplementedError

    add_writer = add_reader


def test_clients_come_and_go_on_a_loop_that_cannot_watch_sockets(hosts):
    async def visit(number):
        for _ in range(5):
            async with coordkit.connect(hosts, timeout=40) as zk:
                await zk.exists("/")
        async with coordkit.connect(hosts, timeout=40) as zk:  # more than a socket takes at once
            values = [os.urandom(900_000) for _ in range(4)]
            paths = await asyncio.gather(*(zk.create(f"/big{number}-", v, sequence=True) for v in values))
            assert [(await zk.get(path))[0] for path in paths] == values

    async def main():
        await asyncio.gather(*map(visit, range(3)))
        assert not [thread for thread in threading.enumerate() if "selector" in thread.name.lower()]

    with asyncio.Runner(loop_factory=None if sys.platform == "win32" else CompletingLoop) as runner:
        runner.run(main())


HOLDER = """
import sys, coordkit
with coordkit.sync.attach(sys.argv[1]) as zk:
    zk.lock("/job").run_process(sys.argv[2:])
"""


@pytest.mark.slow
def test_a_killed_attachers_lock_passes_on_as_soon_as_its_command_is_gone(tmp_path, stubborn):
    directory = tmp_path / "data"
    # Neither session has a timeout that could do it.
    with running(sys.executable, "-c", HOLDER, directory, *stubborn.argv) as holder:
        eventually(stubborn.has_started, timeout=400)
        with coordkit.sync.attach(directory) as zk:
            assert len(zk.lock("/job").contenders()) == 1
            holder.kill()
            with zk.lock("/job", timeout=40):
                assert not stubborn.survivors()
    shutil.rmtree(directory)


@pytest.mark.slow
@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"])
def test_a_lock_outlasts_a_killed_member(tmp_path, run):
    def members():
        return re.findall(r"process (\d+) is the member", (tmp_path / "member.log").read_text())

    async def main():
        async with coordkit.attach(tmp_path) as zk, zk.lock("/job") as held:
            member = psutil.Process(int(members()[0]))
            assert member not in psutil.Process().children(recursive=True)
            member.kill()
            await anyio.to_thread.run_sync(eventually, lambda: len(members()) == 2, "a new member", 200)
            await zk.create("/after", guard=held)

    run(main)
