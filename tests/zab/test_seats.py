"""A voter is an id and a data directory. The numbers are those of the rules in CONTRIBUTING.md."""

import pytest

from coordkit.errors import NewConfigNoQuorumError
from coordkit.sim.cluster import server_for
from coordkit.testing.simulator import old_copies
from coordkit.wire import encode_requests
from coordkit.wire.codes import Op
from coordkit.zab.membership import format_servers
from tests.support.scenarios import create, has, history, reconfig, role, running, said


def directory(scenario, member):
    return scenario.cluster.member(member).peer.directory_id


def start_namesake(scenario, member, **options):
    node = scenario.cluster.add_namesake(member, **options).id
    scenario.cluster.start(node)
    return node


@pytest.mark.parametrize("own_address", [False, True])
@pytest.mark.parametrize("member", [2, 3], ids=["of a follower", "of the leader"])
def test_rule_33_a_duplicate_is_named_and_disturbs_no_bare_majority(member, own_address):
    scenario = running()
    scenario.cluster.crash(1)
    roles = role(scenario, 2), role(scenario, 3)
    duplicate = start_namesake(scenario, member, own_address=own_address)
    scenario.run(10)
    assert (role(scenario, 2), role(scenario, 3)) == roles
    assert scenario.cluster.serving() == [2, 3]
    assert said(scenario, 5 - member, f"two processes run as member {member}")
    assert said(scenario, 5 - member, f"{directory(scenario, duplicate):x}")
    problem = scenario.cluster.member(duplicate).status().problem
    assert ("duplicate id" if member == 3 else "is not that of voter 2") in problem
    for restarted in (2, 3, 2):
        scenario.cluster.restart(restarted)
        scenario.until(lambda: scenario.cluster.serving() == [2, 3], timeout=10)
        create(scenario, 2, f"/{scenario.cluster.scheduler.now}")


def test_rule_33_a_duplicate_makes_no_quorum():
    scenario = running()
    scenario.cluster.crash(1)
    duplicate = start_namesake(scenario, 2, own_address=False)
    scenario.run(1)
    client = scenario.client(3)
    scenario.cluster.pause(2)
    write = client.submit(client.requests.create("/x"))
    scenario.run(1)
    assert not (write.done or has(scenario, duplicate, "/x"))
    scenario.run(30)
    assert 3 not in scenario.cluster.serving()


def test_rule_33_the_namesake_of_a_sole_voter_never_elects_itself():
    scenario = running(1, observers=1)
    admin = scenario.client(1, admin=True)
    namesake = start_namesake(scenario, 2)
    scenario.until(lambda: namesake in scenario.cluster.serving())
    admin.do(reconfig(admin, 2, observers=[1]))
    scenario.run(30)
    assert scenario.cluster.leader() == 2
    assert not role(scenario, namesake).established


def test_rule_33_a_namesake_is_not_promoted_for_a_member_that_lags():
    scenario = running(1, observers=1)
    admin = scenario.client(1, admin=True)
    namesake = start_namesake(scenario, 2, own_address=False)
    scenario.until(lambda: namesake in scenario.cluster.serving())
    scenario.cluster.processes[2].disk_latency = lambda: 0.3
    scenario.cluster.wipe(2)
    scenario.cluster.start(2)
    scenario.run(0.1)
    with pytest.raises(NewConfigNoQuorumError):
        admin.do(reconfig(admin, 1, 2))
    scenario.until(lambda: 2 in scenario.cluster.serving())
    admin.do(reconfig(admin, 1, 2))
    assert history(scenario, 1).membership.directories[2] == directory(scenario, 2)


def test_rule_33_a_second_process_on_a_copy_of_a_directory_is_named_and_deposes_nobody():
    scenario = running()
    scenario.cluster.crash(1)
    leader, clone = role(scenario, 3), scenario.cluster.add_namesake(2, own_address=False)
    old_copies.put_back(scenario.cluster, clone.id, old_copies.copy_of(scenario.cluster.processes[2].disk))
    scenario.cluster.start(clone.id)
    scenario.run(10)
    assert role(scenario, 3) is leader
    assert said(scenario, 3, "two processes run as member 2")


def test_rule_33_a_restart_is_not_taken_for_a_duplicate():
    scenario = running()
    for member in (1, 3):
        scenario.cluster.crash(member, power_cut=True)
        scenario.start(member)
        scenario.run(10)
    assert not any(said(scenario, member, "duplicate") for member in (1, 2, 3))


def test_rule_33_a_replaced_disk_votes_once_it_serves():
    scenario = running()
    scenario.cluster.wipe(1)
    scenario.cluster.start(1)
    scenario.until(lambda: 1 in scenario.cluster.serving())
    scenario.cluster.crash(3)
    create(scenario, 1, "/x")


def test_rule_33_a_seat_changes_hands_only_with_a_majority_of_the_others():
    scenario = running()
    client = scenario.client(3)
    scenario.cluster.crash(2)
    scenario.cluster.partition(2, 3)
    new = start_namesake(scenario, 2)
    scenario.until(lambda: history(scenario, new).accepted_epoch)
    scenario.cluster.partition([1, 2], [3, new])
    client.submit(client.requests.create("/x"))
    scenario.cluster.start(2)
    scenario.run(30)
    assert scenario.cluster.serving() == [1, 2]
    assert not has(scenario, 3, "/x")


@pytest.mark.parametrize("old_one_hangs", [False, True])
def test_rule_33_an_id_that_is_used_again_gives_no_second_leader(old_one_hangs):
    scenario = running()
    cluster, admin = scenario.cluster, scenario.client(3, admin=True)
    admin.do(reconfig(admin, 1, 3))
    if old_one_hangs:
        cluster.pause(2)
    new = start_namesake(scenario, 2)
    scenario.until(lambda: new in cluster.serving())
    servers = format_servers({1: server_for(1), 2: server_for(new), 3: server_for(3)})
    admin.do(admin.requests.raw(Op.RECONFIG, encode_requests.reconfig(None, None, servers, -1)))
    cluster.resume(2)
    scenario.run(5)
    assert history(scenario, 1).membership.directories[2] == directory(scenario, new)
    cluster.partition([1, 2], [3, new])
    scenario.run(30)
    assert cluster.serving() == [3, new]
    cluster.heal()
    cluster.crash(3)
    scenario.until(lambda: cluster.serving() == [1, new], timeout=15)
