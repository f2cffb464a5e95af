import contextlib
import http.client
import json
import logging
import select
import socket
import subprocess
import sys

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

import coordkit
import coordkit.sync
from coordkit.server.driver import Driver
from coordkit.server.http import MAX_CONNECTIONS
from coordkit.server.member_log import MemberLog
from tests.support.dns import FakeDns
from tests.support.java import JavaEnsemble
from tests.support.operations import CONFIG, cli, client, eventually
from tests.support.processes import PortReservations, ProcessEnsemble


def test_status_shows_roles_epoch_lag_and_sessions(three):
    def settled():
        rows = cli("status", "--json", hosts=three.hosts)
        return len({row["zxid"] for row in rows}) == 1 and rows

    before = eventually(settled)[0]["sessions"]
    with client(three.hosts) as zk:
        epoch = zk.exists(zk.create("/seen", ephemeral=True)).czxid >> 32
        rows = eventually(settled)
    assert {row["id"]: row["role"] for row in rows} == {member: three.mode(member) for member in three.ids}
    assert {(row["epoch"], row["lag"]) for row in rows} == {(epoch, 0)}
    assert 1 <= rows[0]["sessions"] <= before + 1
    heading, first, *_ = cli("status", hosts=three.hosts).splitlines()
    assert heading.split()[:7] == ["HOST", "ROLE", "ID", "EPOCH", "ZXID", "LAG", "SESSIONS"]
    assert first.split()[:4] == [three.host(1), three.mode(1), "1", str(epoch)]


def test_status_tells_some_from_none_by_its_exit_code(three):
    dead = f"127.0.0.1:{three.free_port()}"
    rows = cli("status", "--json", hosts=f"{three.host(1)},{dead}", code=1)
    assert (rows[1]["role"], rows[1]["problem"]) == ("unreachable", "Connection refused")
    assert "unreachable" in cli("status", hosts=dead, code=6)


def test_status_fails_for_an_absent_voter_that_was_not_asked_but_not_for_an_observer():
    with coordkit.sync.open_ensemble(3, observers=1) as ensemble:
        ensemble.stop(4)
        cli("status", hosts=ensemble.hosts_of(1, 2, 3))
        ensemble.stop(1)
        for asked in (2, 3):
            assert "absent voters: 1" in cli("status", hosts=ensemble.hosts_of(asked), code=1)
        ensemble.restart(1)
        ensemble.ready()
        cli("status", hosts=ensemble.hosts_of(2))


def test_status_asks_every_address_of_a_name_in_one_family(three, monkeypatch):
    port = three.host(1).rpartition(":")[2]
    FakeDns(monkeypatch).names = {"all.test": ["127.0.0.1", "127.0.0.2"], "dual.test": ["::1", "127.0.0.1"]}
    rows = cli("status", "--json", hosts=f"all.test:{port}", code=1)
    assert [(row["host"], row["id"]) for row in rows] == [
        (f"all.test:{port} (127.0.0.1)", 1),
        (f"all.test:{port} (127.0.0.2)", None),
    ]
    assert [row["host"] for row in cli("status", "--json", hosts=f"dual.test:{port}")] == [
        f"dual.test:{port}"
    ]
    assert "DNS lookup" in cli("status", "--json", hosts="none.test:1", code=6)[0]["problem"]


def test_status_fails_for_hosts_of_two_ensembles():
    with coordkit.sync.open_ensemble(3) as one, coordkit.sync.open_ensemble(3) as other:
        rows = cli("status", "--json", hosts=f"{one.hosts_of(1)},{other.hosts_of(2)}", code=1)
    assert [row["role"] for row in rows] == ["follower", "follower"]
    assert all(f"2 ensembles, and this is of {row['ensemble']}" in row["problem"] for row in rows)


@pytest.mark.slow
@pytest.mark.java
def test_status_fails_for_an_absent_voter_of_apache_zookeeper(tmp_path):
    with JavaEnsemble(tmp_path, 3) as ensemble:
        cli("status", hosts=ensemble.hosts)
        ensemble.kill(next(member for member in ensemble.ids if member != ensemble.leader()))
        leader = ensemble.leader()
        eventually(lambda: "zk_synced_followers\t1" in ensemble.command(leader, "mntr"))
        assert "absent voters: 1 of 3" in cli("status", hosts=ensemble.host(leader), code=1)


@pytest.mark.slow
def test_status_watch_follows_a_member_that_loses_its_quorum_and_the_log_says_why(tmp_path):
    with ProcessEnsemble(tmp_path, 2, config=CONFIG) as ensemble:
        arguments = ["status", "--watch", "--json", "--interval", "0", "--hosts", ensemble.hosts]
        with subprocess.Popen(
            [sys.executable, "-m", "coordkit", *arguments], stdout=subprocess.PIPE
        ) as watch:
            try:
                rounds = ([row["role"] for row in json.loads(line)] for line in watch.stdout)
                assert sorted(next(rounds)) == ["follower", "leader"]
                ensemble.kill(2)
                assert ["looking", "unreachable"] in rounds
            finally:
                watch.kill()
        address = f"127.0.0.1:{ensemble.peer_ports[2]}"
        why = "no majority of the voters [1, 2] is in reach", f"member 2 at {address} does not answer"
        eventually(lambda: all(part in ensemble.log(1) for part in why))
        assert ensemble.log(1).count("LOOKING: ") == 2  # at the start, and now


def test_a_lasting_fault_is_logged_once_a_minute_as_one_line(caplog):
    log = MemberLog(7)
    with caplog.at_level(logging.INFO, "coordkit.server"):
        for second in range(121):
            log.write("bad\npeer", True, second)
        log.write("LEADING", False, 121)
        log.write("LEADING", False, 121)
    again = r"member 7: bad\npeer (59 more times since last logged)"
    assert caplog.messages == [r"member 7: bad\npeer", again, again, "member 7: LEADING", "member 7: LEADING"]


def scrape(port):
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    try:
        link.request("GET", "/metrics")
        families = text_string_to_metric_families(link.getresponse().read().decode())
    finally:
        link.close()
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


def lone_config(directory, metrics_port):
    peers, address = {1: "127.0.0.1:0"}, f"127.0.0.1:{metrics_port}"
    return coordkit.MemberConfig(id=1, peers=peers, data_dir=directory, metrics_address=address)


async def test_embedded_members_each_have_their_own_metrics(three, tmp_path):
    ports = three.free_port(), three.free_port()
    async with (
        coordkit.open_member(lone_config(tmp_path / "a", ports[0])) as first,
        coordkit.open_member(lone_config(tmp_path / "b", ports[1])) as second,
        first.client() as zk,
    ):
        await second.ready()
        await zk.create("/one", ephemeral=True)
        busy, idle = map(scrape, ports)
    assert (busy["coordkit_znodes"], busy["coordkit_ephemerals"], busy["coordkit_sessions"]) == (5, 1, 1)
    assert (idle["coordkit_znodes"], idle["coordkit_ephemerals"], idle["coordkit_sessions"]) == (4, 0, 0)
    assert (busy["coordkit_state leading"], busy["coordkit_state looking"]) == (1, 0)
    assert busy["coordkit_commit_seconds_count"] > 0 and busy["coordkit_requests_total"] > 0
    assert REGISTRY.get_sample_value("coordkit_znodes") is None
    with pytest.raises(ConnectionRefusedError):
        scrape(ports[0])


@pytest.mark.slow
def test_a_served_leader_reports_its_followers_lag(tmp_path):
    with ProcessEnsemble(tmp_path, 3, config=CONFIG, autostart=False) as ensemble:
        port = ensemble.free_port()
        ensemble.configure(1, [f"coordkit.metricsAddress=127.0.0.1:{port}"])
        ensemble.start(1, 2, 3)
        cli("hand-over", 1, hosts=ensemble.hosts)
        ensemble.wait_until_serving()
        with client(ensemble.host(1)) as zk:
            ensemble.pause(3)
            for number in range(10):
                zk.create(f"/{number}")
            metrics = scrape(port)
        assert metrics["coordkit_lag_writes 2"] == 0 and metrics["coordkit_lag_writes 3"] >= 10


def test_a_stuck_member_shows_in_its_metrics_and_a_taken_port_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("coordkit.server.metrics.SCRAPE_SECONDS", 0.01)
    with Driver(lone_config(tmp_path / "a", 0)) as never_run:
        port = never_run.metrics_address.port
        assert scrape(port) == {"coordkit_responsive": 0}
        with pytest.raises(coordkit.StartupError, match=f"metrics on 127.0.0.1:{port}"):
            Driver(lone_config(tmp_path / "b", port)).__enter__()


def test_prometheus_is_imported_only_when_configured():
    code = "import sys, coordkit.cli.serve; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_idle_connections_to_the_metrics_port_hold_few_descriptors_and_lock_nobody_out(tmp_path):
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(contextlib.closing(PortReservations())).take()
        stack.enter_context(coordkit.sync.open_member(lone_config(tmp_path, port)))
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 20)) for _ in range(60)]
        assert scrape(port)["coordkit_responsive"] == 1
        assert len(select.select(idle, [], [], 0)[0]) >= len(idle) - MAX_CONNECTIONS
