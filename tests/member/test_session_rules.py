"""Sessions, watches and the tree. The numbers are those of the rules in CONTRIBUTING.md."""

import pytest

from coordkit.base.model import ACL, Id, Permissions, Stat
from coordkit.client.core.calls import EventType, State
from coordkit.client.core.watches import RECURSIVE
from coordkit.errors import BadArgumentsError, NodeExistsError, NoNodeError, OutcomeUnknownError
from coordkit.store.node import MAX_CREATES, STAT_BYTES
from coordkit.wire.codes import MAX_FRAME_BYTES, Op, WatchMode
from coordkit.wire.jute import INT, STAT, pack_text
from tests.support.scenarios import create, cut_links, has, running


def test_rule_21_a_session_survives_an_election_that_outlasts_its_timeout():
    scenario = running()
    client = scenario.client(1, timeout=2)
    client.do(client.requests.create("/mine", ephemeral=True))
    session = client.machine.session_id
    scenario.cluster.crash(2)
    scenario.cluster.crash(3)
    scenario.run(20)
    scenario.start(2)
    scenario.run(20)
    assert (client.machine.state, client.machine.session_id) == (State.CONNECTED, session)
    assert has(scenario, 1, "/mine")


def test_rule_21_only_the_leader_expires_a_session():
    scenario = running()
    client = scenario.client(1, timeout=2)
    client.do(client.requests.create("/mine", ephemeral=True))
    client.die()
    scenario.settle()
    scenario.cluster.isolate(1)
    assert 1.99 <= scenario.until(lambda: not has(scenario, 3, "/mine")) < 2.6
    scenario.run(20)
    assert has(scenario, 1, "/mine")
    scenario.cluster.heal()
    scenario.settle()
    assert not has(scenario, 1, "/mine")


def test_rule_22_a_close_removes_pending_ephemerals_and_refuses_what_follows():
    scenario = running()
    client = scenario.client(1)
    before = client.submit(client.requests.create("/before", ephemeral=True))
    client.submit(client.requests.raw(Op.CLOSE_SESSION, b""))
    after = client.submit(client.requests.create("/after"))
    scenario.run(1)
    assert before.result() == "/before"
    assert after.error is not None
    assert not has(scenario, 3, "/before")
    assert not has(scenario, 3, "/after")


def test_rule_23_a_write_delayed_past_a_reconnect_is_void():
    scenario = running()
    client = scenario.client(1)
    client.do(client.requests.create("/x"))
    scenario.cluster.partition(1, 3, one_way=True)
    delayed = client.submit(client.requests.set("/x", b"delayed"))
    scenario.run(0.01)
    client.move_to(2)
    client.do(client.requests.set("/x", b"later"))
    committed = scenario.checker.committed
    scenario.cluster.heal()
    scenario.until(lambda: scenario.checker.committed > committed)
    scenario.settle()
    assert isinstance(delayed.error, OutcomeUnknownError)
    value, stat = client.do(client.requests.get("/x"))
    assert (value, stat.version) == (b"later", 1)


def test_rule_24_an_error_waits_for_its_cause_to_commit():
    scenario = running()
    first, second = scenario.client(3), scenario.client(3)
    scenario.cluster.partition(3, [1, 2], one_way=True)
    calls = [client.submit(client.requests.create("/x")) for client in (first, second)]
    scenario.run(1)
    assert not any(call.done for call in calls)
    scenario.cluster.heal()
    scenario.until(lambda: all(call.done for call in calls))
    assert calls[0].error is None
    assert isinstance(calls[1].error, NodeExistsError)


def test_rule_24_a_change_that_was_lost_with_its_leadership_causes_no_error():
    scenario = running()
    lost, other = scenario.client(3), scenario.client(1)
    scenario.cluster.partition(3, [1, 2])
    lost.submit(lost.requests.create("/x", b"lost"))
    scenario.until(lambda: scenario.cluster.leader() == 2)
    scenario.until(lambda: lost.idle)
    cut_links(scenario, 3)
    scenario.cluster.heal()
    scenario.settle()
    assert other.do(other.requests.create("/x")) == "/x"


def test_rule_25_a_failed_multi_restores_the_parents_counters():
    scenario = running()
    client = scenario.client(1)
    requests = client.requests
    client.do(requests.create("/parent"))
    before = client.do(requests.exists("/parent"))
    with pytest.raises(NoNodeError):
        client.do(requests.multi([requests.create("/parent/n", sequence=True), requests.delete("/none")]))
    assert client.do(requests.exists("/parent")) == before
    assert client.do(requests.create("/parent/n", sequence=True)) == "/parent/n0000000000"


def test_rule_26_a_read_waits_behind_its_own_connections_writes_and_no_longer():
    scenario = running()
    client = scenario.client(1)
    client.do(client.requests.create("/x"))
    reads = []
    for value in (b"one", b"two", b"three"):
        client.submit(client.requests.set("/x", value))
        reads.append(client.submit(client.requests.get("/x")))
    scenario.until(lambda: client.idle)
    assert [read.result()[0] for read in reads] == [b"one", b"two", b"three"]


def test_rule_26_a_lagging_member_shows_a_client_nothing_older_than_it_has_seen():
    scenario = running()
    client = scenario.client(2)
    scenario.cluster.partition(3, 1, one_way=True)
    client.do(client.requests.create("/x"))
    client.move_to(1)
    read = client.submit(client.requests.exists("/x"))
    scenario.run(1)
    assert not read.done
    scenario.cluster.heal()
    scenario.until(lambda: read.done)
    assert read.result() is not None


def test_rule_26_a_client_that_is_ahead_of_the_ensemble_is_refused():
    scenario = running()
    client = scenario.client(1)
    client.machine.last_zxid = 2 << 32
    client.move_to(2)
    scenario.run(5)
    assert client.machine.state is State.SUSPENDED


def test_rule_27_an_event_follows_its_watchs_reply_and_precedes_the_change():
    scenario = running()
    client, seen = scenario.client(1), []
    requests = client.requests
    client.do(requests.create("/x"))
    client.submit(requests.set("/x", b"one"))
    client.submit(
        requests.get("/x", lambda event: seen.append("event")), lambda call: seen.append("watch set")
    )
    client.submit(requests.set("/x", b"two"), lambda call: seen.append("changed"))
    scenario.until(lambda: client.idle)
    assert seen == ["watch set", "event", "changed"]


def test_rule_28_watches_are_set_again_in_chunks_and_fire_only_for_what_was_missed():
    scenario = running()
    create(scenario, 3, "/changed", "/same", "/parent")
    client, events = scenario.client(1), []
    requests = client.requests
    absent = [f"/{number:010000}" for number in range(MAX_FRAME_BYTES // 10_000 + 10)]
    for path in ("/changed", "/same", "/parent", *absent):
        client.submit(requests.exists(path, events.append))
    client.submit(requests.get_children("/same", events.append))
    client.do(requests.get_children("/parent", events.append))
    client.machine.watches.add(RECURSIVE, "/same", events.append)
    scenario.cluster.isolate(client.name)
    client.move_to(2)
    other = scenario.client(3)
    other.do(other.requests.set("/changed", b"new"))
    create(scenario, 3, "/parent/child")
    scenario.cluster.heal()
    client.do(requests.sync("/"))
    create(scenario, 2, absent[-1])
    assert [(event.type, event.path) for event in events] == [
        (EventType.NONE, "/same"),  # a lasting watch is told to read again
        (EventType.CHANGED, "/changed"),
        (EventType.CHILD, "/parent"),
        (EventType.CREATED, absent[-1]),
    ]


def test_rule_29_a_recursive_watch_tells_nothing_of_nodes_that_it_may_not_read():
    scenario = running()
    watcher, writer, events = scenario.client(1), scenario.client(2), []
    watcher.machine.watches.add(RECURSIVE, "/", events.append)
    watcher.do(watcher.requests.raw(Op.ADD_WATCH, pack_text("/") + INT.pack(WatchMode.RECURSIVE)))
    writer.do(writer.requests.create("/secret", acl=[ACL(Permissions.ALL, Id("digest", "owner:hash"))]))
    writer.do(writer.requests.create("/open"))
    watcher.do(watcher.requests.sync("/"))
    assert [event.path for event in events] == ["/open"]


def aged_node(**fields):
    """A lone member, so that its tree can be edited in place of billions of writes."""
    scenario = running(1)
    client = scenario.client(1)
    client.do(client.requests.create("/old"))
    nodes = scenario.cluster.member(1).machine.state.tree.nodes
    stat = Stat._make(STAT.unpack(nodes[b"/old"][-STAT_BYTES:]))._replace(**fields)
    nodes[b"/old"] = nodes[b"/old"][:-STAT_BYTES] + STAT.pack(*stat)
    return client


def test_rule_30_a_sequence_number_never_wraps():
    client = aged_node(cversion=2 * (MAX_CREATES - 1) - 2**32)
    assert client.do(client.requests.create("/old/n", sequence=True)) == f"/old/n{MAX_CREATES - 1}"
    with pytest.raises(BadArgumentsError):
        client.do(client.requests.create("/old/n", sequence=True))


def test_rule_30_a_data_version_skips_minus_one():
    client = aged_node(version=-2)
    assert client.do(client.requests.set("/old", b"")).version == 0


def test_rule_31_passwords_are_random_and_every_member_knows_them():
    scenario = running()
    drawn = []
    source = scenario.cluster.member(1).random_bytes
    scenario.cluster.member(1).random_bytes = lambda size: drawn.append(source(size)) or drawn[-1]
    owner, other = scenario.client(1), scenario.client(1)
    session, password = owner.machine.session_id, owner.machine.password
    assert drawn == [password, other.machine.password]
    owner.die()
    scenario.cluster.crash(1)
    assert scenario.client(2, client_id=(session, other.machine.password)).machine.session_id != session
    assert scenario.client(2, client_id=(session, password)).machine.session_id == session
