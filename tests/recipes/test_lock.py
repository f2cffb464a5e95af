"""Locks, leases, semaphores and elections."""

import functools
import time
from functools import partial

import anyio
import pytest

import coordkit
from coordkit.wire.codes import Op
from tests.support.clients import JAVA, everywhere, mostly_slow, until


@everywhere
async def test_holders_take_turns_with_growing_tokens(cluster):
    inside, tokens = [], []

    async def contend(lock):
        for _ in range(4):
            async with lock as held:
                inside.append(held)
                await cluster.other.sync()
                tokens.append(held.token)
                assert inside == [held]
                inside.clear()

    shared = cluster.zk.lock("/lock")
    locks = [shared, shared, cluster.other.lock("/lock"), cluster.other.lock("/lock", compat="curator")]
    await cluster.together(*[functools.partial(contend, lock) for lock in locks])
    assert tokens == sorted(set(tokens))
    assert len(tokens) == 16


@everywhere
async def test_timeouts_try_acquire_contenders_and_reentry(cluster):
    mine, theirs = cluster.zk.lock("/lock", "me"), cluster.other.lock("/lock", "them")
    held = await theirs.acquire()
    assert await mine.acquire(blocking=False) is None
    with pytest.raises(coordkit.LockTimeout, match="'/lock'"):
        await mine.acquire(timeout=0.02)
    with pytest.raises(TimeoutError):
        async with cluster.zk.lock("/lock", timeout=0):
            pass
    with pytest.raises(coordkit.LockReentryError, match="'/lock'"):
        await cluster.other.lock("/lock").acquire()
    assert await mine.contenders() == ["them"]
    async with cluster.tasks() as tasks:
        tasks.start_soon(mine.acquire)
        await cluster.until_count("/lock", 2)
        assert await theirs.contenders() == ["them", "me"]
        assert (await theirs.release(), await theirs.release()) == (True, False)
        await until(lambda: mine.is_acquired)
    with pytest.raises(coordkit.LockLostError, match="released"):
        await cluster.other.create("/late", guard=held)
    assert await cluster.together(partial(cluster.release, mine.held)) == [True]


@everywhere
async def test_a_timeout_is_honoured_in_an_outage_and_leaves_no_node(cluster, server_kind):
    await cluster.zk.ensure_path("/lock")
    cluster.proxy.drop_reply(server_kind == "zookeeper", then_refuse=True)  # there it first reads the ACL
    with pytest.raises(coordkit.LockTimeout):
        await cluster.zk.lock("/lock").acquire(timeout=0.05)
    await cluster.until_count("/lock", 1)
    cluster.proxy.heal()
    await cluster.until_count("/lock", 0)
    assert cluster.zk.state == "CONNECTED"


@pytest.mark.parametrize("cause", ["deleted", "expired"])
@everywhere
async def test_the_holder_is_told(cluster, cause):
    told = []
    with pytest.raises(coordkit.LockLostError, match=f"'/lock'.*{cause}"):
        async with cluster.zk.lock("/lock") as held:
            held.on_lost(told.append)
            await cluster.other.set(held.path, b"a change must not use up the watch")
            with anyio.CancelScope(shield=True):
                await (
                    cluster.other.delete(held.path)
                    if cause == "deleted"
                    else cluster.expire(cluster.zk, cluster.proxy)
                )
            await cluster.linger(held)
    await until(lambda: told == [held])
    async with cluster.zk.lock("/lock") as again:
        assert again.token > held.token


@mostly_slow
@everywhere
async def test_a_holder_that_is_cut_off_stops_before_the_next_one_starts(cluster):
    zk, proxy = await cluster.connect_by_proxy(timeout=1)
    order = []

    async def succeed():
        async with cluster.other.lock("/lock"):
            order.append("next started")

    async with cluster.tasks() as tasks:
        with pytest.raises(coordkit.LockLostError, match="no quorum confirmed"):
            async with zk.lock("/lock") as held:
                tasks.start_soon(succeed)
                proxy.isolate()
                await cluster.linger(held)
        order.append("first stopped")
        await until(lambda: len(order) == 2)
    assert order == ["first stopped", "next started"]


@everywhere
async def test_guarded_writes_apply_only_while_the_node_exists(cluster):
    zk, lock = cluster.zk, cluster.zk.lock("/lock")
    held = await lock.acquire()
    assert (await zk.create("/a/b", b"1", makepath=True, include_data=True, guard=held))[1].dataLength == 1
    assert (await zk.set("/a", b"2", guard=held)).version == 1
    await zk.delete("/a/b", guard=held)
    with pytest.raises(coordkit.NoNodeError, match="'/a/b'"):
        await zk.set("/a/b", b"", guard=held)
    cluster.proxy.refuse()  # like a paused process, the holder hears nothing
    await until(lambda: not zk.connected)  # or its next write could go into the cut connection
    await cluster.other.delete(held.path)
    assert not held.lost
    cluster.proxy.heal()
    with pytest.raises(coordkit.LockLostError):
        await zk.transaction(guard=held).set_data("/a", b"stale").commit()
    assert (await zk.get("/a"))[0] == b"2"
    assert await lock.release() is False


@mostly_slow
@everywhere
async def test_short_disconnects_keep_the_lock_for_longer_than_a_timeout(cluster):
    zk, proxy = await cluster.connect_by_proxy(timeout=1.5)
    async with zk.lock("/lock") as held:
        for _ in range(4):
            proxy.cut()
            await anyio.sleep(0.4)
        await zk.create("/done", guard=held, protected=True)
    assert not held.lost


@everywhere
async def test_a_release_is_finished_after_reconnecting(cluster):
    async with cluster.zk.lock("/lock"):
        cluster.proxy.refuse()
    assert len(await cluster.names("/lock")) == 1
    cluster.proxy.heal()
    await cluster.until_count("/lock", 0)


@everywhere
async def test_a_waiter_whose_session_expires_lines_up_again(cluster):
    mine, theirs = cluster.zk.lock("/lock"), cluster.other.lock("/lock")
    await theirs.acquire()
    async with cluster.tasks() as tasks:
        tasks.start_soon(mine.acquire)
        await cluster.until_count("/lock", 2)
        await cluster.expire(cluster.zk, cluster.proxy)
        await cluster.until_count("/lock", 2)
        assert not mine.is_acquired
        await theirs.release()
        await until(lambda: mine.is_acquired)


@mostly_slow
@everywhere
async def test_used_locks_leave_nothing_and_tokens_still_grow(cluster):
    for index in range(20):
        async with cluster.zk.lock(f"/locks/{index}") as first:
            pass
    await cluster.until_count("/locks", 0)
    async with cluster.zk.lock("/locks/19") as second:
        assert second.path[-10:] == first.path[-10:]
        assert second.token > first.token


@everywhere
async def test_an_uncontended_cycle_makes_two_writes(cluster, server_kind):
    zk, proxy = await cluster.connect_by_proxy(timeout=60)
    await zk.create("/old")
    on_zookeeper = {
        "/old": [Op.GET_ACL, Op.CREATE2, Op.GET_CHILDREN2, Op.GET_DATA, Op.DELETE],
        "/new": [Op.GET_ACL, Op.MULTI, Op.GET_CHILDREN2, Op.GET_DATA, Op.EXISTS, Op.MULTI],
    }
    for path, requests in on_zookeeper.items():
        proxy.requests.clear()
        async with zk.lock(path):
            await zk.who_am_i()
        proxy.requests.remove(Op.WHO_AM_I)
        assert proxy.requests == (requests if server_kind == "zookeeper" else [Op.LINE_UP, Op.DELETE])


@pytest.mark.parametrize("flavour", ["trio"])
@pytest.mark.parametrize(
    ("server_kind", "waiters"),
    [
        ("coordkit", 40),
        pytest.param("coordkit", 1000, marks=pytest.mark.slow),
        pytest.param("zookeeper", 40, marks=JAVA.marks),
    ],
)
@pytest.mark.parametrize("kind", ["lock", "semaphore"])
@everywhere
async def test_a_hand_off_takes_a_few_requests_however_many_wait(cluster, waiters, kind):
    zk, proxy = await cluster.connect_by_proxy(timeout=60)
    recipe, finished = getattr(zk, kind)("/lock"), []

    async def wait():
        async with recipe as held:
            finished.append(held.token)

    async with cluster.tasks() as tasks:
        async with recipe:
            for _ in range(waiters):
                tasks.start_soon(wait)
            await cluster.until_count("/lock", waiters + 1)
            await until(lambda: proxy.requests.count(Op.GET_DATA) >= waiters - 1)
            before = len(proxy.requests)
        await until(lambda: len(finished) == waiters, 50)
    assert finished == sorted(finished)
    assert len(proxy.requests) - before <= 12 * waiters
    assert proxy.events <= 6 * waiters


@everywhere
async def test_readers_share_and_wait_behind_a_writer(cluster):
    third = await cluster.connect()
    first, second = cluster.zk.read_lock("/rw"), cluster.other.read_lock("/rw")
    writer = third.write_lock("/rw")
    assert await first.acquire(blocking=False)
    assert await second.acquire(blocking=False)
    await second.release()
    async with cluster.tasks() as tasks:
        tasks.start_soon(writer.acquire)
        await cluster.until_count("/rw", 2)
        assert await second.acquire(blocking=False) is None
        assert not writer.is_acquired
        await first.release()
        await until(lambda: writer.is_acquired)


@everywhere
async def test_a_semaphore_fills_every_place_whoever_leaves(cluster):
    places = [(cluster.zk, cluster.other)[index % 2].semaphore("/pool", str(index), 2) for index in range(6)]

    def holding():
        return [index for index, place in enumerate(places) if place.is_acquired]

    async with cluster.tasks() as tasks:
        for index, place in enumerate(places):
            tasks.start_soon(place.acquire)
            await cluster.until_count("/pool", index + 1)
        await until(lambda: holding() == [0, 1])
        with pytest.raises(coordkit.ConfigurationError, match="max_leases=2, not 3"):
            await cluster.zk.semaphore("/pool", max_leases=3).acquire()
        for leaving, expected in [([1], [0, 2]), ([0, 2], [3, 4]), ([4], [3, 5])]:
            await cluster.together(*[partial(cluster.release, places[index].held) for index in leaving])
            await until(lambda expected=expected: holding() == expected)
        assert await places[1].lease_holders() == ["3", "5"]


@mostly_slow
@everywhere
async def test_a_lease_runs_out_unless_it_is_renewed(cluster):
    with pytest.raises(coordkit.LockLostError, match="time ran out"):
        async with cluster.zk.lease("/job", 0.3) as held:
            await until(lambda: held.remaining < 0.28)
            renewed_at = time.monotonic()
            held.renew()
            await cluster.linger(held)
    assert time.monotonic() - renewed_at >= 0.3
    stuck = await cluster.zk.lease("/job", 0.02).acquire()
    assert await cluster.other.lease("/job", 60).acquire(timeout=20)
    with pytest.raises(coordkit.LockLostError):
        stuck.renew()
    brief = await cluster.zk.lease("/brief", 0.05).acquire()
    with cluster.zk._session.lock:  # the client's timer cannot fire meanwhile
        time.sleep(0.05)
        assert brief.reason == "its time ran out"


@everywhere
async def test_an_election_hands_on_after_resignation_and_loss(cluster):
    elections = {"a": cluster.zk.election("/e", "a"), "b": cluster.other.election("/e", "b")}
    leading, results = [], {}

    async def lead(name):
        leading.append(name)
        try:
            assert leading == [name]
            await cluster.linger(elections[name].held)
        finally:
            leading.remove(name)

    async def stand(name):
        results[name] = await elections[name].run(lead, name)

    async with (await cluster.connect()).election("/e").observe() as leaders, cluster.tasks() as tasks:
        assert await anext(leaders) is None
        for count, name in enumerate(elections, 1):
            tasks.start_soon(stand, name)
            await cluster.until_count("/e", count)
        assert await anext(leaders) == await elections["b"].leader() == "a"
        await until(lambda: leading)
        elections["a"].resign()
        assert await anext(leaders) == "b"
        await until(lambda: leading == ["b"])
        await cluster.until_count("/e", 2)
        elections["b"].cancel()
        assert await anext(leaders) == "a"
        await until(lambda: leading == ["a"])
        token = elections["a"].held.token
        await cluster.expire(cluster.zk, cluster.proxy)
        await until(lambda: (held := elections["a"].held) and held.token > token and leading)
        elections["a"].cancel()
        await until(lambda: results == {"a": None, "b": None})
    assert await elections["a"].run(lambda: "done") == "done"
