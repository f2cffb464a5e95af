"""A member and its disk. The numbers are those of the rules in CONTRIBUTING.md."""

import errno
import random

import pytest

from coordkit.errors import DamagedDataError
from tests.support.scenarios import (
    at_every_disk_step,
    crash_at_step,
    create,
    dismiss_checker,
    has,
    is_down,
    running,
)


def log_of(scenario):
    [log] = [
        file
        for name, file in scenario.cluster.processes[1].disk.directories[0].files.items()
        if "log" in name
    ]
    return log


def test_rule_15_a_last_batch_that_was_never_synced_may_be_cut_anywhere():
    scenario = running(1)
    client = scenario.client(1)
    client.do(client.requests.create("/synced"))
    before = bytes(log_of(scenario).content)
    client.do(client.requests.create("/torn"))
    batch = bytes(log_of(scenario).content[len(before) :])
    assert b"/torn" in batch
    dismiss_checker(scenario)
    for length in range(len(batch)):
        scenario.cluster.crash(1)
        log_of(scenario).content[:] = before + batch[:length]
        scenario.cluster.start(1)
        scenario.until(scenario.cluster.leader)
        assert has(scenario, 1, "/synced")
        assert not has(scenario, 1, "/torn")


def test_rule_15_damage_to_any_synced_byte_stops_the_member_and_says_where():
    scenario = running(1)
    create(scenario, 1, "/x")
    scenario.cluster.crash(1)
    content = log_of(scenario).content
    for offset in range(len(content)):
        content[offset] ^= 0x10
        with pytest.raises(DamagedDataError, match=r"log\.0+ cannot be read at offset \d+"):
            scenario.cluster.start(1)
        content[offset] ^= 0x10


@pytest.mark.parametrize("failing", ["write", "sync"])
def test_rule_16_a_leader_whose_disk_fails_stops_at_once_and_the_others_carry_on(failing):
    scenario = running()
    client, steps = scenario.client(1), []

    def fail(operation, name):
        steps.append(operation)
        if operation == failing:
            raise OSError(errno.EIO, "Input/output error")

    scenario.cluster.processes[3].disk.before_step = fail
    assert client.do(client.requests.create("/x")) == "/x"
    assert scenario.cluster.processes[3].failure.errno == errno.EIO
    assert steps.index(failing) == len(steps) - 1
    scenario.until(lambda: scenario.cluster.leader() == 2, timeout=0.05)


def test_rule_16_what_a_failed_fsync_left_readable_is_written_again_at_the_next_start():
    scenario = running(1)
    client, disk = scenario.client(1), scenario.cluster.processes[1].disk

    def fail(operation, name):
        if operation == "sync":
            raise OSError(errno.EIO, "Input/output error")

    disk.before_step = fail
    client.submit(client.requests.create("/readable"))
    scenario.until(lambda: is_down(scenario, 1))
    disk.before_step = None
    scenario.start(1)
    create(scenario, 1, "/later")
    assert has(scenario, 1, "/readable")
    scenario.cluster.crash(1)
    disk.lose_power(random.Random(0), survival=0)
    scenario.start(1)
    assert has(scenario, 1, "/readable")
    assert has(scenario, 1, "/later")


def test_rule_18_a_crash_anywhere_in_a_snapshot_or_its_purge_loses_nothing():
    def trial(step, seed):
        scenario = running(1, seed=seed, snapshot_count=2)
        process = scenario.cluster.processes[1]
        process.snapshots_kept = 1
        scenario.cluster.restart(1)
        client = scenario.client(1)
        crash_at_step(scenario, 1, step)
        calls = []
        while len(calls) < 3 and not is_down(scenario, 1):
            calls.append(client.submit(client.requests.create(f"/{len(calls)}")))
            scenario.run(0.01)
        acknowledged = [call.path for call in calls if call.done and call.error is None]
        if not is_down(scenario, 1):
            assert "log.0000000000" not in process.disk.logs.names()
            return False
        scenario.start(1)
        assert all(has(scenario, 1, path) for path in acknowledged)
        return True

    at_every_disk_step(trial, at_least=30)
