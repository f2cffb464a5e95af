"""Synchronisation and broadcast. The numbers are those of the rules in CONTRIBUTING.md."""

from itertools import count

import pytest

from coordkit.base.model import epoch_of
from coordkit.errors import ConnectionLoss
from coordkit.store.state import CHUNK_BYTES
from coordkit.zab import leader
from coordkit.zab.learner import WINDOW_BYTES
from tests.support.scenarios import (
    at_every_disk_step,
    crash_at_step,
    create,
    cut_links,
    has,
    history,
    is_down,
    role,
    running,
)


def trickle(scenario):
    """Bytes that are sent together arrive a few at a time."""
    packets = count()
    scenario.cluster.network.packet_size = lambda size: min(size, 40)
    scenario.cluster.network.latency = lambda sender: 0.001 + next(packets) * 1e-6


def test_rule_03_a_crash_anywhere_in_a_sync_and_then_the_leaders_loses_nothing():
    def trial(step, seed):
        scenario = running(seed=seed)
        scenario.cluster.crash(1)
        create(scenario, 3, "/x", "/y")
        scenario.cluster.crash(2)
        scenario.cluster.start(1)
        trickle(scenario)
        crash_at_step(scenario, 1, step)
        scenario.until(lambda: is_down(scenario, 1) or role(scenario, 1).serving)
        crashed = is_down(scenario, 1)
        scenario.cluster.processes[1].disk.before_step = None
        scenario.cluster.crash(3, power_cut=True)
        scenario.start(1, 2)
        assert has(scenario, 1, "/y")
        return crashed

    at_every_disk_step(trial, at_least=12)


def test_rule_04_a_log_that_is_ahead_of_its_epoch_is_recovered():
    scenario = running()
    scenario.cluster.crash(1)
    scenario.cluster.crash(3)
    scenario.start(3)
    create(scenario, 3, "/x", "/y")
    trickle(scenario)
    scenario.cluster.start(1)
    scenario.until(lambda: epoch_of(history(scenario, 1).last_zxid) == 2)
    scenario.cluster.crash(1, power_cut=True)
    scenario.cluster.start(1)
    assert (history(scenario, 1).current_epoch, epoch_of(history(scenario, 1).last_zxid)) == (1, 2)
    scenario.settle()
    assert has(scenario, 1, "/y")


@pytest.mark.parametrize(("cache", "sync"), [(1 << 20, "DIFF"), (2000, "SNAP")])
def test_rule_05_a_member_that_joins_under_load_misses_nothing(cache, sync):
    scenario = running(log_cache_bytes=cache)
    scenario.cluster.crash(1)
    client = scenario.client(2)
    for number in range(100):
        if number == 40:
            scenario.cluster.start(1)
        client.submit(client.requests.create(f"/{number}"))
        scenario.run(0.0005)
    assert role(scenario, 1).serving
    scenario.until(lambda: client.idle)
    scenario.settle()
    assert role(scenario, 1).synced_by == sync
    assert all(has(scenario, 1, f"/{number}") for number in range(100))


def test_rule_06_a_restarted_leader_does_not_apply_what_only_it_has_logged():
    scenario = running()
    client, before = scenario.client(3), scenario.checker.committed
    client.submit(client.requests.create("/unreplicated"))
    scenario.until(lambda: history(scenario, 3).last_zxid > before)
    cut_links(scenario, 3)
    scenario.cluster.crash(3)
    scenario.until(lambda: scenario.cluster.leader() == 2)
    scenario.cluster.start(3)
    assert history(scenario, 3).last_zxid > before
    assert not has(scenario, 3, "/unreplicated")
    scenario.settle()
    assert role(scenario, 3).synced_by == "TRUNC"
    assert not has(scenario, 3, "/unreplicated")


def test_rule_07_a_crash_anywhere_in_a_snap_leaves_the_old_state_or_the_new():
    def trial(step, seed):
        scenario = running(seed=seed, log_cache_bytes=0)
        create(scenario, 1, "/old")
        scenario.cluster.crash(1)
        scenario.cluster.crash(3)
        scenario.start(3)
        create(scenario, 3, "/new")
        scenario.cluster.start(1)
        crash_at_step(scenario, 1, step)
        scenario.until(lambda: is_down(scenario, 1) or role(scenario, 1).serving)
        if not is_down(scenario, 1):
            assert role(scenario, 1).synced_by == "SNAP"
            return False
        scenario.cluster.start(1)
        assert has(scenario, 1, "/old")
        assert has(scenario, 1, "/new") or history(scenario, 1).current_epoch == 1
        scenario.settle()
        return True

    at_every_disk_step(trial, at_least=20)


def test_rule_08_a_leader_and_an_observer_commit_nothing():
    scenario = running(3, 1)
    client = scenario.client(4)
    scenario.cluster.pause(1)
    scenario.cluster.pause(2)
    call = client.submit(client.requests.create("/x"))
    scenario.run(1)
    assert history(scenario, 4).last_zxid == history(scenario, 3).last_zxid > scenario.checker.committed
    assert not call.done
    scenario.until(lambda: scenario.cluster.leader() is None)
    assert not has(scenario, 3, "/x")


def test_rule_09_a_new_epoch_starts_before_the_counter_wraps(monkeypatch):
    monkeypatch.setattr(leader, "FIRST_COUNTER", 0xFFFFFFFF - 5)
    scenario = running()
    client = scenario.client(1)
    client.do(client.requests.create("/x"))
    stats = [client.do(client.requests.set("/x", b"")) for _ in range(12)]
    assert [stat.version for stat in stats] == list(range(1, 13))
    assert epoch_of(stats[-1].mzxid) == 3
    assert all(stat.mzxid & 0xFFFFFFFF > leader.FIRST_COUNTER for stat in stats)


def test_rule_10_an_isolated_leader_answers_reads_but_no_sync():
    scenario = running()
    client = scenario.client(3)
    scenario.cluster.pause(3)
    scenario.cluster.partition(3, [1, 2])
    scenario.until(lambda: scenario.cluster.leader() == 2)
    create(scenario, 2, "/x")
    scenario.cluster.resume(3)
    assert client.do(client.requests.exists("/x")) is None
    with pytest.raises(ConnectionLoss):
        client.do(client.requests.sync("/"))


def test_rule_19_a_snapshot_is_exact_and_streams_no_faster_than_it_is_written():
    scenario = running(log_cache_bytes=0)
    scenario.cluster.crash(1)
    paths = [f"/{number}" for number in range(60)]
    create(scenario, 3, *paths, value=bytes(CHUNK_BYTES))
    writer = scenario.client(3)
    scenario.cluster.processes[1].disk_latency = lambda: 3  # longer than a peer may be silent
    scenario.cluster.start(1)
    scenario.until(lambda: getattr(role(scenario, 1), "synced_by", ""))
    follower = role(scenario, 1)
    [learner] = [learner for learner in role(scenario, 3).learners.values() if learner.id == 1]
    writer.do(writer.requests.set(paths[-1], b"changed while the snapshot is sent"))
    scenario.run(2)
    assert WINDOW_BYTES <= learner.sent_bytes - learner.logged_bytes < WINDOW_BYTES + 2 * CHUNK_BYTES
    scenario.settle()  # the checker compares the trees at each zxid
    assert role(scenario, 1) is follower
    assert follower.synced_by == "SNAP"


def test_rule_20_a_disk_write_that_finishes_after_its_role_has_no_effect():
    scenario = running()
    scenario.cluster.crash(2)
    client = scenario.client(3)
    scenario.cluster.processes[1].disk_latency = lambda: 0.1
    client.submit(client.requests.create("/x"))
    scenario.run(0.05)
    scenario.cluster.crash(3)
    scenario.until(lambda: history(scenario, 1).writes_done == history(scenario, 1).writes_issued)
    assert history(scenario, 1).last_zxid > history(scenario, 1).committed
    assert not has(scenario, 1, "/x")
