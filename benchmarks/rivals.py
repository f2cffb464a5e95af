"""What a Python team would pick instead: Redis or PostgreSQL on one machine, and etcd on three."""

import contextlib
import multiprocessing
import os
import tempfile
import time
import uuid
from functools import lru_cache, partial
from unittest import mock

import aetcd
import psycopg
import redis
import redis.asyncio

import coordkit
import coordkit.sync
from benchmarks import delays
from benchmarks.clients import BACKENDS, async_rate, blocking_rate
from benchmarks.harness import Row, follower
from benchmarks.raw import VALUE
from benchmarks.rival_servers import etcd_follower_port, postgresql_dsn, redis_socket

TASKS = 64
PROCESSES = 4


def _same_name():
    return "lock"


def _new_name():
    return uuid.uuid4().hex


def _our_lock(name, zk):
    with zk.lock(f"/locks/{name()}"):
        pass


async def _our_lock_async(name, zk):
    async with zk.lock(f"/locks/{name()}"):
        pass


def _redis_lock(name, client):
    with client.lock(name(), timeout=10):
        pass


async def _async_lock(name, client):
    """redis-py's and aetcd's, which last 10 s."""
    async with client.lock(name(), 10):
        pass


def _postgresql_lock(name, db):
    key = [hash(name())]
    db.execute("select pg_advisory_lock(%s)", key)
    assert db.execute("select pg_advisory_unlock(%s)", key).fetchone()[0]


@lru_cache(1)
def _our_queue(zk):
    return zk.queue("/queue")


def _our_item(zk):
    (queue := _our_queue(zk)).put(VALUE)
    with queue.get() as item:
        assert item.value == VALUE


async def _our_item_async(zk):
    await (queue := _our_queue(zk)).put(VALUE)
    async with queue.get() as item:
        assert item.value == VALUE


def _redis_item(client):
    client.lpush("queue", VALUE)
    assert client.blmove("queue", "taken", 10, "RIGHT", "LEFT") == VALUE
    assert client.lrem("taken", 1, VALUE)


def _postgresql_item(db):
    db.execute("insert into queue (item) values (%s)", [VALUE])
    with db.transaction():
        taken = db.execute("select id, item from queue order by id limit 1 for update skip locked").fetchone()
        assert taken[1] == VALUE
        db.execute("delete from queue where id = %s", taken[:1])


def _our_add(zk):
    return zk.counter("/counter").add()


def _redis_add(client):
    return client.incr("counter")


def _postgresql_add(db):
    return db.execute("update counter set n = n + 1 returning n").fetchone()


def _redis(path):
    return redis.Redis(unix_socket_path=path)


def _redis_async(path):
    return redis.asyncio.Redis(unix_socket_path=path)


def _postgresql(dsn):
    return psycopg.connect(dsn, autocommit=True)


def _take_part(connect, address, operation, start, ends, cycles):
    with connect(address) as client:
        operation(client)
        start.wait()
        started = time.perf_counter()
        for _ in range(cycles):
            operation(client)
        ends.put(time.perf_counter() - started)


def _crowd_rate(connect, address, operation, seconds):
    """Each process has as many cycles to do, and the last to finish gives the time.

    There are enough for redis-py's 0.1 s between tries not to decide it.
    """
    context, cycles = multiprocessing.get_context("fork"), max(1500, int(2000 * seconds))
    start, ends = context.Barrier(PROCESSES, timeout=60), context.Queue()
    arguments = connect, address, operation, start, ends, cycles
    crowd = [context.Process(target=_take_part, args=arguments) for _ in range(PROCESSES)]
    for process in crowd:
        process.start()
    slowest = max(ends.get(timeout=120) for _ in crowd)
    for process in crowd:
        process.join(30)
    return PROCESSES * cycles / slowest


def _rows(bench, name, ours, peers):
    """A row for each peer. Of our interfaces the slowest counts, and brackets show all."""
    rates = bench.medians(*(partial(measure, bench.seconds / 2) for measure in (*ours, *peers.values())))
    own = rates[: len(ours)]
    detail = f" ({' / '.join(f'{rate:,.0f}' for rate in own)})" if len(own) > 1 else ""
    for number, (peer, rate) in enumerate(zip(peers, rates[len(ours) :], strict=True)):
        yield Row(name + ("" if number else detail), "/s", min(own), rate, peer)


def _one_machine(bench, disk):
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch))
        stack.enter_context(coordkit.sync.attach(directory))  # keeps the member running
        unsynced, synced = (stack.enter_context(redis_socket(bench.scratch, one)) for one in (False, True))
        dsn = stack.enter_context(postgresql_dsn(bench.scratch))

        def on_loops(operation, tasks=1):
            return [
                partial(async_rate, backend, coordkit.attach, directory, operation, tasks=tasks)
                for backend in BACKENDS.values()
            ]

        def row(name, ours, ours_async, socket, with_redis, with_postgresql, rate=blocking_rate):
            measures = on_loops(ours_async) if ours_async else []
            measures.append(partial(rate, coordkit.sync.attach, directory, ours))
            peers = {
                "Redis": partial(rate, _redis, socket, with_redis),
                "PostgreSQL": partial(rate, _postgresql, dsn, with_postgresql),
            }
            return _rows(bench, disk + name, measures, peers)

        def lock_row(name, key, in_crowd=False):
            ours, ours_async, *theirs = (
                partial(lock, key) for lock in (_our_lock, _our_lock_async, _redis_lock, _postgresql_lock)
            )
            if in_crowd:
                return row(name, ours, None, unsynced, *theirs, _crowd_rate)
            return row(name, ours, ours_async, unsynced, *theirs)

        def tasks_row(name, ours, socket, with_redis):
            peer = partial(async_rate, "asyncio", _redis_async, socket, with_redis, tasks=TASKS)
            return _rows(bench, f"{disk}{TASKS} tasks {name}", on_loops(ours, TASKS), {"Redis": peer})

        yield from lock_row("Lock and release", _same_name)
        yield from lock_row("Lock, a new name each time", _new_name)
        yield from lock_row(f"{PROCESSES} processes on one lock", _same_name, in_crowd=True)
        yield from tasks_row(
            "with their own locks",
            partial(_our_lock_async, _new_name),
            unsynced,
            partial(_async_lock, _new_name),
        )
        yield from row("Counter", _our_add, _our_add, synced, _redis_add, _postgresql_add)
        yield from tasks_row("on one counter", _our_add, synced, _redis_add)
        yield from row("Queue item", _our_item, _our_item_async, synced, _redis_item, _postgresql_item)


def one_machine(bench):
    return _one_machine(bench, "")


def one_machine_slow_disk(bench):
    with mock.patch.dict(os.environ, LD_PRELOAD=str(delays.slow_fsync_library(bench.scratch, 0.002))):
        yield from _one_machine(bench, "2 ms fsync: ")


def three_members(bench):
    def etcd(port):
        return aetcd.Client("127.0.0.1", port, options={"grpc.enable_http_proxy": 0})

    def etcd_lock(name):
        return partial(_async_lock, lambda: name().encode())

    with bench.coordkit() as ensemble, etcd_follower_port(bench.scratch) as port:
        host = follower(ensemble)
        with coordkit.sync.connect(host) as zk:
            zk.create("/node", VALUE)
        for name, ours, theirs in [
            ("lock and release", partial(_our_lock_async, _same_name), etcd_lock(_same_name)),
            ("lock, a new name each time", partial(_our_lock_async, _new_name), etcd_lock(_new_name)),
            ("set", lambda zk: zk.set("/node", VALUE), lambda client: client.put(b"/node", VALUE)),
            (
                "fresh read",
                lambda zk: zk.get("/node", linearizable=True),
                lambda client: client.get(b"/node"),
            ),
        ]:
            measures = [partial(async_rate, one, coordkit.connect, host, ours) for one in BACKENDS.values()]
            peer = partial(async_rate, "asyncio", etcd, port, theirs)
            yield from _rows(bench, f"Three members: {name}", measures, {"etcd": peer})


BENCHMARKS = [one_machine, one_machine_slow_disk, three_members]
