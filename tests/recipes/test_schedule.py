import asyncio
import contextlib
import itertools
import random
import threading
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue

import pytest
import trio

import coordkit
from coordkit.client.driver import plain_task_group
from coordkit.testing.virtual import open_virtual_ensemble
from tests.support.clients import everywhere, mostly_slow, until

NIGHT = datetime(2030, 1, 1, 3, tzinfo=UTC)
DAY, SECOND = timedelta(days=1), timedelta(seconds=1)


@contextlib.asynccontextmanager
async def fleet(sim, job, cron="0 3 * * *", size=2, **options):
    """Replicas that start 20 s before NIGHT. The first one leads."""
    await sim.set_clock(NIGHT - 20 * SECOND)
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(sim.client()) for _ in range(size)]
        async with plain_task_group() as tasks:
            for number, zk in enumerate(clients):
                tasks.start_soon(zk.schedule("/job", cron, str(number), **options).run, job)
                await trio.sleep(0.1)
            yield clients


async def history(zk):
    return [(run.outcome, run.attempts, run.runner) for run in await zk.schedule("/job").history()]


@mostly_slow
@everywhere
async def test_each_firing_runs_once_across_a_change_of_leader(cluster):
    schedules = [
        zk.schedule("/job", "* * * * * *", timezone="Asia/Tokyo") for zk in (cluster.zk, cluster.other)
    ]
    fired = []

    def note(firing, number):
        fired.append((firing.due, number))
        schedules[number].cancel()

    async def note_on_the_loop(firing, number):
        note(firing, number)

    job = note if cluster.blocking else note_on_the_loop
    await cluster.together(lambda: schedules[0].run(job, 0), lambda: schedules[1].run(job, 1))
    (first, one), (second, other) = fired
    assert (second - first, one + other, first.utcoffset()) == (SECOND, 1, timedelta(hours=9))

    async def recorded():
        return [(run.due, run.outcome) for run in await schedules[0].history()] == [
            (first, "done"),
            (second, "done"),
        ]

    await until(recorded)


async def test_a_leader_that_dies_just_before_a_firing_does_not_lose_it(coord_sim):
    fired = []
    async with fleet(coord_sim, lambda firing: fired.append(firing.due)) as (leader, other):
        await trio.sleep(19.5)
        assert fired == []
        await coord_sim.isolate(leader)
        await trio.sleep(20)
        await coord_sim.heal()
        await trio.sleep(20)
        assert (fired, await history(other)) == ([NIGHT], [("done", 1, "1")])


@pytest.mark.parametrize(("missed", "days"), [("latest", [3]), ("all", [0, 1, 2, 3]), ("skip", [])])
async def test_missed_firings(coord_sim, missed, days):
    fired = []
    async with fleet(coord_sim, lambda firing: fired.append(firing.due), missed=missed):
        await coord_sim.set_clock(NIGHT + 3.5 * DAY)
        await trio.sleep(11)
        await coord_sim.set_clock(NIGHT + 4 * DAY)
        await trio.sleep(11)
    assert fired == [NIGHT + day * DAY for day in [*days, 4]]


async def test_a_clock_that_goes_back_repeats_nothing(coord_sim, caplog):
    fired = []
    async with fleet(coord_sim, lambda firing: fired.append(firing.due)):
        await trio.sleep(21)
        await coord_sim.set_clock(NIGHT - 80 * SECOND)
        await trio.sleep(90)
    assert fired == [NIGHT] and "clock has gone back" in caplog.text


async def test_a_failure_is_recorded_and_the_history_is_bounded(coord_sim, caplog):
    def job():
        raise ValueError("x" * 40_000)

    async with fleet(coord_sim, job, "* * * * * *") as (zk, _):
        await trio.sleep(40.5)
        runs = await zk.schedule("/job").history()
        assert [run.due for run in runs] == [NIGHT + n * SECOND for n in range(-11, 21)]
        assert {(run.outcome, run.attempts, run.error[:12]) for run in runs} == {
            ("failed", 1, "ValueError('")
        }
        assert await zk.get_all_children_number("/job") == 5
    assert "failed" in caplog.records[-1].message


async def test_a_job_that_overruns_is_not_run_beside_itself(coord_sim):
    spans = []

    async def job(firing):
        start = trio.current_time()
        await trio.sleep(25)
        spans.append(((firing.due - NIGHT).total_seconds(), start, trio.current_time()))

    async with fleet(coord_sim, job, "*/10 * * * * *", grace=1):
        await trio.sleep(90)
    assert [due for due, _, _ in spans] == [-10, 10, 40]
    assert all(one[2] <= other[1] for one, other in itertools.pairwise(spans))


@pytest.mark.parametrize("attempts", [1, 3])
async def test_an_interrupted_run_starts_again_so_many_times(coord_sim, attempts):
    started = []

    async def job(firing):
        started.append(firing.attempt)
        await clients[0].delete(firing.held.path)
        await trio.sleep_forever()

    async with fleet(coord_sim, job, attempts=attempts) as clients:
        await trio.sleep(25)
        assert await history(clients[0]) == [("abandoned", attempts, "0")]
    assert started == [1, 2, 3][:attempts]


def test_a_thread_that_returns_on_a_loss_was_interrupted(zk):
    schedule, fired = zk.schedule("/job", "* * * * * *"), []

    def job(firing):
        fired.append((firing.due, firing.attempt))
        if firing.attempt == 1:
            zk.delete(firing.held.path)
            assert isinstance(firing.held, coordkit.sync.Held) and firing.held.wait_lost(20)
        else:
            schedule.cancel()

    schedule.run(job)
    assert fired == [(fired[0][0], 1), (fired[0][0], 2)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
async def test_under_faults_no_firing_is_lost_or_repeated(coord_sim, seed):
    fired, rng = [], random.Random(seed)

    def note(firing):
        fired.append(firing.due)

    async with fleet(coord_sim, note, "*/2 * * * * *", size=3, missed="all") as clients:
        for _ in range(12):
            await trio.sleep(rng.uniform(0, 4))
            if rng.random() < 0.3:
                await coord_sim.restart(await coord_sim.leader())
            else:
                await rng.choice([coord_sim.drop_reply, coord_sim.expire, coord_sim.isolate])(
                    rng.choice(clients)
                )
            await trio.sleep(rng.choice([0, 3, 12]))
            await coord_sim.heal()
        await trio.sleep(20)
    assert len(fired) > 20 and fired == [NIGHT + (2 * n - 18) * SECOND for n in range(len(fired))]


def test_bad_settings_and_a_foreign_node_are_named(zk):
    for options in ({"missed": "none"}, {"grace": 0}, {"attempts": 0}, {"time_limit": 0}, {"every": 5}):
        with pytest.raises(coordkit.ConfigurationError, match=next(iter(options))):
            zk.schedule("/job", "@daily", **options)
    zk.create("/job/history", b"[]", makepath=True)
    with pytest.raises(coordkit.InvalidDataError, match="not a schedule's history"):
        zk.schedule("/job", "@daily").run(list)


async def test_an_edit_runs_nothing_that_is_past(coord_sim):
    fired = []
    for cron, day in ("0 3 1 * *", 0), ("0 4 1 * *", 19), ("0 4 1 * *", 32):
        await coord_sim.set_clock(NIGHT + day * DAY - SECOND)
        async with coord_sim.client() as zk:
            zk.schedule("/job", cron).start(lambda firing: fired.append(firing.due))
            await trio.sleep(2)
    assert fired == [NIGHT, NIGHT + 31 * DAY + 3600 * SECOND]


async def test_a_clock_that_is_a_year_ahead_for_a_moment_silences_nothing(coord_sim):
    fired = []
    async with fleet(coord_sim, lambda firing: fired.append(firing.due)):
        for moment in (NIGHT + 365.5 * DAY, NIGHT - 10 * SECOND, NIGHT + DAY):
            await coord_sim.set_clock(moment)
            await trio.sleep(21)
    assert fired == [NIGHT + 365 * DAY, NIGHT, NIGHT + DAY]


async def test_two_jobs_at_one_path_are_refused_or_reported(coord_sim, caplog):
    async with coord_sim.client() as zk, coord_sim.client() as other:
        zk.schedule("/job", "@daily").start(print, "report")
        await trio.sleep(1)
        for cron, job in [("@hourly", "report"), ("@daily", "backup")]:
            with pytest.raises(coordkit.ConfigurationError, match="another schedule"):
                await zk.schedule("/job", cron).run(print, job)
        for cron in ("@daily", "@hourly"):
            assert "another expression" not in caplog.text
            with trio.move_on_after(1):
                await other.schedule("/job", cron).run(print, "report")
        assert "another expression" in caplog.text


async def test_a_hung_run_is_logged_and_ended_by_its_time_limit(coord_sim, caplog):
    async with fleet(coord_sim, trio.sleep_forever, "* * * * *", time_limit=90) as (zk, _):
        await trio.sleep(75)
        assert "holds up" not in caplog.text and (await zk.schedule("/job").status()).is_running
        await trio.sleep(10)
        assert "holds up the next firing" in caplog.text
        await trio.sleep(30)
        first, second = await zk.schedule("/job").history()
    assert (first.outcome, second.outcome, second.due) == ("failed", "started", NIGHT + 60 * SECOND)
    assert "time limit of 90 s" in first.error and round((first.ended - first.started) / SECOND) == 90


def test_a_blocking_job_is_told_of_its_time_limit(zk):
    schedule, reasons = zk.schedule("/job", every=86400 * 365, time_limit=0.05), SimpleQueue()
    runner = schedule.start(lambda firing: firing.held.wait_lost(20) and reasons.put(firing.held.reason))
    schedule.run_now()
    assert "time limit" in reasons.get(timeout=20)
    runner.stop()
    assert isinstance(runner.last_error, TimeoutError)
    assert [(run.outcome, run.by_hand) for run in schedule.history()] == [("failed", True)]


@pytest.mark.parametrize("error", [SystemExit(0), asyncio.CancelledError()])
async def test_no_exception_from_a_job_ends_the_schedule(coord_sim, error):
    def job():
        raise error

    async with fleet(coord_sim, job, None, every=15) as (zk, _):
        await trio.sleep(21)
        assert await history(zk) == [("failed", 1, "0")] * 2


def test_a_run_whose_writes_were_refused_is_not_done(zk):
    schedule = zk.schedule("/job", every=1)

    def job():
        schedule.cancel()
        with contextlib.suppress(coordkit.LockLostError):
            zk.create("/billed")

    schedule.run(job)
    assert [(run.outcome, run.stops) for run in schedule.history()] == [("started", 1)]


@pytest.mark.parametrize(("attempts", "outcome", "starts"), [(2, "done", 5), (1, "abandoned", 1)])
async def test_a_rolling_deploy_spends_no_attempt(coord_sim, attempts, outcome, starts):
    async def job(firing):
        await trio.sleep(1 if firing.attempt == 5 else 3600)

    await coord_sim.set_clock(NIGHT - SECOND)
    for _ in range(6):
        async with coord_sim.client() as zk:
            zk.schedule("/job", "0 3 * * *", "me", attempts=attempts).start(job)
            await trio.sleep(3)
    async with coord_sim.client() as zk:
        assert await history(zk) == [(outcome, starts, "me")]


async def test_a_tree_that_fills_during_a_run_does_not_make_it_repeat(autojump_clock):
    async def fill():
        with contextlib.suppress(coordkit.QuotaExceededError):
            for size in itertools.count(0, 20):
                await zk.set("/ballast", bytes(size))

    async with open_virtual_ensemble(1, max_tree_bytes=12_000) as ensemble, ensemble.client() as zk:
        await zk.create("/ballast")
        await ensemble.set_clock(NIGHT - SECOND)
        zk.schedule("/job", "0 3 * * *", "me").start(fill)
        await trio.sleep(10)
        assert await history(zk) == [("done", 1, "me")]


async def test_a_stop_lets_the_run_in_progress_finish(coord_sim):
    await coord_sim.set_clock(NIGHT - SECOND / 2)
    async with coord_sim.client() as zk:
        runner = zk.schedule("/job", None, "me", every=1).start(trio.sleep, 3)
        await trio.sleep(1)
        await runner.stop()
        assert await history(zk) == [("done", 1, "me")]


async def test_a_pause_lets_firings_pass(coord_sim):
    fired = []
    async with fleet(coord_sim, lambda firing: fired.append(firing.due), None, every=60) as (zk, _):
        schedule = zk.schedule("/job", every=60, timezone="Asia/Tokyo")
        assert (await schedule.next_due()).isoformat() == "2030-01-01T12:00:00+09:00"
        await schedule.pause()
        await trio.sleep(150)
        assert await schedule.next_due() is None
        await schedule.resume()
        await trio.sleep(60)
        missed, done = await schedule.history()
    assert (missed.outcome, missed.error, missed.due) == ("missed", "paused", NIGHT)
    assert missed.last_due == NIGHT + 120 * SECOND and fired == [done.due] == [NIGHT + 180 * SECOND]


@mostly_slow
@everywhere
async def test_a_schedule_is_read_and_steered_by_its_path_alone(cluster):
    running, handle = cluster.other.schedule("/job", "0 0 29 2 *", "me"), cluster.zk.schedule("/job")
    assert await handle.status() is None
    for refused in (handle.pause, handle.resume, handle.run_now, handle.next_due):
        with pytest.raises(coordkit.NoNodeError, match="no schedule"):
            await refused()
    with pytest.raises(coordkit.ConfigurationError, match="every="):
        await handle.run(list)

    async def next_due():
        return (status := await handle.status()) and status.next_due

    async def succeeded():
        return (status := await handle.status()).last_success and status

    async with cluster.tasks() as tasks:
        tasks.start_soon(running.run, list)
        assert await until(next_due) == await running.next_due() == await handle.next_due()
        await handle.pause()
        await handle.run_now()
        status = await until(succeeded)
        running.cancel()
    assert (status.times, status.paused, status.leader, status.is_running) == (
        "0 0 29 2 * (UTC)",
        True,
        "me",
        False,
    )
    assert status.last_run.by_hand and status.last_run.started <= status.last_run.ended == status.last_success
    await handle.resume()
    assert await next_due() and len(await handle.history()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("blocking", [True, False])
def test_a_thread_that_hangs_past_its_time_limit_makes_way(zk, hosts, blocking):
    stuck, succeeded = threading.Event(), threading.Event()

    def hang():
        stuck.set()
        succeeded.wait(50)

    def watch():
        assert stuck.wait(20)
        with coordkit.sync.connect(hosts) as other:
            other.schedule("/job", every=1).start(succeeded.set)
            assert succeeded.wait(20)

    async def on_asyncio():
        async with coordkit.connect(hosts) as client:
            client.schedule("/job", every=1, time_limit=0.05).start(hang)
            await asyncio.to_thread(watch)

    if blocking:
        zk.schedule("/job", every=1, time_limit=0.05).start(hang)
        watch()
    else:
        asyncio.run(on_asyncio())
    assert zk.schedule("/job").history()[0].outcome == "failed"
