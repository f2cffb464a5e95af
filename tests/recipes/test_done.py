"""Work counts as done only if it ran to its end, and had no write refused."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import trio

import coordkit
from coordkit.testing.virtual import open_virtual_ensemble


async def coroutine():
    pytest.fail("it was never meant to run")


def generator():
    yield


async def async_generator():
    yield


async def forgets_to_await():
    return coroutine()


@pytest.mark.parametrize("function", [forgets_to_await, lambda: generator(), lambda: async_generator()])
async def test_work_that_comes_back_unrun_is_refused(coord_sim, function):
    async with coord_sim.client() as zk:
        with pytest.raises(TypeError, match="has not run"):
            await zk.once("/once", "key").run(function)
        assert not await zk.once("/once", "key").is_done()


@pytest.mark.parametrize("recipe", ["queue", "once"])
@pytest.mark.parametrize("why", ["told to stop", "async function"])
def test_a_block_whose_thread_did_not_do_its_work_is_not_done(zk, recipe, why):
    queue, once, began = zk.queue("/q"), zk.once("/once", "key"), threading.Event()
    queue.put(b"job")
    block = queue.get() if recipe == "queue" else once
    with ThreadPoolExecutor(1) as pool, pytest.raises(coordkit.LockLostError, match=why), block:
        held = block.held
        if why == "told to stop":
            pool.submit(held.to_thread, lambda: (began.set(), held.wait_lost(20)))
            began.wait(20)
        else:
            assert isinstance(pool.submit(held.to_thread, coroutine).exception(20), TypeError)
    assert queue.size() == 1 and not once.is_done()


async def test_a_refused_write_spoils_the_work_inside_the_lost_hold_and_not_that_around_it(coord_sim):
    async with coord_sim.client() as zk:
        outer, election, inner = zk.once("/once", "outer"), zk.election("/e"), zk.once("/once", "inner")
        async with outer:
            with contextlib.suppress(coordkit.LockLostError):
                async with election:
                    with trio.CancelScope(shield=True):
                        async with inner:
                            election.resign()
                            with contextlib.suppress(coordkit.LockLostError):
                                await zk.create("/result")
        assert (await outer.is_done(), await inner.is_done()) == (True, False)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_plain_function_runs_in_a_thread_and_what_it_returns_on_the_loop(coord_ensemble, backend):
    async def where():
        return threading.get_ident()

    async def main():
        async with coord_ensemble.aio.client() as zk:
            election, terms = zk.election("/e"), []

            def lead(held):
                terms.append(None)
                if len(terms) == 1:
                    election.resign()
                    assert held.wait_lost(20)
                return len(terms)

            assert await election.run(lambda: threading.get_ident()) != threading.get_ident()
            assert await election.run(lambda: where()) == threading.get_ident()
            assert await election.run(lead) == 2
            assert await election.run(lambda held: (election.cancel(), held.wait_lost(20))) is None

    anyio.run(main, backend=backend)


@pytest.mark.parametrize("recipe", ["once", "election", "partitioner"])
async def test_work_that_keeps_stalling_ends_with_an_error(coord_sim, recipe):
    async with coord_sim.client() as zk:
        runs = []

        async def migrate(held):
            runs.append(None)
            trio.lowlevel.current_clock().jump(8)

        arguments = {"once": ["key"], "election": [], "partitioner": [["a"]]}[recipe]
        with pytest.raises(coordkit.LockLostError, match="stall"), trio.fail_after(600):
            await getattr(zk, recipe)("/job", *arguments).run(migrate)
        assert len(runs) == 3


async def test_an_old_leader_outlasts_any_number_of_stalls(coord_sim):
    async with coord_sim.client(timeout=40) as zk:
        runs = []

        async def lead():
            runs.append(None)
            if len(runs) < 5:
                await trio.sleep(600)
                trio.lowlevel.current_clock().jump(32)

        await zk.election("/e").run(lead)
        assert len(runs) == 5


async def test_cancel_from_another_threads_event_loop_is_carried_out_on_the_clients():
    async def cancel(election):
        election.cancel()

    def lead(held):
        held._reactions.append(lambda: told_on.append(threading.get_ident()))
        trio.run(cancel, election)
        assert held.wait_lost(20)

    told_on = []
    async with open_virtual_ensemble(1) as ensemble, ensemble.client() as zk:
        election = zk.election("/e")
        assert await election.run(lead) is None
    assert told_on == [threading.get_ident()]
