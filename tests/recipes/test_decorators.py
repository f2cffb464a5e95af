"""Whatever can be held decorates a function."""

import inspect

import anyio
import pytest

import coordkit

RECIPES = {
    "lock": lambda zk: zk.lock("/r"),
    "read_lock": lambda zk: zk.read_lock("/r"),
    "election": lambda zk: zk.election("/r"),
    "semaphore": lambda zk: zk.semaphore("/r"),
    "lease": lambda zk: zk.lease("/r", 60),
    "membership": lambda zk: zk.group("/r").join("me"),
    "double_barrier": lambda zk: zk.double_barrier("/r", 1),
}
on_loops = pytest.mark.parametrize("backend", ["asyncio", "trio"])


@pytest.mark.parametrize("name", RECIPES)
async def test_an_async_function_holds_for_each_call(coord_sim, name):
    async with coord_sim.client() as zk:
        recipe = RECIPES[name](zk)

        @recipe
        async def report(day, *, short=False):
            """Its own words."""
            return day, short, recipe.held.token

        first, second = await report(1), await report(2, short=True)
        assert (first[:2], second[:2]) == ((1, False), (2, True)) and first[2] < second[2]
        assert not recipe.is_acquired and report.__doc__ == "Its own words."
        assert list(inspect.signature(report).parameters) == ["day", "short"]


def test_a_plain_function_and_a_method(zk):
    lock = zk.lock("/r")

    class Reports:
        @lock
        def divide(self, by):
            return lock.is_acquired / by

    assert Reports().divide(2) == 0.5
    with pytest.raises(ZeroDivisionError):
        Reports().divide(0)
    assert not lock.is_acquired


async def test_what_would_run_outside_the_hold_is_refused(coord_sim):
    async def generator():
        yield

    async with coord_sim.client() as zk:
        with pytest.raises(TypeError, match="yield"):
            zk.lock("/r")(generator)
        with pytest.raises(TypeError, match=r"coordkit\.sync"):
            zk.lock("/r")(print)


@on_loops
def test_a_blocking_client_holds_for_an_async_function_and_leaves_the_loop_free(zk, backend):
    election, inside = zk.election("/e"), []

    @election
    async def step():
        inside.append(election.held)
        await anyio.sleep(0.01)
        assert len(inside) == 1
        inside.clear()

    @election
    async def lose():
        with pytest.raises(coordkit.LockReentryError):
            await step()
        election.resign()
        with pytest.raises(coordkit.LockLostError):
            zk.create("/late")
        await anyio.sleep_forever()

    async def main():
        with anyio.fail_after(20):
            async with anyio.create_task_group() as tasks:
                for _ in range(3):
                    tasks.start_soon(step)
            with pytest.raises(coordkit.LockLostError, match="resigned"):
                await lose()
            with election, anyio.move_on_after(0.05):
                await step()
            await step()

    anyio.run(main, backend=backend)


async def test_once_skips_a_function_that_has_succeeded(coord_sim):
    async with coord_sim.client() as zk:

        @zk.once("/once", "key")
        async def divide(by):
            return 1 / by

        with pytest.raises(ZeroDivisionError):
            await divide(0)
        assert (await divide(1), await divide(0)) == (1, None)


def test_a_blocking_once_does_so_too(zk):
    async def divide(by):
        return 1 / by

    plain, asynchronous = zk.once("/once", "a")(lambda by: 1 / by), zk.once("/once", "b")(divide)
    for call in (plain, lambda by: anyio.run(asynchronous, by)):
        with pytest.raises(ZeroDivisionError):
            call(0)
        assert (call(1), call(0)) == (1, None)
