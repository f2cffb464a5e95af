"""`spawn`: what a test can do to a process, on both loops."""

import asyncio
import contextlib
import functools
import sqlite3
import sys

import anyio
import pytest

import coordkit
from tests.support.virtual import in_virtual_time


def on_both_loops(story):
    @pytest.mark.parametrize("loop", ["trio", "asyncio"])
    def test(loop):
        in_virtual_time(story, loop)

    return test


async def hold(opening, log):
    try:
        async with opening() as zk, zk.lock("/job"):
            log.append("holds")
            await anyio.sleep_forever()
    finally:
        log.append("cleans up")


attach = functools.partial(coordkit.attach, "no such directory")
connect = functools.partial(coordkit.connect, "nowhere.invalid:2181", timeout=4, tls=True)


async def tick(log):
    async def child():
        while True:
            await anyio.sleep(1)
            log.append(anyio.current_time())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(child)


@on_both_loops
async def test_a_killed_attacher_cleans_nothing_up_and_frees_its_lock_at_once(sim):
    app = sim.spawn(hold, attach, log := [])
    await anyio.sleep(1)
    async with sim.client() as zk:
        assert await zk.lock("/job").contenders() == ["hold 1"]
        await app.kill()
        assert await zk.lock("/job").acquire(blocking=False)
    await anyio.sleep(30)
    assert log == ["holds"] and not app.running and await app.wait() is None


@on_both_loops
async def test_the_lock_of_a_killed_client_lasts_until_its_session_times_out(sim):
    app = sim.spawn(hold, connect, log := [])
    await anyio.sleep(1)
    await app.restart()
    await anyio.sleep(2)
    assert log == ["holds"]
    await anyio.sleep(4)
    assert log == ["holds", "holds"] and app.starts == 2


@on_both_loops
async def test_a_stopped_process_cleans_up(sim):
    app = sim.spawn(hold, connect, log := [])
    await anyio.sleep(1)
    await app.pause()
    await app.stop()
    assert log == ["holds", "cleans up"]
    async with sim.client() as zk:
        assert await zk.lock("/job").acquire(blocking=False)


@on_both_loops
async def test_a_pause_stops_every_task_of_that_process_and_no_other(sim):
    paused, _ = sim.spawn(tick, ticks := []), sim.spawn(tick, others := [])
    await anyio.sleep(1.5)
    await paused.pause()
    await anyio.sleep(10)
    assert (len(ticks), len(others)) == (1, 11)
    await paused.resume()
    await anyio.sleep(1.2)
    assert ticks == pytest.approx([1, 11.5, 12.5], abs=0.01)


@on_both_loops
async def test_a_paused_holder_takes_one_more_step_after_its_lock_has_gone(sim):
    log = []

    async def work(seconds):
        async with attach() as zk, zk.lock("/job"):
            await anyio.sleep(seconds)
            log.append("unaware")
            await anyio.sleep(1)
            log.append("too far")

    for seconds in (0.6, 5, 14):  # before, among and after the client's own timers
        app = sim.spawn(work, seconds)
        await anyio.sleep(0.5)
        await app.pause()
        async with sim.client() as zk, zk.lock("/job"):
            await anyio.sleep(5)
            await app.resume()
            with pytest.raises(coordkit.LockLostError):
                await app.wait()
    assert log == ["unaware"] * 3


@on_both_loops
async def test_started_work_is_part_of_its_process(sim):
    log = []

    async def main():
        async with attach() as zk:
            zk.election("/leader").start(tick, log)
            await anyio.sleep_forever()

    app = sim.spawn(main)
    await anyio.sleep(2.5)
    await app.kill()
    await anyio.sleep(5)
    assert len(log) == 2


@on_both_loops
async def test_a_chroot_is_kept_and_a_result_returned(sim):
    async def main():
        async with coordkit.connect("a.invalid,b.invalid/app") as zk:
            return await zk.create("/made")

    async with sim.client() as zk:
        await zk.create("/app")
        assert await sim.spawn(main).wait() == "/made"
        assert await zk.exists("/app/made")


def test_tasks_and_timers_that_main_leaves_behind_end_with_it():
    async def main(log):
        main.task = asyncio.create_task(tick(log))
        asyncio.get_running_loop().call_later(2, log.append, "timer")
        await (await attach()).create("/mine", ephemeral=True)

    async def story(sim):
        await sim.spawn(main, log := []).wait()
        await asyncio.sleep(5)
        async with sim.client() as zk:
            assert not log and not await zk.exists("/mine")

    in_virtual_time(story)
    assert main.task.done()


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
@pytest.mark.parametrize(
    ("ending", "raised"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: sys.exit(3), RuntimeError)]
)
def test_a_failure_that_nobody_waits_for_ends_the_test(loop, ending, raised):
    async def main():
        ending()

    async def story(sim):
        sim.spawn(main, name="web")
        await anyio.sleep_forever()

    with pytest.raises(raised) as caught:
        in_virtual_time(story, loop)
    assert "It ended the process 'web'." in caught.value.__notes__


@on_both_loops
async def test_mistakes_are_named(sim):
    async def blocking():
        coordkit.sync.attach("data")

    with pytest.raises(TypeError, match=r"spawn\(main, \*args\)"):
        sim.spawn(blocking())
    with pytest.raises(TypeError, match="async function"):
        await sim.spawn(int).wait()
    with pytest.raises(ValueError, match="a name of its own"):
        sim.spawn(blocking, name="int 1")
    with pytest.raises(coordkit.ConfigurationError, match="on coord_ensemble"):
        await sim.spawn(blocking).wait()
    with pytest.raises(coordkit.ConfigurationError, match="virtual time"):
        async with attach():
            pass


@on_both_loops
async def test_a_process_that_retries_everything_still_ends_with_the_test(sim):
    tries = []

    async def insist(zk):
        while len(tries) < 1000:
            with contextlib.suppress(coordkit.CoordkitError):
                tries.append(None)
                await zk.barrier("/closed").wait()

    async def main():
        async with attach() as zk:
            await zk.barrier("/closed").create()
            zk.election("/leader").start(insist, zk)
            await insist(zk)

    async with sim._backend.host.supervising():
        sim.spawn(main)
        await anyio.sleep(1)
    assert len(tries) < 10


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_kill_rolls_back_the_open_transaction_of_that_process_only(loop, tmp_path):
    connect, pool = sqlite3.connect, []

    async def insert(value):
        db = pool.pop() if pool else sqlite3.connect(tmp_path / "db", timeout=0)
        with db:
            db.execute("CREATE TABLE IF NOT EXISTS rows (value)")
            db.execute("INSERT INTO rows VALUES (?)", (value,))
            await anyio.sleep(2)
        pool.append(db)
        await anyio.sleep_forever()

    async def story(sim):
        first = sim.spawn(insert, "first")
        await anyio.sleep(1)
        await first.restart()
        await anyio.sleep(3)
        sim.spawn(insert, "second")  # on the connection that the first has opened
        await anyio.sleep(1)
        await first.kill()
        await anyio.sleep(2)

    in_virtual_time(story, loop)
    with contextlib.closing(pool.pop()) as db:
        assert db.execute("SELECT value FROM rows").fetchall() == [("first",), ("second",)]
    assert sqlite3.connect is connect
