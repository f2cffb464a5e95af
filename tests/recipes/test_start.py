"""`start`: work in the background, which no failure ends, and which stops in order."""

import asyncio
import itertools
import os
import queue
import socket
import subprocess
import sys
import threading

import anyio
import pytest

import coordkit
from coordkit.recipes.runner import Runner
from tests.support.virtual import in_virtual_time

on_loops = pytest.mark.parametrize("backend", ["asyncio", "trio"])


async def cancel_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("backend", "failure"),
    [
        *itertools.product(["asyncio", "trio"], [OSError, SystemExit, coordkit.CancelledError]),
        ("asyncio", asyncio.CancelledError),
        ("asyncio", cancel_own_task),
        ("trio", coordkit.ConnectionClosedError),
    ],
)
def test_no_failure_ends_a_runner_or_its_client(backend, failure, caplog):
    async def story(ensemble):
        async def work():
            starts.append(anyio.current_time())
            if len(starts) < 10:
                raise failure() if isinstance(failure, type) else await failure()
            await anyio.sleep_forever()

        starts = []
        async with ensemble.client() as zk:
            runner = zk.election("/e").start(work)
            assert runner.running and runner.last_error is None
            await anyio.sleep(200)
            pauses = [round(later - earlier, 1) for earlier, later in itertools.pairwise(starts)]
            assert pauses == [0.5, 1, 2, 4, 8, 16, 30, 30, 30]
            assert runner.running and runner.last_error and zk.ready
        assert not (runner.running or zk.ready)
        assert caplog.text.count("'/e' failed") == 9
        with pytest.raises(coordkit.ConnectionClosedError):
            zk.election("/e").start(work)

    in_virtual_time(story, backend)


@on_loops
def test_it_waits_for_a_quorum_and_hands_over_when_it_is_stopped(backend, caplog):
    async def story(ensemble):
        async def lead(held, name):
            leaders.append(name)
            await anyio.sleep_forever()

        leaders = []
        await ensemble.stop(1)
        async with ensemble.client(connect_timeout=0) as zk:
            elections = [zk.election("/e") for _ in range(3)]
            runners = [election.start(lead, name) for name, election in enumerate(elections)]
            await anyio.sleep(60)
            assert not (zk.ready or leaders)
            await ensemble.restart(1)
            await anyio.sleep(10)
            await runners[leaders[0]].stop()
            await anyio.sleep(1)
            elections[leaders[1]].cancel()
            await anyio.sleep(1)
            assert [runners[name].running for name in leaders] == [False, False, True]
        assert "failed" not in caplog.text

    in_virtual_time(story, backend)


@on_loops
@pytest.mark.parametrize("how", ["stop", "close", "cancel the client's block"])
@pytest.mark.parametrize(("seconds", "finishes"), [(4, True), (60, False)])
def test_work_in_progress_has_a_stated_time_to_finish(backend, how, seconds, finishes):
    async def story(ensemble):
        async def take_work(runner):
            while not runner._stopping.is_set:
                with runner._working():
                    await anyio.sleep(seconds)
                    done.append(await zk.create("/done", sequence=True))

        done, began = [], anyio.current_time()
        with anyio.CancelScope() as scope:
            async with ensemble.client(finish_timeout=5) as zk:
                lock = zk.lock("/lock")
                runner = Runner(zk._session, "/lock", lambda runner: lock.run(take_work, runner), lock.cancel)
                await anyio.sleep(1)
                if how == "stop":
                    await runner.stop()
                elif how != "close":
                    scope.cancel()
                    await anyio.sleep(1)
        assert len(done) == finishes and not runner.running and runner.last_error is None
        assert anyio.current_time() - began == pytest.approx(4 if finishes else 6, abs=0.5)

    in_virtual_time(story, backend)


def test_a_thread_outlasts_failures_and_can_stop_itself(zk):
    started, calls, stopped = threading.Event(), itertools.count(), threading.Event()

    def work(held):
        if next(calls) == 0:
            sys.exit(1)
        started.wait(20)
        runner.stop()
        if held.lost:
            stopped.set()

    runner = zk.lock("/lock").start(work)
    started.set()
    assert stopped.wait(20)
    runner.stop()
    assert not runner.running and isinstance(runner.last_error, SystemExit)
    assert zk.lock("/lock").acquire(blocking=False)


def test_a_started_partitioner_takes_the_share_of_one_that_stops(zk):
    shares = queue.SimpleQueue()
    work = lambda share: (shares.put(share.items), share.wait_lost(20))  # noqa: E731
    first, second = (zk.partitioner("/p", ["a", "b"]).start(work) for _ in range(2))
    while shares.get(timeout=20) != ["b"]:
        pass
    first.stop()
    while shares.get(timeout=20) != ["a", "b"]:
        pass
    assert (first.running, second.running, second.last_error) == (False, True, None)


PROGRAM = """
import asyncio, atexit, sys, threading, time
atexit.register(time.sleep, 0.2)
import coordkit

async def main():
    zk = await coordkit.connect(sys.argv[1])
    leads = asyncio.Event()
    async def lead():
        leads.set()
        await asyncio.sleep(60)
    zk.election("/async").start(lead), zk.election("/async").start(lead), zk.lock("/brief").start(list)
    await leads.wait()

asyncio.run(main())
zk, leads = coordkit.sync.connect(sys.argv[1]), threading.Event()
lead = lambda held: (leads.set(), held.wait_lost())
zk.election("/e").start(lead), zk.election("/e").start(lead)
threading.Thread(target=zk.election("/e").run, args=(lead,), daemon=True).start()
leads.wait()
"""


@pytest.mark.slow
def test_a_program_that_just_ends_prints_nothing(coord_ensemble):
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM, coord_ensemble.hosts], capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_contender_and_a_mark_say_who_it_was(zk):
    with zk.lock("/lock"), zk.once("/once", "key"):
        [name] = zk.lock("/lock").contenders()
    assert name.startswith(f"{socket.gethostname()}:{os.getpid()}:") and "__main__" not in name
    assert zk.get("/once/done/key")[0] == name.encode()
    assert zk.lock("/lock", "").identifier == ""


ENDS_DURING_AN_ITEM = """
import asyncio, atexit, sys, threading, coordkit
from tests.support.waiting import eventually

def work(item):
    begun.set()
    eventually(lambda: runner._inner._stopping.is_set)
    asyncio.run(asyncio.to_thread(print, "finished"))

zk, begun = coordkit.sync.connect(sys.argv[1]), threading.Event()
atexit.register(print, "the database is closed")
runner = zk.queue("/q").start(work)
zk.queue("/q").put_all([b"first", b"second"])
begun.wait()
"""

GOES_ON_IN_A_THREAD = """
import sys, threading, coordkit

def serve():
    threading.main_thread().join()
    zk.queue("/q").put(b"late")
    print(done.wait(20))

zk, done = coordkit.sync.connect(sys.argv[1]), threading.Event()
zk.queue("/q").start(done.set)
threading.Thread(target=serve).start()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "output", "left"),
    [(ENDS_DURING_AN_ITEM, "finished\nthe database is closed\n", 1), (GOES_ON_IN_A_THREAD, "True\n", 0)],
    ids=["ends", "goes on"],
)
def test_work_finishes_before_python_shuts_down(coord_ensemble, pytestconfig, program, output, left):
    command = [sys.executable, "-c", program, coord_ensemble.hosts]
    ended = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=50)
    assert (ended.stdout, ended.stderr) == (output, "")
    with coord_ensemble.client() as zk:
        assert zk.queue("/q").size() == left


class Panic(BaseException):
    """As from an extension in Rust, or gevent's `Timeout`."""


@pytest.mark.parametrize("failure", [Panic, cancel_own_task])
def test_an_item_that_ends_its_consumers_task_does_not_starve_the_others(failure):
    async def story(ensemble):
        async def work(item):
            if item.value == b"poison":
                raise failure() if isinstance(failure, type) else await failure()
            done.append(item.value)

        done = []
        async with ensemble.client() as zk:
            await zk.queue("/q").put_all([b"poison", b"good"])
            zk.queue("/q").start(work)
            await anyio.sleep(5)
            assert done == [b"good"]

    in_virtual_time(story, "asyncio")


def test_a_keyboard_interrupt_in_a_runners_thread_is_no_ctrl_c(zk):
    def work():
        if not starts:
            starts.append(1)
            raise KeyboardInterrupt
        again.set()

    starts, again = [], threading.Event()
    runner = zk.election("/e").start(work)
    assert again.wait(20) and isinstance(runner.last_error, KeyboardInterrupt)
