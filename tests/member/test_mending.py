"""A member with damaged files or a wrong tree mends itself, if a majority can do without it."""

import pytest

from coordkit.disk import aside
from coordkit.errors import DamagedDataError, WrongTreeError
from coordkit.member.mending import MAX_SET_ASIDE, Remedy
from coordkit.member.scrub import SCRUB_SECONDS
from coordkit.store.state import CHUNK_BYTES, Database, StoredSession
from coordkit.zab.compaction import Compactor
from tests.member.test_divergence import right, spoil, stopped, unchecked
from tests.support.scenarios import (
    at_every_disk_step,
    crash_at_step,
    create,
    dismiss_checker,
    has,
    history,
    is_down,
    running,
    said,
)
from tests.zab.test_discovery import started


def flipped(value):
    return value[:5] + bytes([value[5] ^ 1]) + value[6:]


def flip_a_bit(scenario, member):
    nodes = scenario.cluster.member(member).machine.state.tree.nodes
    nodes[b"/x"] = flipped(nodes[b"/x"])


def files(scenario, member, folder=""):
    stored = scenario.cluster.processes[member].disk.directories[0].files
    return {
        name.removeprefix(folder): bytes(file.content)
        for name, file in stored.items()
        if name.startswith(folder) and "/" not in name.removeprefix(folder) and aside.NOTE not in name
    }


def damage(scenario, member, kind="log"):
    """Returns its files as they then are."""
    scenario.cluster.crash(member)
    disk = scenario.cluster.processes[member].disk
    file = disk.data.open(max(name for name in disk.data.names() if name.startswith(kind)))
    offset = file.size() - 3
    file.write_at(offset, bytes([file.read_at(offset, 1)[0] ^ 1]))
    file.sync()
    return files(scenario, member)


def folders(scenario, member):
    return aside.folders(scenario.cluster.processes[member].disk.data, aside.SET_ASIDE)


def snapshot(scenario, member):
    process = scenario.cluster.processes[member]
    process.call(process.member.peer.compactor.start_afresh)
    process.member.peer.dirty = True
    scenario.run(0.01)


def with_data(**settings):
    scenario = unchecked(**settings)
    create(scenario, 3, "/x")
    scenario.run(1)
    return scenario


@pytest.mark.parametrize("table", ["nodes", "acls", "lifetimes"])
@pytest.mark.parametrize("part", ["key", "value"])
def test_a_snapshot_with_a_flipped_bit_has_no_end(table, part):
    state = Database()
    state.tree.plant()
    state.tree.create(b"/a-node", bytes(4), b"some other ACL", 0, 60_000, 1, 1)
    assert list(state.chunks())
    rows = getattr(state.tree, table)
    if part == "key":
        rows[flipped(b"/a-node")] = rows.pop(b"/a-node")
    else:
        rows[b"/a-node"] = rows[b"/a-node"] ^ 1 if table == "lifetimes" else flipped(rows[b"/a-node"])
    with pytest.raises(WrongTreeError):
        list(state.chunks())


@pytest.mark.parametrize("ending", [False, True])
@pytest.mark.parametrize("field", ["timeout_ms", "attached_at", "password"])
def test_nor_has_one_with_a_flipped_bit_in_a_session(field, ending):
    state = Database()
    state.sessions[7] = session = StoredSession(10_000, 7, 7, bytes(16))
    session.last_active = 8
    if ending:
        session.begin_ending()
    assert list(state.chunks())
    value = getattr(session, field)
    setattr(session, field, flipped(value) if field == "password" else value ^ 4)
    with pytest.raises(WrongTreeError):
        list(state.chunks())


def test_the_digest_is_recomputed_a_chunk_at_a_time(monkeypatch):
    state, summed = Database(), []
    state.tree.plant()
    for n in range(64):
        state.tree.create(b"/%d" % n, bytes(CHUNK_BYTES // 4), b"", 0, None, 1, 1)
    monkeypatch.setattr("coordkit.store.state.checksum", lambda data, seed=0: summed.append(len(data)) or 0)
    chunks = state.chunks()
    for count in range(10):
        assert sum(summed) <= 1.3 * CHUNK_BYTES * count
        next(chunks)
    assert summed


@pytest.mark.parametrize("noticed_by", ["a joiner's snapshot", "its own snapshot", "the scrub"])
def test_a_flipped_bit_on_the_leader_harms_nobody_else(noticed_by):
    scenario = with_data(log_cache_bytes=0)
    cluster = scenario.cluster
    good = cluster.member(3).machine.state.tree.nodes[b"/x"]
    flip_a_bit(scenario, 3)
    if noticed_by == "a joiner's snapshot":
        cluster.wipe(1)
        cluster.start(1)
    elif noticed_by == "its own snapshot":
        snapshot(scenario, 3)
    scenario.run(SCRUB_SECONDS + 5 if noticed_by == "the scrub" else 10)
    assert list(stopped(scenario)) == [3] and cluster.processes[3].mender.done == {Remedy.REBUILD: 1}
    assert [cluster.member(m).machine.state.tree.nodes[b"/x"] for m in cluster.serving()] == [good] * 3


def test_memory_that_fails_again_at_once_stops_the_member():
    scenario = with_data()
    for _ in range(2):
        flip_a_bit(scenario, 1)
        snapshot(scenario, 1)
        scenario.run(5)
    assert is_down(scenario, 1) and "memory" in stopped(scenario)[1] and not folders(scenario, 1)


@pytest.mark.parametrize("odd", [1, 3], ids=["follower", "leader"])
def test_a_wrong_tree_that_has_reached_the_disk_is_set_aside(odd):
    scenario = with_data()
    spoil(scenario, odd)
    snapshot(scenario, odd)
    scenario.run(20)
    assert right(scenario) == [1, 2, 3] and list(stopped(scenario)) == [odd]
    assert scenario.cluster.processes[odd].mender.done == {Remedy.REBUILD: 1, Remedy.REJOIN: 1}
    assert "snapshot.0000000001" in files(scenario, odd, "set-aside.1/")


@pytest.mark.parametrize("odd", [1, 3], ids=["follower", "leader"])
def test_a_tie_between_disks_stops_both_until_a_third_decides(odd):
    scenario = with_data()
    scenario.cluster.crash(2)
    spoil(scenario, odd)
    snapshot(scenario, odd)
    scenario.run(30)
    for member in (1, 3):
        assert is_down(scenario, member) and not folders(scenario, member)
        assert "keep every data directory" in stopped(scenario)[member]
    scenario.cluster.start()
    scenario.run(30)
    assert right(scenario) == [1, 2, 3] and [m for m in (1, 2, 3) if folders(scenario, m)] == [odd]


def test_a_member_that_is_wrong_however_it_mends_stops(monkeypatch):
    scenario = with_data()
    make_member = scenario.cluster.make_member

    def make_wrong(*arguments):
        member = make_member(*arguments)
        member.machine.state.tree.digest += 1
        return member

    scenario.cluster.make_member = make_wrong
    monkeypatch.setattr(Compactor, "has_work", False)
    scenario.cluster.restart(1)
    scenario.run(60)
    assert is_down(scenario, 1) and len(folders(scenario, 1)) == 1 and scenario.cluster.serving() == [2, 3]


@pytest.mark.parametrize("kind", ["log", "snapshot", "identity"])
def test_damaged_files_are_set_aside_whole(kind):
    scenario = with_data()
    snapshot(scenario, 1)
    create(scenario, 3, "/y")
    before = damage(scenario, 1, kind)
    scenario.cluster.start(1)
    scenario.until(lambda: 1 in scenario.cluster.serving())
    assert has(scenario, 1, "/y") and said(scenario, 1, "sets its files aside in set-aside.1")
    assert files(scenario, 1, "set-aside.1/") == before
    scenario.cluster.crash(3)
    scenario.cluster.restart(1)
    scenario.until(lambda: scenario.cluster.serving() == [1, 2])  # so it has its vote again


def test_a_replica_with_discover_mends_itself():
    fleet = started(3)
    dismiss_checker(fleet)
    damage(fleet, 1)
    fleet.cluster.start(1)
    fleet.until(lambda: 1 in fleet.cluster.serving())
    assert has(fleet, 1, "/kept") and folders(fleet, 1) and fleet.voters == {1, 2, 3}


def test_files_that_may_hold_the_only_copy_are_left_alone():
    scenario = with_data()
    cluster = scenario.cluster
    cluster.crash(2)
    create(scenario, 3, "/on-1-and-3")
    cluster.crash(3)
    before = damage(scenario, 1)
    cluster.start(1, 2)
    scenario.run(60)
    assert not cluster.serving() and files(scenario, 1) == before
    assert "waits until a majority" in cluster.member(1).status().problem
    cluster.start(3)
    scenario.until(lambda: cluster.serving() == [1, 2, 3])
    assert has(scenario, 1, "/on-1-and-3")


def test_a_leader_that_has_lost_its_majority_unawares_is_no_proof():
    scenario = with_data()
    before = damage(scenario, 1)
    scenario.cluster.pause(2)
    scenario.cluster.start(1)
    scenario.run(1)
    assert scenario.cluster.leader() == 3
    scenario.run(30)
    assert files(scenario, 1) == before


def test_a_damaged_member_is_not_taken_for_an_empty_one():
    scenario = with_data()
    for member in (2, 3):
        scenario.cluster.wipe(member)
    damage(scenario, 1)
    scenario.cluster.start()
    scenario.run(60)
    assert not scenario.cluster.serving() and not folders(scenario, 1)


def test_another_ensemble_is_no_reason_to_set_files_aside():
    scenario = with_data()
    create(scenario, 3, "/y")
    before = damage(scenario, 1)
    stranger = with_data(seed=1)
    stranger.cluster.crash(1)
    stranger.cluster.processes[1].disk = scenario.cluster.processes[1].disk
    stranger.cluster.start(1)
    stranger.run(30)
    assert stranger.cluster.serving() == [2, 3] and files(stranger, 1) == before
    why = f"member {stranger.cluster.leader()} holds another ensemble's data"
    assert why in stranger.cluster.member(1).status().problem and said(stranger, 1, why)


def test_a_member_that_has_set_its_files_aside_founds_nothing():
    scenario = with_data()
    damage(scenario, 1)
    scenario.cluster.start(1)
    scenario.until(lambda: folders(scenario, 1))
    scenario.cluster.crash(1)
    for member in (2, 3):
        scenario.cluster.wipe(member)
    scenario.cluster.start()
    scenario.run(60)
    assert not history(scenario, 1).last_zxid and not scenario.cluster.serving()
    assert "`recover FOLDER`" in scenario.cluster.member(1).status().problem


@pytest.mark.parametrize("voters", [1, 2])
def test_a_member_that_no_majority_can_do_without_refuses_to_start(voters):
    scenario = running(voters)
    damage(scenario, 1)
    with pytest.raises(DamagedDataError):
        scenario.cluster.start(1)


def test_a_disk_that_keeps_failing_is_not_filled():
    scenario = with_data()
    for _ in range(MAX_SET_ASIDE):
        damage(scenario, 1)
        scenario.cluster.start(1)
        scenario.until(lambda: 1 in scenario.cluster.serving())
    damage(scenario, 1)
    with pytest.raises(DamagedDataError, match=r"move away set-aside\.1, "):
        scenario.cluster.start(1)


def test_a_crash_at_any_step_loses_no_file():
    def trial(step, seed):
        scenario = with_data(seed=seed)
        snapshot(scenario, 1)
        before = damage(scenario, 1, "snapshot")
        scenario.cluster.start(1)
        crash_at_step(scenario, 1, step)
        scenario.until(lambda: is_down(scenario, 1) or 1 in scenario.cluster.serving())
        crashed = is_down(scenario, 1)
        scenario.cluster.processes[1].disk.before_step = None
        scenario.cluster.start(1)
        scenario.until(lambda: 1 in scenario.cluster.serving())
        assert files(scenario, 1, "set-aside.1/") == before and has(scenario, 1, "/x")
        return crashed

    at_every_disk_step(trial, at_least=20)
