"""Whose hold a release frees, threads that work under a hold, and `run`."""

import contextlib
import contextvars
import functools
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import trio

import coordkit
from coordkit.client.driver import plain_task_group
from tests.support.clients import everywhere, until

on_loops = pytest.mark.parametrize("flavour", ["trio", "asyncio"])


async def in_own_task(function, *args):
    results = []

    async def call():
        results.append(await function(*args))

    async with plain_task_group() as tasks:
        tasks.start_soon(call)
        await until(lambda: results)
    return results[0]


async def test_release_frees_no_hold_of_another_caller(coord_sim):
    async with coord_sim.client() as zk, plain_task_group() as tasks:
        lock = zk.lock("/lock")

        async def impatient():
            with contextlib.suppress(coordkit.LockTimeout):
                await lock.acquire(timeout=0.1)
            return await lock.release()

        async def come_later():
            await trio.sleep(0.1)
            await lock.acquire()

        tasks.start_soon(come_later)
        await lock.acquire()
        assert await in_own_task(impatient) is False
        await trio.sleep(1)
        assert await lock.release()
        await trio.sleep(1)
        with pytest.raises(RuntimeError, match="another task"):
            await lock.release()
        assert await lock.held.release()
        async with lock as held:
            with pytest.raises(RuntimeError, match="another task"):
                await in_own_task(lock.release)
            held.check()


async def test_release_frees_only_what_its_caller_asked_for(coord_sim):
    async with coord_sim.client() as zk:
        pool = zk.semaphore("/pool", max_leases=2)
        assert await pool.release() is False
        mine = await pool.acquire()
        with pytest.raises(RuntimeError, match=r"held\.release\(\)"):
            await in_own_task(pool.release)
        theirs = await in_own_task(pool.acquire)
        assert pool.held is mine and await pool.release()
        with pytest.raises(RuntimeError, match=r"held\.release\(\)"):
            await pool.release()
        assert await zk.get_children("/pool") == [theirs._contender.name]
        assert (await theirs.release(), await theirs.release()) == (True, False)


def test_a_stray_finally_frees_no_hold_of_another_thread(zk):
    lock = zk.lock("/lock")
    held = lock.acquire()
    with ThreadPoolExecutor(1) as pool:
        assert "held.release()" in str(pool.submit(lock.release).exception(20))
        assert zk.exists(held.path) and pool.submit(held.release).result(20)


async def test_consume_does_not_guess_between_two_items(coord_sim):
    async with coord_sim.client() as zk:
        queue = zk.queue("/jobs")
        await queue.put_all([b"a", b"b"])
        delivery = queue.get()
        _, second = await delivery.acquire(), await delivery.acquire()
        with pytest.raises(RuntimeError, match="2 holds"):
            await delivery.consume()
        await second.release()
        await delivery.consume()
        assert (await queue.get().acquire()).value == b"b"


async def test_reentry_is_refused_only_if_it_would_wait_for_itself(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other, plain_task_group() as tasks:
        await zk.lease("/cron", 1).acquire()
        assert await zk.lease("/cron", 1).acquire(blocking=False) is None
        await trio.sleep(2)
        held = await zk.lease("/cron", 60).acquire()
        await other.delete(held.path)
        await zk.lock("/cron").acquire()
        await coord_sim.expire(zk)
        assert await zk.lock("/cron").acquire()
        async with zk.read_lock("/rw"), zk.read_lock("/rw"):
            tasks.start_soon(other.write_lock("/rw").acquire)
            await trio.sleep(1)
            for again in (zk.read_lock, zk.write_lock):
                with pytest.raises(coordkit.LockReentryError):
                    await again("/rw").acquire()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_blocking_wait_for_another_task_of_the_same_loop_is_refused(zk, backend):
    async def job(outcomes):
        try:
            with zk.lock("/lock", timeout=10):
                await anyio.sleep(0.01)
            outcomes.append("ran")
        except coordkit.LockReentryError:
            outcomes.append("refused")

    async def main():
        outcomes = []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(job, outcomes)
            tasks.start_soon(job, outcomes)
        return outcomes

    assert contextvars.Context().run(anyio.run, main, backend=backend) == ["refused", "ran"]


async def test_a_timeout_limits_a_single_try_in_an_outage(coord_sim):
    async with coord_sim.client() as zk:
        with pytest.raises(TypeError, match="a number of seconds, not '3'"):
            await zk.lock("/lock", timeout="3").acquire()
        await (await zk.lock("/lock").acquire(blocking=False, timeout=1)).release()
        await coord_sim.isolate(zk)
        started = trio.current_time()
        with pytest.raises(coordkit.LockTimeout):
            await zk.lock("/lock").acquire(blocking=False, timeout=1)
        assert trio.current_time() - started == pytest.approx(1, abs=0.01)


def test_a_pools_thread_serves_many_holders(zk):
    """As in FastAPI, which runs each half of a dependency in any thread, and in a context of its own."""
    lock, semaphore = zk.lock("/lock"), zk.semaphore("/pool", max_leases=2)

    def dependency(recipe):
        with recipe as held:
            yield held

    with ThreadPoolExecutor(1) as pool:

        def step(request):
            return pool.submit(contextvars.copy_context().run, next, request, None)

        first, second = dependency(lock), dependency(lock)
        step(first).result(20)
        waiting = step(second)
        with zk.watch_children("/lock") as line:
            while len(line.next(20)) < 2:
                pass
        next(first, None)
        assert not waiting.result(20).lost
        step(second).result(20)

        requests = [dependency(semaphore), dependency(semaphore)]
        _, later = [step(request).result(20) for request in requests]
        step(requests[0]).result(20)
        assert zk.get_children("/pool") == [later._contender.name]
        step(requests[1]).result(20)


def test_blocking_holds_have_blocking_methods(zk):
    zk.queue("/jobs").put(b"job")
    holds = {
        coordkit.sync.Held: zk.lock("/lock").acquire(),
        coordkit.sync.HeldLease: zk.lease("/lease", 60).acquire(),
        coordkit.sync.Item: zk.queue("/jobs").get().acquire(),
        coordkit.sync.Round: zk.double_barrier("/round", 1).enter(),
    }
    for kind, held in holds.items():
        assert type(held) is kind
        assert (held.release(), held.release()) == (True, False)
    assert zk.partitioner("/shares", ["a"]).run(lambda share: type(share)) is coordkit.sync.Share
    assert zk.election("/e").run(lambda held, word: (held.release(), word), "word") == (True, "word")
    with contextlib.ExitStack() as stack:
        held = stack.enter_context(zk.lock("/lock"))
    assert zk.exists(held.path) is None


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("server_kind", ["coordkit"])
@pytest.mark.parametrize("within", ["coordkit.sync.holds", pytest.param("coordkit.", marks=pytest.mark.slow)])
@pytest.mark.parametrize("recipe", ["lock", "once"])
def test_an_interrupt_at_any_call_leaves_no_node(zk, within, recipe):
    """Signal handlers run where a function starts or a call returns, the start of `__exit__` included."""
    lock = zk.lock("/lock", timeout=10) if recipe == "lock" else zk.once("/lock", "key", timeout=10)
    forget = getattr(lock, "forget", list)
    zk.ensure_path("/lock")
    for doomed in itertools.count():
        steps = itertools.count()

        def interrupt(frame, event, _, doomed=doomed, steps=steps):
            ours = frame.f_globals["__name__"].startswith(within)
            if event in ("call", "c_return") and ours and next(steps) == doomed:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            with lock:
                zk.set("/lock", b"")  # by its reply, the watch on the node is set
            sys.setprofile(None)
        except KeyboardInterrupt as error:
            kept = error  # a traceback that lives on must not keep the lock
        else:
            break
        with lock:
            pass
        forget()
        assert not (zk._session.open_blocks or lock.held), kept
    assert doomed > (5 if recipe == "lock" else 2)


@on_loops
@pytest.mark.parametrize("ending", ["loss", "cancellation", "release"])
@everywhere
async def test_to_thread_keeps_the_node_until_the_thread_has_ended(cluster, ending):
    election, told, may_end = cluster.zk.election("/e"), threading.Event(), threading.Event()
    started = []

    def work(held):
        started.append(held)
        if held.wait_lost(20):
            told.set()
        may_end.wait(20)

    async def lead(scope):
        with scope, contextlib.suppress(coordkit.LockLostError):
            async with election as held:
                assert await held.to_thread(int, "11", base=2) == 3
                await held.to_thread(work, held)

    async with cluster.tasks() as tasks:
        tasks.start_soon(lead, scope := anyio.CancelScope())
        (held,) = await until(lambda: started)
        if ending == "release":
            assert await held.release()
        else:
            (election.resign if ending == "loss" else scope.cancel)()
        await until(told.is_set)
        with pytest.raises(coordkit.LockTimeout):
            await cluster.other.lock("/e").acquire(timeout=0.05)
        may_end.set()
        assert await cluster.other.lock("/e").acquire(timeout=20)
        with pytest.raises(coordkit.LockLostError):
            await held.to_thread(pytest.fail)


@pytest.mark.parametrize("flavour", ["trio"])
@everywhere
async def test_a_stuck_thread_keeps_a_lease_only_for_its_time(cluster):
    started, stuck = threading.Event(), threading.Event()
    held = await cluster.zk.lease("/job", 60).acquire()
    async with cluster.tasks() as tasks:
        tasks.start_soon(held.to_thread, lambda: (started.set(), stuck.wait(20)))
        await until(started.is_set)
        held._duration = 0.2
        held.renew()
        await held.release()
        assert await cluster.other.lock("/job").acquire(timeout=10)
        assert cluster.zk._session.now() >= held._hold.until
        stuck.set()


def test_to_thread_fences_a_pools_thread(zk):
    election, inside = zk.election("/e"), threading.Event()

    def work():
        inside.set()
        assert held.wait_lost(20)
        assert zk.exists(held.path)
        zk.create("/late")

    with ThreadPoolExecutor(1) as pool, election as held:
        result = pool.submit(held.to_thread, work)
        inside.wait(20)
    assert isinstance(result.exception(), coordkit.LockLostError)


async def test_run_stands_again_after_a_loss_in_any_shape(coord_sim):
    async with coord_sim.client() as zk:
        election, calls = zk.election("/e"), itertools.count()

        async def lead(held):
            call = next(calls)
            if call == 0:  # a write fails long before the hold would be lost
                await coord_sim.isolate(zk)
                try:
                    await zk.set("/", b"")
                finally:
                    assert not held.lost
                    with trio.CancelScope(shield=True):
                        await coord_sim.heal()
            election.resign()
            if call == 1:
                raise ExceptionGroup("", [coordkit.LockLostError(), coordkit.ConnectionLoss()])
            if call == 2:
                raise OSError from coordkit.LockLostError()
            raise ExceptionGroup("a fault of its own", [coordkit.LockLostError(), KeyError()])

        with pytest.raises(ExceptionGroup, match="of its own"):
            await election.run(lead)
        assert next(calls) == 4

        async def fail():
            raise coordkit.ConnectionLoss("/of another client")

        with pytest.raises(coordkit.ConnectionLoss):
            await election.run(fail)


async def test_run_offers_the_hold_only_to_a_function_that_needs_it(coord_sim):
    async with coord_sim.client() as zk:
        run = zk.election("/e").run
        assert await run(lambda *args: args) == ()
        assert await run(lambda optional=1: optional) == 1
        assert await run(lambda given: given, 2) == 2
        assert await run(lambda held, given, *, key: (held.lost, given, key), 3, key=4) == (False, 3, 4)
        with pytest.raises(TypeError, match="missing"):
            await run(lambda held, forgotten: None)


async def test_a_function_that_asks_for_its_hold_gets_it_despite_defaults_and_decorators(coord_sim):
    def decorated(function, *supplied):
        return functools.wraps(function)(lambda *args, **kwargs: function(*supplied, *args, **kwargs))

    def annotated(hold: coordkit.Held, given, retries=3):
        return hold.lost, given, retries

    async with coord_sim.client() as zk, zk.lock("/outer") as outer:
        run = zk.election("/e").run
        assert await run(lambda held=None: held.lost) is False
        assert await run(decorated(lambda held: held.lost)) is False
        assert await run(annotated, "given", 5) == (False, "given", 5)
        assert await run(decorated(lambda database: database, "supplied")) == "supplied"
        assert await run(lambda held, retries=3: (held, retries), outer) == (outer, 3)
        assert await run(lambda held: held, held=outer) is outer


async def test_cancel_reaches_a_run_that_has_not_begun(coord_sim):
    async with coord_sim.client() as zk:
        for recipe in (zk.election("/e"), zk.partitioner("/p", ["a"])):
            for _ in range(2):
                with trio.fail_after(5):
                    async with trio.open_nursery() as tasks:
                        tasks.start_soon(recipe.run, lambda held: trio.sleep_forever())
                        recipe.cancel()
            assert await recipe.run(lambda held: "again") == "again"
