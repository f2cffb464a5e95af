"""Every recipe and stream through each interface, beside kazoo's nearest recipe; and the commands."""

import contextlib
import datetime
import inspect
import itertools
import queue
import subprocess
import sys
import time
from functools import partial

import anyio
import attrs
from kazoo.recipe.cache import TreeCache

import coordkit
import coordkit.sync
from benchmarks import raw
from benchmarks.clients import BACKENDS, kazoo_client
from benchmarks.harness import Row, follower

_numbers = itertools.count()


async def done(result):
    """Lets one scenario serve both async and blocking clients."""
    return await result if inspect.isawaitable(result) else result


async def enter(stack, manager):
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)


async def hold(manager):
    async with contextlib.AsyncExitStack() as stack:
        return await enter(stack, manager)


# A scenario sets itself up, and returns one round.


def holding(make):
    async def scenario(zk, path, stack):
        return partial(hold, make(zk, path))

    return scenario


def calling(make, *methods):
    async def scenario(zk, path, stack):
        recipe = make(zk, path)

        async def one_round():
            for method in methods:
                await done(method(recipe))

        return one_round

    return scenario


async def our_queue(zk, path, stack):
    async def one_round():
        await done(jobs.put(raw.VALUE))
        assert (await hold(jobs.get())).value == raw.VALUE

    jobs = zk.queue(path)
    return one_round


def watching(open_stream, change):
    async def scenario(zk, path, stack):
        async def one_round():
            await done(change(zk, path))
            await done(next_update())

        await done(zk.create(path))
        next_update = await open_stream(zk, path, stack)
        await done(next_update())
        return one_round

    return scenario


def stream(method):
    async def open_stream(zk, path, stack):
        return partial((await enter(stack, getattr(zk, method)(path))).next, timeout=10)

    return open_stream


def kazoo_stream(start):
    async def open_stream(zk, path, stack):
        updates = queue.SimpleQueue()
        start(zk, path, lambda *news: updates.put(news))
        return partial(updates.get, timeout=10)

    return open_stream


def _start_tree_cache(zk, path, listener):
    cache = TreeCache(zk, path)
    cache.listen(lambda event: event.event_data and listener(event))
    cache.start()


def _set(zk, path):
    return zk.set(path, b"%d" % next(_numbers))


def _toggle_child(zk, path, present=set()):  # noqa: B006
    present ^= {path}
    return (zk.create if path in present else zk.delete)(f"{path}/child")


@attrs.frozen
class Settings:
    workers: int = 0


def _kazoo_double_barrier(zk, path):
    return zk.DoubleBarrier(path, 1)


RECIPES = {  # ours, kazoo's
    "Read lock": (holding(lambda zk, p: zk.read_lock(p)), holding(lambda zk, p: zk.ReadLock(p))),
    "Semaphore": (
        holding(lambda zk, p: zk.semaphore(p, max_leases=2)),
        holding(lambda zk, p: zk.Semaphore(p, max_leases=2)),
    ),
    "Election, won and left": (
        holding(lambda zk, p: zk.election(p)),
        calling(lambda zk, p: zk.Election(p), lambda election: election.run(int)),
    ),
    "Lease": (
        holding(lambda zk, p: zk.lease(p, 60)),
        calling(lambda zk, p: partial(zk.NonBlockingLease, p, datetime.timedelta(60)), lambda take: take()),
    ),
    "Group, joined and left": (
        holding(lambda zk, p: zk.group(p).join("me")),
        calling(lambda zk, p: zk.Party(p, "me"), lambda party: party.join(), lambda party: party.leave()),
    ),
    "Barrier, raised, lifted, passed": tuple(
        calling(make, lambda b: b.create(), lambda b: b.remove(), lambda b: b.wait())
        for make in (lambda zk, p: zk.barrier(p), lambda zk, p: zk.Barrier(p))
    ),
    "Double barrier": (
        holding(lambda zk, p: zk.double_barrier(p, 1)),
        calling(_kazoo_double_barrier, lambda b: b.enter(), lambda b: b.leave()),
    ),
    "Counter, add": (
        calling(lambda zk, p: zk.counter(p), lambda counter: counter.add()),
        calling(lambda zk, p: zk.Counter(p), lambda counter: counter + 1),
    ),
    "Queue, put, get, acknowledge": (
        our_queue,
        calling(
            lambda zk, p: zk.LockingQueue(p),
            lambda q: q.put(raw.VALUE),
            lambda q: q.get(),
            lambda q: q.consume(),
        ),
    ),
    "Partitioner, joined and left": (
        calling(
            lambda zk, p: zk.partitioner(p, ["a", "b", "c"]), lambda parts: parts.run(lambda share: None)
        ),
        None,
    ),
    "Typed node, update": (
        calling(
            lambda zk, p: zk.typed(p, Settings, default=Settings()),
            lambda node: node.update(lambda settings: Settings(settings.workers + 1)),
        ),
        None,
    ),
    "Data watch, write to update": (
        watching(stream("watch_data"), _set),
        watching(kazoo_stream(lambda zk, p, f: zk.DataWatch(p, lambda data, stat: f())), _set),
    ),
    "Children watch, write to update": (
        watching(stream("watch_children"), _toggle_child),
        watching(kazoo_stream(lambda zk, p, f: zk.ChildrenWatch(p, f)), _toggle_child),
    ),
    "Tree watch, write to update": (
        watching(stream("watch_tree"), _set),
        watching(kazoo_stream(_start_tree_cache), _set),
    ),
}


def _microseconds(connect, backend, hosts, scenario, seconds):
    async def main():
        async with contextlib.AsyncExitStack() as stack:
            zk = await enter(stack, connect(hosts))
            one_round = await scenario(zk, f"/bench/recipe{next(_numbers)}", stack)
            await one_round()
            count, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < seconds:
                await one_round()
                count += 1
            return 1e6 * elapsed / count

    return anyio.run(main, backend=backend)


def recipes(bench):
    ours, theirs = map(follower, bench.warm_pair())
    seconds = bench.seconds / 8
    for name, (scenario, kazoos) in RECIPES.items():
        measures = [
            *(
                partial(_microseconds, coordkit.connect, b, ours, scenario, seconds)
                for b in BACKENDS.values()
            ),
            partial(_microseconds, coordkit.sync.connect, "asyncio", ours, scenario, seconds),
            partial(_microseconds, kazoo_client, "asyncio", theirs, kazoos, seconds) if kazoos else float,
        ]
        *times, peer = bench.medians(*measures)
        detail = " / ".join(f"{value:,.0f}" for value in times)
        yield Row(f"{name} ({detail})", "us", max(times), peer or None, "kazoo")


def _command_ms(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    return 1000 * (time.perf_counter() - started)


def commands(bench):
    ours, theirs = map(follower, bench.warm_pair())
    java = ("java", "-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-nop.jar")
    zk_cli = (*java, "org.apache.zookeeper.ZooKeeperMain", "-server", theirs)
    for command, peer in [
        ("get /bench/0", "get /bench/0"),
        ("set /bench/cli x", "set /bench/cli x"),
        ("ls /bench", "ls /bench"),
        ("tree /bench", "ls -R /bench"),
        ("locks /bench", None),
        ("lock /bench/lock -- true", None),
        ("status", None),
        ("top", None),
    ]:
        if command.startswith("set"):
            for host in ours, theirs:
                raw.Session(host).run([raw.create("/bench/cli")])
        name, *arguments = command.split()
        ms, peer_ms = bench.medians(
            partial(_command_ms, sys.executable, "-m", "coordkit", name, "--hosts", ours, *arguments),
            partial(_command_ms, *zk_cli, *peer.split()) if peer else float,
        )
        yield Row(f"`coordkit {name}`", "ms", ms, peer_ms or None, "zkCli")


BENCHMARKS = [recipes, commands]
