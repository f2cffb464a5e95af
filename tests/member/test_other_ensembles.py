"""Replicas that hold different ensembles' data, and can see each other."""

import os

import pytest

from coordkit.admin.recovering import recover_in_place
from coordkit.member.kin import Kin
from tests.support.scenarios import dismiss_checker, has
from tests.zab.test_discovery import started


def recovered_on(*places):
    fleet = started(3)
    fleet.run(1)
    dismiss_checker(fleet)
    for place, process in fleet.cluster.processes.items():
        fleet.cluster.crash(place)
        if place in places:
            settings, now = process.settings, fleet.cluster.wall_time_at_zero + fleet.cluster.scheduler.now
            recover_in_place(
                process.disk.data, process.disk.logs, settings.id, settings.servers, now, os.urandom
            )
    return fleet


@pytest.mark.parametrize("apart", [0, 1, 10], ids="{} s apart".format)
def test_a_restore_on_every_replica_gives_at_most_one_ensemble(apart):
    fleet = recovered_on(1, 2, 3)
    for place in (1, 2, 3):
        fleet.cluster.start(place)
        fleet.run(apart)
    fleet.run(60)
    assert fleet.cluster.serving() == ([1] if apart == 10 else [])
    assert "coordkit set-aside" in fleet.problem(2) and "coordkit recover" not in fleet.problem(2)
    for place in (2, 3):
        fleet.cluster.wipe(place)
        fleet.cluster.start(place)
    fleet.until(lambda: fleet.cluster.serving() == [1, 2, 3])
    assert has(fleet, 3, "/kept")


def test_a_restored_replica_does_not_serve_beside_the_old_ensemble():
    fleet = recovered_on(1)
    fleet.cluster.start()
    fleet.run(60)
    assert fleet.cluster.serving() == [2, 3]


def test_a_restored_replica_does_not_serve_before_it_can_look():
    fleet = recovered_on(1)
    fleet.cluster.processes[1].lookups_fail = True
    fleet.cluster.start(1)
    assert fleet.stays_down()
    fleet.cluster.processes[1].lookups_fail = False
    fleet.until(fleet.cluster.serving)


def test_a_member_sends_its_clients_only_to_its_own_ensemble():
    fleet = recovered_on(1)
    fleet.cluster.start(1)
    fleet.until(fleet.cluster.serving)
    kin, ids = Kin(), {place: process.settings.id for place, process in fleet.cluster.processes.items()}
    fleet.cluster.start(2)
    for _ in range(100):  # from before it has heard anybody
        kin.review(fleet.cluster.member(2))
        assert not (kin.includes_any_replica or kin.includes(ids[1]))
        fleet.run(0.05)
    assert "coordkit set-aside" in fleet.problem(2) and "coordkit recover" not in fleet.problem(2)
    fleet.cluster.start(3)
    fleet.until(lambda: 2 in fleet.cluster.serving())
    assert kin.review(fleet.cluster.member(2))
    assert kin.includes(ids[3]) and not (kin.includes_any_replica or kin.includes(ids[1]))
