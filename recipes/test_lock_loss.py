"""What happens to code that loses its lock, in virtual time. Run it with `pytest`."""

import pytest
import trio

import coordkit


async def test_a_cut_off_holder_stops(coord_sim):
    async with coord_sim.client() as zk:
        with pytest.raises(coordkit.LockLostError):
            async with zk.lock("/job"):
                await coord_sim.isolate(zk)
                await trio.sleep(3600)


async def test_a_new_ensemble_leader_costs_no_lock(coord_sim):
    async with coord_sim.client() as zk, zk.lock("/job") as held:
        await coord_sim.crash(await coord_sim.leader())
        await trio.sleep(60)
        assert not held.lost


async def test_a_stale_holder_cannot_write(coord_sim):
    async with coord_sim.client() as zk:
        stale = await zk.lock("/job").acquire()
        await coord_sim.expire(zk)
        with pytest.raises(coordkit.LockLostError):
            await zk.create("/result", guard=stale)
        assert await zk.exists("/result") is None


async def test_the_standby_starts_only_after_the_leader_has_stopped(coord_sim):
    log = []

    async def lead(name):
        log.append(f"{name} starts")
        try:
            await trio.sleep_forever()
        finally:
            log.append(f"{name} stops")

    async with coord_sim.client() as a, coord_sim.client() as b, trio.open_nursery() as nursery:
        for zk, name in [(a, "a"), (b, "b")]:
            nursery.start_soon(zk.election("/job").run, lead, name)
            await trio.sleep(5)
        await coord_sim.isolate(a)
        await trio.sleep(60)
        assert log == ["a starts", "a stops", "b starts"]
        nursery.cancel_scope.cancel()
