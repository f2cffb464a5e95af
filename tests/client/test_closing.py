"""Opening and closing from any task, and callbacks that misbehave."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading

import anyio
import pytest
import trio

import coordkit
from coordkit import State
from tests.support.clients import until


def on_asyncio(main):
    async def checked():
        await asyncio.wait_for(main(), 30)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(checked())


def test_blocks_can_be_left_by_another_task(config):
    async def main():
        stack = contextlib.AsyncExitStack()

        async def enter():
            ensemble = await stack.enter_async_context(coordkit.open_ensemble(1))
            member = await stack.enter_async_context(coordkit.open_member(config))
            openings = ensemble.client(), member.client(), coordkit.connect(ensemble.hosts)
            return member, [await stack.enter_async_context(opening) for opening in openings]

        member, clients = await asyncio.create_task(enter())
        for zk in clients:
            assert await zk.exists("/")
        await asyncio.create_task(stack.aclose())
        assert {zk.state for zk in clients} == {State.CLOSED}
        with pytest.raises(coordkit.MemberFailedError, match="closed"):
            member.check()

    on_asyncio(main)


def test_awaiting_opens_and_aclose_ends_the_session(config):
    async def main():
        ensemble, member = await coordkit.open_ensemble(1), await coordkit.open_member(config)
        for opening in (ensemble.client, member.client):
            zk = await opening()
            await zk.create("/mine", ephemeral=True)
            await asyncio.gather(zk.aclose(), zk.aclose())
            await zk.aclose()
            async with await opening() as other:
                assert await other.exists("/mine") is None
            assert zk.state is other.state is State.CLOSED
        await asyncio.gather(ensemble.aclose(), member.aclose())
        assert not member.serving

    on_asyncio(main)


def test_an_opening_that_fails_or_is_cancelled_leaves_nothing(ensemble):
    async def never(address):
        await asyncio.Event().wait()

    async def main():
        with pytest.raises(coordkit.ConnectionLoss):
            await coordkit.connect(ensemble.hosts, dialer=never, connect_timeout=0.01)
        with pytest.raises(coordkit.ConfigurationError):
            await coordkit.connect(ensemble.hosts, timeout=0)
        for turns in range(25):
            opening = asyncio.ensure_future(coordkit.connect(ensemble.hosts))
            for _ in range(turns):
                await asyncio.sleep(0)
            if opening.cancel():
                await asyncio.wait([opening])
            else:
                await opening.result().aclose()

    on_asyncio(main)


def test_a_failure_reaches_the_task_that_leaves_the_block(config):
    async def main():
        opening = coordkit.open_member(config, process=True)
        member = await asyncio.create_task(opening.__aenter__())
        await member.ready()
        os.kill(member.pid, signal.SIGKILL)
        await until(lambda: not member.serving)
        with pytest.raises(coordkit.MemberFailedError, match="signal 9"):
            await opening.__aexit__(None, None, None)

    on_asyncio(main)


async def test_under_trio_awaiting_says_what_to_do(ensemble):
    with pytest.raises(RuntimeError, match="async with"):
        await coordkit.connect(ensemble.hosts)


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_aclose_within_the_block_lets_the_block_go_on(backend, config):
    async def main():
        async with coordkit.open_member(config) as member, member.client() as zk:
            await zk.exists("/a", watch=lambda event: zk.aclose())
            await zk.create("/a")
            await until(lambda: zk.state is State.CLOSED)
            await member.aclose()
            await anyio.sleep(0.01)
            return "the end"

    assert anyio.run(main, backend=backend) == "the end"


async def awaits_a_cancelled_task(event):
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


def exits(event):
    sys.exit(1)


def raises_a_group(event):
    raise BaseExceptionGroup("", [SystemExit()])


@pytest.mark.parametrize(
    ("backend", "callback"),
    [
        ("asyncio", awaits_a_cancelled_task),
        ("asyncio", lambda event: asyncio.current_task().cancel()),
        ("asyncio", exits),
        ("trio", exits),
        ("trio", raises_a_group),
    ],
)
def test_no_callback_ends_an_async_client(ensemble, backend, callback, caplog):
    async def main():
        async with ensemble.aio.client() as zk:
            for watch in (callback, (heard := []).append):
                await zk.get("/", watch=watch)
                await zk.set("/", b"")
            await until(lambda: heard and "a callback failed" in caplog.text)
            return zk.state

    assert anyio.run(main, backend=backend) is State.CONNECTED


async def test_a_callback_that_waits_is_cancelled_with_the_block(ensemble, caplog):
    began = trio.Event()

    async def wait(event):
        began.set()
        await trio.sleep_forever()

    async with ensemble.aio.client() as zk:
        await zk.get("/", watch=wait)
        await zk.set("/", b"")
        await began.wait()
    assert "a callback failed" not in caplog.text


def test_no_callback_ends_those_of_a_blocking_client(ensemble):
    heard = threading.Event()
    with ensemble.client() as zk:
        for watch in (exits, raises_a_group, lambda event: heard.set()):
            zk.get("/", watch=watch)
            zk.set("/", b"")
        assert heard.wait(20)


FIXTURES = """
import coordkit, pytest

@pytest.fixture
async def zk():
    async with coordkit.open_ensemble(1) as ensemble, ensemble.client() as zk:
        yield zk

async def test_it(zk):
    await zk.create("/a")
"""


@pytest.mark.slow
def test_fixtures_of_pytest_asyncio(tmp_path):
    (tmp_path / "test_user.py").write_text(FIXTURES)
    command = [sys.executable, "-m", "pytest", "-o", "asyncio_mode=auto"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=50)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout


def test_a_plain_block_around_an_async_lock_says_what_to_write(ensemble):
    async def main():
        async with coordkit.connect(ensemble.hosts) as zk:
            with pytest.raises(TypeError, match="write `async with` for '/l'"), zk.lock("/l"):
                pass
            for block in (zk.once("/l", "key"), zk.watch_tree("/l"), zk.batch(), zk.transaction()):
                with pytest.raises(TypeError, match="`async with`"), block:
                    pass

    asyncio.run(main())
