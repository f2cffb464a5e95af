"""The tools for jobs through `attach` and each interface, back to back and with pauses between calls."""

import contextlib
import queue
import statistics
import tempfile
import time
import uuid
from functools import partial

import anyio

import coordkit
import coordkit.sync
from benchmarks.clients import BACKENDS
from benchmarks.harness import Row
from benchmarks.interfaces import calling, done, enter, hold
from benchmarks.raw import VALUE

PAUSE_SECONDS = 0.02


def _called(zk):
    """A job for this kind of client, and a wait for its next call."""
    if isinstance(zk, coordkit.sync.Client):
        calls = queue.SimpleQueue()
        return lambda *_: calls.put(None), partial(calls.get, timeout=10)
    called = anyio.Semaphore(0)

    async def job(*_):
        called.release()

    return job, called.acquire


def _in_background(make, prompt):
    async def scenario(zk, path, stack):
        async def one_round():
            await done(prompt(recipe))
            await done(next_call())

        recipe, (job, next_call) = make(zk, path), _called(zk)
        recipe.start(job)
        await anyio.sleep(0.1)
        return one_round

    return scenario


async def _started_election(zk, path, stack):
    async def one_round():
        runner = zk.election(path).start(job)
        await done(next_call())
        await done(runner.stop())

    job, next_call = _called(zk)
    return one_round


def _entering(make):
    return calling(lambda zk, path: partial(make, zk, path), lambda new: hold(new()))


SCENARIOS = {
    "Lock with a new key": _entering(lambda zk, path: zk.lock(path, key=uuid.uuid4().hex)),
    "`once` with a new key": _entering(lambda zk, path: zk.once(path, key=uuid.uuid4().hex)),
    "`rate_limit`, passed": _entering(lambda zk, path: zk.rate_limit(path, 10_000, per=1)),
    "Election, `start` to `stop`": _started_election,
    "Queue, `put` to its job": _in_background(lambda zk, path: zk.queue(path), lambda q: q.put(VALUE)),
    "Schedule, `run_now` to its job": _in_background(
        lambda zk, path: zk.schedule(path, "@yearly"), lambda schedule: schedule.run_now()
    ),
}


def _microseconds(attach, backend, directory, scenario, pause, seconds):
    async def main():
        async with contextlib.AsyncExitStack() as stack:
            one_round = await scenario(await enter(stack, attach(directory)), f"/{uuid.uuid4().hex}", stack)
            times, until = [], time.perf_counter() + seconds
            while len(times) < 3 or time.perf_counter() < until:
                if pause:
                    await anyio.sleep(pause)
                started = time.perf_counter()
                await one_round()
                times.append(time.perf_counter() - started)
            return 1e6 * statistics.median(times)

    return anyio.run(main, backend=backend)


def job_tools(bench):
    interfaces = [*((coordkit.attach, one) for one in BACKENDS.values()), (coordkit.sync.attach, "asyncio")]
    with tempfile.TemporaryDirectory(dir=bench.scratch) as directory, coordkit.sync.attach(directory):
        for name, scenario in SCENARIOS.items():
            for spacing, pause in ("", 0), (", spaced", PAUSE_SECONDS):
                arguments = directory, scenario, pause, bench.seconds / 8
                times = bench.medians(*(partial(_microseconds, *one, *arguments) for one in interfaces))
                yield Row(f"{name}{spacing} ({' / '.join(f'{t:,.0f}' for t in times)})", "us", max(times))


BENCHMARKS = [job_tools]
