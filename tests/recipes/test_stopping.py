"""A lost hold stops its holder, and the fence goes where the work goes."""

import asyncio
import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import anyio
import pytest

import coordkit
from tests.support import virtual


def in_virtual_time(story, backend="asyncio"):
    async def with_a_client(ensemble):
        async with ensemble.client() as zk:
            await story(ensemble, zk)

    virtual.in_virtual_time(with_a_client, backend)


@pytest.mark.parametrize("swallowed", [1, 3])
def test_a_holder_that_swallows_its_cancellation_stops_before_its_successor_starts(swallowed):
    async def story(ensemble, zk):
        async def succeed():
            async with ensemble.client() as other, other.lock("/lock"):
                events.append("successor")

        events = []
        with pytest.raises(coordkit.LockLostError):
            async with zk.lock("/lock"):
                successor = asyncio.create_task(succeed())
                await asyncio.sleep(1)
                await ensemble.partition(zk, [1])
                try:
                    for _ in range(swallowed):
                        with contextlib.suppress(asyncio.CancelledError):
                            await asyncio.sleep(100)
                    await asyncio.sleep(100)
                finally:
                    events.append("stopped")
        assert asyncio.current_task().cancelling() == 0
        await asyncio.sleep(20)
        await asyncio.wait([successor])
        assert events[0] == "stopped" and len(events) == 2 - bool(successor.exception())

    in_virtual_time(story)


@pytest.mark.parametrize(("seconds", "finishes"), [(1.5, True), (100, False)])
def test_closing_gives_a_cancelled_holder_the_grace(seconds, finishes):
    async def story(ensemble, _):
        async def lead():
            try:
                await asyncio.sleep(3600)
            finally:
                await asyncio.sleep(seconds)
                cleaned.append(True)

        cleaned = []
        async with ensemble.client() as zk:
            task = asyncio.create_task(zk.election("/e").run(lead))
            await asyncio.sleep(1)
            task.cancel()
        assert task.cancelled() and bool(cleaned) == finishes

    in_virtual_time(story)


def test_the_end_of_the_loop_gives_the_grace_and_ends_the_session(coord_ensemble, caplog):
    ensemble, cleaned = coord_ensemble, []

    async def work(holding):
        async with coordkit.connect(ensemble.hosts) as zk, zk.lock("/lock"):
            try:
                holding.set()
                await asyncio.sleep(3600)
            finally:
                await asyncio.sleep(0.05)
                cleaned.append(True)

    async def main():
        await (await coordkit.connect(ensemble.hosts)).create("/unclosed", ephemeral=True)
        cleaned.append(asyncio.create_task(work(holding := asyncio.Event())))
        await holding.wait()

    asyncio.run(main())
    with ensemble.client() as zk:
        assert zk.lock("/lock").acquire(blocking=False) and not zk.exists("/unclosed")
    assert cleaned[-1] is True and "failed" not in caplog.text


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_consumer_of_a_generator_is_told_of_the_loss(backend):
    async def story(ensemble, zk):
        async def terms():
            async with election:
                yield

        election = zk.election("/e")
        with pytest.raises(coordkit.LockLostError, match="resigned"):
            async with contextlib.aclosing(terms()) as stream:
                async for _ in stream:
                    election.resign()
                    await anyio.sleep(100)
        await zk.create("/not fenced")
        assert await election.acquire(blocking=False)

    in_virtual_time(story, backend)


def test_a_consumer_that_cannot_be_told_does_not_end_in_silence(caplog):
    async def story(ensemble, zk):
        async def terms():
            async with election:
                yield

        async def consume():
            async for _ in terms():
                election.resign()
                await asyncio.sleep(100)

        election = zk.election("/e")
        await asyncio.wait([asyncio.create_task(consume())])
        await asyncio.sleep(1)
        assert "aclosing" in caplog.text and await election.acquire(blocking=False)

    in_virtual_time(story)


def test_a_task_that_outlives_a_failed_block_cannot_write():
    async def story(ensemble, zk):
        async def straggle():
            await asyncio.sleep(1)
            with pytest.raises(coordkit.LockLostError, match="block has failed"):
                await zk.create("/late")
            async with zk.lock("/lock"):
                await zk.create("/held afresh")

        with contextlib.suppress(KeyError):
            async with zk.lock("/lock"):
                straggler = asyncio.create_task(straggle())
                raise KeyError
        await zk.create("/outside")
        await straggler

    in_virtual_time(story)


def test_a_client_that_is_opened_in_a_block_has_no_fence_on_its_callbacks():
    async def story(ensemble, zk):
        with contextlib.suppress(KeyError):
            async with zk.lock("/lock"):
                shared = await ensemble.client()
                raise KeyError
        await shared.exists("/config", watch=lambda event: shared.create("/seen"))
        await zk.create("/config")
        await asyncio.sleep(1)
        await shared.aclose()
        assert await zk.exists("/seen")

    in_virtual_time(story)


def create(hosts, path):
    with coordkit.sync.connect(hosts) as zk:
        return zk.create(path)


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_no_fence(coord_ensemble):
    ensemble = coord_ensemble
    with ensemble.client() as zk, ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        with zk.lock("/lock"):
            assert pool.submit(create, ensemble.hosts, "/during").result(20)
        assert pool.submit(create, ensemble.hosts, "/after").result(20)
