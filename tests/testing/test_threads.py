"""Virtual time waits for a thread that works, and not for one that waits for it."""

import asyncio
import time

import anyio
import anyio.from_thread
import anyio.to_thread
import fastapi
import pytest
import trio

from coordkit.testing import threads
from tests.support.virtual import in_virtual_time
from tests.testing.test_processes import attach, on_both_loops


@pytest.mark.parametrize(
    ("loop", "to_thread"),
    [
        ("asyncio", asyncio.to_thread),
        ("asyncio", anyio.to_thread.run_sync),
        ("trio", trio.to_thread.run_sync),
        ("trio", anyio.to_thread.run_sync),
    ],
)
def test_time_stands_still_while_a_thread_works(loop, to_thread):
    async def story(sim):
        async with sim.client() as zk, zk.lock("/job"):
            began = anyio.current_time()
            for seconds in (0, 0.01, 0.01, 1.5 * threads.TURN_SECONDS):
                await to_thread(time.sleep, seconds)
            with pytest.raises(ZeroDivisionError):
                await to_thread(divmod, 1, 0)
            assert anyio.current_time() == began
            await anyio.sleep(100)

    in_virtual_time(story, loop)


@on_both_loops
async def test_a_plain_dependency_of_fastapi_takes_no_time(sim):
    app, sent = fastapi.FastAPI(), []

    @app.get("/", dependencies=[fastapi.Depends(lambda: time.sleep(0.01))])
    def endpoint(): ...

    async def send(message):
        sent.append(message.get("status"))

    began = anyio.current_time()
    for _ in range(5):
        await app(
            {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}, None, send
        )
    assert sent.count(200) == 5 and anyio.current_time() == began


@on_both_loops
async def test_a_thread_can_wait_for_the_loop_and_for_a_loss(sim):
    async with sim.client() as zk:
        assert await anyio.to_thread.run_sync(anyio.from_thread.run, zk.create, "/a") == "/a"
        held = await zk.lock("/job").acquire()
        await sim.isolate(zk)
        assert await held.to_thread(held.wait_lost, 4)  # in fewer real seconds than the loss takes


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_thread_that_polls_cannot_stop_the_clock_for_ever(loop, monkeypatch):
    monkeypatch.setattr(threads, "PATIENCE_SECONDS", 0.1)

    def poll(flag):
        for _ in range(5000):
            if flag:
                return flag.append("seen")
            time.sleep(0.002)

    async def story(sim):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, poll, flag := [])
            await anyio.sleep(0.02)
            flag.append("set")
        assert flag == ["set", "seen"]

    in_virtual_time(story, loop)


@on_both_loops
async def test_a_process_that_is_killed_around_a_thread_leaves_the_clock_running(sim):
    async def main():
        async with attach():
            while True:
                await anyio.to_thread.run_sync(int)
                await anyio.sleep(1)

    for turns in range(6):
        app = sim.spawn(main)
        await anyio.sleep(1.002)
        for _ in range(turns):
            await anyio.lowlevel.checkpoint()
        await app.kill()
        await anyio.sleep(20)
        assert not app.running


@on_both_loops
async def test_no_thread_of_a_process_works_on_once_pause_has_returned(sim):
    log, has_begun = [], anyio.Event()

    def work():
        anyio.from_thread.run_sync(has_begun.set)
        time.sleep(0.2)
        log.append("works")

    app = sim.spawn(anyio.to_thread.run_sync, work)
    await has_begun.wait()
    await app.pause()
    assert log == ["works"]
