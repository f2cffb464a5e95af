import contextlib
import contextvars
import math
import signal
import time

import anyio
import pytest
import trio

import coordkit
from coordkit.client.driver import plain_task_group
from coordkit.wire.codes import Op
from coordkit.wire.jute import MULTI_HEADER
from tests.support.clients import everywhere, mostly_slow
from tests.support.java import JavaEnsemble


@everywhere
async def test_again_after_a_failure_and_never_after_a_success(cluster):
    once = cluster.zk.once("/migrations", key="0042")
    with pytest.raises(ZeroDivisionError):
        async with once as first:
            assert first is True and once.held.token
            raise ZeroDivisionError
    assert not await once.is_done()
    seen = []

    async def runner(zk):
        async with zk.once("/migrations", "0042") as first:
            seen.append(first)
            if first:
                await cluster.until_count("/migrations/running/0042", 3)

    await cluster.together(*(lambda zk=zk: runner(zk) for zk in (cluster.zk, cluster.zk, cluster.other)))
    assert seen == [True, False, False]
    async with once as outer, once as inner:  # such a block holds nothing
        assert (outer, inner, once.held) == (False, False, None)
    assert await once.run(seen.clear) is False
    await once.forget()
    assert await once.run(lambda held: seen.append(held.lost)) is True
    assert len(seen) == 4 and await once.is_done()
    await cluster.until_count("/migrations/running", 0)


@everywhere
async def test_a_success_stands_when_its_reply_is_lost(cluster):
    async with cluster.zk.once("/once", "key") as first:
        await cluster.zk.sync()
        cluster.proxy.drop_reply()
    assert first and await cluster.other.once("/once", "key").is_done()


@mostly_slow
@everywhere
async def test_a_run_that_lost_its_hold_is_no_success(cluster):
    once = cluster.zk.once("/once", "key")
    with pytest.raises(coordkit.LockLostError):
        async with once:
            held = once.held
            await cluster.other.delete(held.path)
            await cluster.linger(held)
    assert not await once.is_done()


def test_any_text_is_a_key_of_its_own(zk):
    keys = ["", ".", "..", "a/b", "a%2Fb", "/", "\0", "é", "e\u0301", "😀", "\udc80", " ", "zookeeper", "#"]
    keys += ["x" * 2_000_000, "x" * 2_000_001]
    assert [zk.once("/once", key).run(list) for key in keys * 2] == [True] * len(keys) + [False] * len(keys)
    with pytest.raises(TypeError, match="a key must be a str"):
        zk.once("/once", 42)


def test_work_whose_success_could_not_be_marked_does_not_start(zk):
    zk.ensure_path("/once")
    zk.create("/once/done", acl=coordkit.READ_ACL_UNSAFE)
    with pytest.raises(coordkit.NoAuthError):
        zk.once("/once", "key").run(pytest.fail)


async def test_each_mark_keeps_its_own_forget_after(coord_sim):
    async with coord_sim.client() as zk:
        for key, seconds in {"for ever": None, "long": 100, "inf": math.inf, "short": 10}.items():
            await zk.once("/once", key, forget_after=seconds).run(list)
        await trio.sleep(20)
        await zk.once("/once", "new", forget_after=15).run(list)
        assert sorted(await zk.get_children("/once/done")) == ["for%20ever", "inf", "long", "new"]


@pytest.mark.parametrize("marks", [0, 2000])
async def test_without_ttl_nodes_successes_share_the_cost_of_forgetting(coord_sim, monkeypatch, marks):
    async with coord_sim.client() as zk:
        session, reads = zk._session, []
        send, get = session.send, session.requests.get

        def refuse_ttl(call, *args):
            if call.op == Op.MULTI and MULTI_HEADER.pack(Op.CREATE_TTL, False, -1) in call.body:
                call.error, call.done = coordkit.UnimplementedError(), True
                return call
            return send(call, *args)

        await zk.once("/once", "kept").run(list)
        async with zk.batch() as batch:
            for number in range(marks):
                batch.create(f"/once/done/old{number}")
        monkeypatch.setattr(session, "send", refuse_ttl)
        monkeypatch.setattr(type(session.requests), "get", lambda _, *args: reads.append(1) or get(*args))
        for number in range(20):
            assert await zk.once("/once", str(number), forget_after=10 if number else 1e6).run(trio.sleep, 4)
        if marks:
            assert len(reads) < 3 * marks  # and not 20 times
        else:
            left = set(await zk.get_children("/once/done"))
            assert left == {"kept", "0", "17", "18", "19"}


@pytest.mark.slow
@pytest.mark.java
def test_marks_are_forgotten_on_a_zookeeper_without_ttl_nodes(tmp_path):
    with JavaEnsemble(tmp_path, 1) as ensemble, coordkit.sync.connect(ensemble.hosts) as zk:
        for key, seconds in {"kept": None, "long": 3600, "brief": 0.001}.items():
            assert zk.once("/once", key, forget_after=seconds).run(list)
        assert zk.once("/once", "new", "me", forget_after=60).run(time.sleep, 0.01)
        assert sorted(zk.get_children("/once/done")) == ["kept", "long", "new"]
        assert zk.get("/once/done/new")[0] == b"me\x0060" and not zk.get_ephemerals()


async def test_a_success_costs_three_writes(coord_sim):
    async with coord_sim.client() as zk:
        await zk.ensure_path("/once/running")
        for key, seconds in {"first": None, "second": None, "brief": 60}.items():
            before = (await zk.set("/once", b"")).mzxid
            await zk.once("/once", key, forget_after=seconds).run(list)
            assert (await zk.set("/once", b"")).mzxid - before - 1 <= 3


@pytest.mark.parametrize("forget_after", [None, 60])
def test_a_tree_that_fills_up_during_the_work_still_takes_the_mark(forget_after):
    with coordkit.sync.open_ensemble(1, max_tree_bytes=20_000) as ensemble, ensemble.client() as zk:
        zk.create("/fill")
        with zk.once("/once", "key", forget_after=forget_after):
            for size in (1000, 10, 1):
                with contextlib.suppress(coordkit.QuotaExceededError):
                    while True:
                        contextvars.Context().run(zk.set, "/fill", zk.get("/fill")[0] + bytes(size))
        assert zk.once("/once", "key").is_done()


async def test_a_stale_member_does_not_repeat_the_work(coord_sim):
    leader = await coord_sim.leader()
    stale, fresh = (member for member in coord_sim.ids if member != leader)
    async with coord_sim.client(fresh) as zk, coord_sim.client(stale) as late, plain_task_group() as tasks:
        await coord_sim.partition(stale, [leader, fresh])
        await zk.once("/once", "key").run(list)
        assert await late.exists("/once") is None

        async def heal():
            await trio.sleep(0.2)
            await coord_sim.heal()

        tasks.start_soon(heal)
        async with late.once("/once", "key") as first:
            assert first is False


@pytest.mark.parametrize("outage", [1, 8, 30])
async def test_a_success_is_marked_after_an_outage_at_its_end(coord_sim, outage):
    async with coord_sim.client() as zk, plain_task_group() as tasks:

        async def heal():
            await trio.sleep(outage)
            await coord_sim.heal()

        with contextlib.suppress(coordkit.OutcomeUnknownError):
            async with zk.once("/once", "key"):
                await coord_sim.isolate(zk)
                tasks.start_soon(heal)
        await trio.sleep(40)
        assert await zk.once("/once", "key").is_done()


async def test_a_cancellation_after_the_work_does_not_lose_the_mark(coord_sim):
    async with coord_sim.client() as zk:
        with anyio.CancelScope() as scope:
            async with zk.once("/once", "key"):
                scope.cancel()
    async with coord_sim.client() as zk:
        assert await zk.once("/once", "key").is_done()


@pytest.mark.parametrize("ending", ["quorum", "timeout", "SIGTERM"])
async def test_at_a_first_boot_it_waits_for_late_replicas(coord_sim, ending):
    async def end_the_wait():
        await trio.sleep(60)
        if ending == "SIGTERM":
            signal.raise_signal(signal.SIGTERM)
        elif ending == "quorum":
            await coord_sim.restart(2)

    def only_note(*_):  # as uvicorn does
        noted.append(True)

    noted, errors = [], {"timeout": coordkit.LockTimeout, "SIGTERM": coordkit.CancelledError}
    for member in (2, 3):
        await coord_sim.stop(member)
    await trio.sleep(10)
    earlier = signal.signal(signal.SIGTERM, only_note)
    try:
        async with coord_sim.client(connect_timeout=0) as zk, plain_task_group() as tasks:
            tasks.start_soon(end_the_wait)
            with pytest.raises(errors[ending]) if ending in errors else contextlib.nullcontext():
                async with zk.once("/once", "key", timeout=70 if ending == "timeout" else None) as first:
                    assert first and ending == "quorum"
    finally:
        assert signal.signal(signal.SIGTERM, earlier) is only_note
    assert bool(noted) == (ending == "SIGTERM")
