"""A busy Apache ZooKeeper turns requests away, and may carry out the ones behind them."""

import random

import anyio
import pytest

import coordkit
from coordkit.wire.codes import Code, Op, Xid
from tests.client.test_machine import A_STAT, Bench, reply
from tests.support.clients import everywhere, sparingly, until
from tests.support.java import JavaEnsemble


@pytest.mark.parametrize("seed", range(40))
def test_writes_keep_their_order_and_every_outcome_is_true(seed):
    rng, bench = random.Random(seed), Bench()
    make = bench.requests
    calls = [make.delete(f"/{n}") if rng.random() < 0.5 else make.exists(f"/{n}") for n in range(30)]
    by_body = {call.body: n for n, call in enumerate(calls)}
    unsubmitted, carried_out, seen_by = calls[::-1], [], {}
    while not all(call.done for call in calls):
        bench.submit(*(unsubmitted.pop() for _ in range(min(len(unsubmitted), rng.randrange(12)))))
        bench.sent()
        if not bench.machine.pipeline.sent:
            bench.tick()
        for call in list(bench.machine.pipeline.sent)[: rng.randint(1, 8)]:
            if call.op == Op.PING:
                bench.receive(reply(Xid.PING))
            elif rng.random() < 0.25:
                bench.receive(reply(call.xid, code=Code.THROTTLED))
            else:
                if call.writes:
                    carried_out.append(by_body[call.body])
                seen_by[by_body[call.body]] = set(carried_out)
                bench.receive(reply(call.xid, b"" if call.writes else A_STAT))
    assert carried_out == [n for n, call in enumerate(calls) if call.writes and call.error is None]
    for n, call in enumerate(calls):
        assert call.error is None or (call.writes and type(call.error) is coordkit.ThrottledError)
        if not call.writes:
            assert seen_by[n] >= {write for write in carried_out if write < n}


def test_a_call_that_is_always_throttled_is_paced_and_fails_after_the_session_timeout():
    bench, tries = Bench(), 0
    (call,) = bench.submit(bench.requests.delete("/a"))
    while not call.done:
        for xid, _ in bench.sent():
            tries += 1
            bench.receive(reply(xid, code=Code.THROTTLED))
        bench.tick()
    assert type(call.error) is coordkit.ThrottledError
    assert bench.now == pytest.approx(10, abs=0.1)
    assert 100 < tries < 300


def test_a_release_that_was_overtaken_still_happens_even_after_a_reconnect():
    bench = Bench()
    release, other = bench.submit(bench.requests.delete("/lock").repeating(), bench.requests.delete("/b"))
    release.patient = True
    (first, _), (second, _) = bench.sent()
    bench.receive(reply(first, code=Code.THROTTLED) + reply(second))
    bench.machine.connection_lost(bench.now, "cut")
    bench.connect()
    bench.receive(reply(bench.sent()[0][0]))
    assert release.was_answered and other.was_answered
    assert not (release.error or release.in_doubt)


def test_a_member_that_refuses_to_catch_up_is_not_read_from():
    bench = Bench()
    bench.machine.last_zxid = 9
    bench.machine.connection_lost(bench.now, "cut")
    bench.now += 100
    bench.connect()
    (read,) = bench.submit(bench.requests.exists("/"))
    (sync, _), (xid, _) = bench.sent()
    bench.receive(reply(sync, code=Code.THROTTLED) + reply(xid, A_STAT))
    assert not read.done


@sparingly
@everywhere
async def test_watches_of_every_kind_outlast_a_set_watches_that_is_always_refused(cluster):
    zk, other, proxy, events = cluster.zk, cluster.other, cluster.proxy, []
    for path in ("/early", "/late", "/doomed", "/tree"):
        await other.create(path)
    await zk.sync()
    for path in ("/early", "/late"):
        await zk.get(path, events.append)
        await zk.get_children(path, events.append)
        await zk.exists(f"{path}-new", events.append)
    await zk.get("/doomed", events.append)

    async def change(path):
        await other.set(path, b"x")
        await other.create(f"{path}/child")
        await other.create(f"{path}-new")
        return {("CHANGED", path), ("CHILD", path), ("CREATED", f"{path}-new")}

    async with zk.watch_tree("/tree") as tree, zk.watch_data("/late") as updates:
        await updates.next()
        proxy.throttled = {Op.SET_WATCHES, Op.SET_WATCHES2}
        proxy.refuse()
        expected = await change("/early") | {("DELETED", "/doomed")}
        await other.delete("/doomed")
        proxy.heal()
        await until(lambda: len(events) >= 4)
        await zk.sync()
        assert proxy.faults
        assert {(event.type, event.path) for event in events} == expected
        expected |= await change("/late")
        await other.create("/tree/a")
        assert await updates.next(20) == b"x"
        await until(lambda: tree.get("/tree/a") and len(events) >= 7)
    assert sorted((event.type, event.path) for event in events) == sorted(expected)


@everywhere
async def test_a_throttled_release_is_finished_without_waiting_for_a_ping(cluster):
    zk, proxy = await cluster.connect_by_proxy(timeout=60)
    lock = zk.lock("/l")

    async def hold_briefly():
        await lock.acquire()
        proxy.throttled = {Op.DELETE, Op.MULTI}
        await lock.release()

    async def calm_down():
        await until(lambda: proxy.faults >= 3, timeout=zk.session_timeout / 4)
        proxy.throttled = set()

    await cluster.together(hold_briefly, calm_down)
    assert await cluster.names("/l") == []


@pytest.mark.slow
@pytest.mark.parametrize(("server_kind", "flavour"), [("coordkit", "trio")])
@everywhere
async def test_run_outlasts_throttling_that_fails_an_acquire(cluster):
    zk, proxy = await cluster.connect_by_proxy(timeout=1)
    proxy.throttled = {Op.LINE_UP, Op.MULTI}  # the second until a new ensemble has moved to its newest rules
    with pytest.raises(coordkit.ThrottledError):
        await zk.lock("/l").acquire()

    async def calm_down():
        await anyio.sleep(2 * zk.session_timeout)
        proxy.throttled = set()

    assert (await cluster.together(lambda: zk.lock("/l").run(lambda: "ran"), calm_down))[0] == "ran"


@pytest.mark.java
@pytest.mark.slow
def test_a_real_zookeeper_that_throttles(tmp_path):
    limits = {
        "throttled_op_wait_time": 5,
        "request_throttle_max_requests": 1,
        "request_throttle_stall_time": 2,
    }

    async def main(hosts):
        async with coordkit.connect(hosts, timeout=4) as zk:
            await zk.create("/q")
            async with zk.batch(raise_errors=False) as batch:
                creates = [batch.create(f"/q/{n}-", sequence=True) for n in range(100)]
            assert {type(call.error) for call in creates} <= {type(None), coordkit.ThrottledError}
            made = [call.value.removeprefix("/q/") for call in creates if call.error is None]
            assert made == sorted(await zk.get_children("/q"), key=lambda name: name[-10:])

    with JavaEnsemble(tmp_path, properties={f"zookeeper.{k}": v for k, v in limits.items()}) as ensemble:
        anyio.run(main, ensemble.hosts)
        assert "zk_throttled_ops\t0\n" not in (counters := ensemble.command(1, "mntr"))
        assert "zk_throttled_ops\t" in counters
