from coordkit.member.core import MemberCore
from coordkit.store.machine import Machine
from tests.compat import raw as z
from tests.support.wired import Wired

HOUR_MS = 3_600_000


def started(size=1):
    wired = Wired(size, reap_interval=1.0, max_session_timeout=600.0, min_session_timeout=600.0).elect()
    client = wired.client()

    def call(request):
        client.call(z.encode(z.encode((1, request.op, request.fields))))

    return wired, call, wired.members[1].machine.state.tree


def test_a_sweep_looks_only_at_nodes_whose_time_has_come(monkeypatch):
    wired, call, tree = started()
    looked_at, is_reapable = set(), Machine.is_reapable
    monkeypatch.setattr(Machine, "is_reapable", lambda *args: looked_at.add(args[1]) or is_reapable(*args))
    call(z.create("/long", flags=z.TTL, ttl=HOUR_MS))
    call(z.create("/short", flags=z.TTL, ttl=500))
    wired.run(3)
    assert looked_at == {b"/short"}
    assert list(tree.lifetimes) == [b"/long"]


def test_a_deadline_follows_writes_and_a_new_node_of_the_same_name():
    wired, call, tree = started()
    call(z.create("/written", flags=z.TTL, ttl=2000))
    call(z.create("/replaced", flags=z.TTL, ttl=HOUR_MS))
    wired.run(1.5)
    call(z.delete("/replaced"))
    call(z.create("/replaced", flags=z.TTL, ttl=100))
    call(z.set_data("/written", b"x"))
    wired.run(1.9)
    assert list(tree.lifetimes) == [b"/written"]
    wired.run(1.5)
    assert not tree.lifetimes


def test_a_new_leader_takes_over_the_deadlines_and_the_old_one_drops_them():
    wired, call, tree = started(3)
    call(z.create("/node", flags=z.TTL, ttl=5000))
    [old] = [member for member in wired.members.values() if member.peer.role.established]
    old.peer.role.hand_over()
    wired.run(2)
    assert not old.peer.role.established
    assert old.machine.state.tree.changed_lifetimes is None
    assert tree.lifetimes
    wired.run(5)
    assert not tree.lifetimes


def test_a_write_under_a_slower_clock_brings_the_deadline_forward(monkeypatch):
    wired, call, tree = started()
    begin_turn = MemberCore.begin_turn
    with monkeypatch.context() as patch:
        patch.setattr(MemberCore, "begin_turn", lambda self, now, wall: begin_turn(self, now, wall + 3600))
        call(z.create("/node", flags=z.TTL, ttl=5000))
    wired.run(2)
    call(z.set_data("/node", b"x"))
    wired.run(7)
    assert not tree.lifetimes


def test_by_default_a_node_goes_within_a_tick_of_its_time():
    wired = Wired(1).elect()
    request = z.create("/node", flags=z.TTL, ttl=1000)
    wired.client().call(z.encode(z.encode((1, request.op, request.fields))))
    member = wired.members[1]
    wired.run(0.99)
    assert member.machine.state.tree.lifetimes
    wired.run(member.settings.tick + 0.02)
    assert not member.machine.state.tree.lifetimes


def test_a_node_with_children_is_not_looked_at_until_it_is_emptied(monkeypatch):
    wired, call, tree = started()
    call(z.create("/container", flags=z.CONTAINER))
    call(z.create("/ttl", flags=z.TTL, ttl=100))
    for parent in ("/container", "/ttl"):
        call(z.create(f"{parent}/child"))
    wired.run(2)
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "is_reapable", None)
        wired.run(3)
    for parent in ("/container", "/ttl"):
        call(z.delete(f"{parent}/child"))
    wired.run(1.1)
    assert not tree.lifetimes
