"""`coordkit top`, against a member, which finds the recipes itself, and servers whose tree is walked."""

import contextlib
import io
import json
import os
import select
import signal
import socket
import sys
import threading

import pytest
from rich.console import Console

import coordkit
from coordkit.cli.top_screen import Screen
from coordkit.cli.top_view import Section
from tests.support.processes import ProcessEnsemble
from tests.support.releases import released_source
from tests.support.waiting import eventually

NASTY = "[red]a[/b]:smile:\x1b[2J\n\u202e"


@pytest.fixture
def release_server(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(released_source("0.2.0", tmp_path / "old")))
        with ProcessEnsemble(tmp_path, 1) as ensemble:
            yield ensemble


@pytest.fixture
def zk(area):
    with coordkit.sync.connect(os.environ["COORDKIT_HOSTS"], finish_timeout=0) as zk:
        yield zk


def view(cli, *arguments):
    return json.loads(cli("top", "--json", *arguments).stdout)


def holds(cli):
    def names(parties):
        return [party["identifier"] for party in parties]

    return {
        (hold["path"], hold["key"], hold["kind"]): (names(hold["holders"]), names(hold["waiters"]))
        for hold in view(cli)["holds"]
    }


def stay(held):
    held.wait_lost(30)


@pytest.mark.parametrize(
    "server",
    [
        "coordkit",
        pytest.param("release", marks=pytest.mark.slow),
        pytest.param("zookeeper", marks=[pytest.mark.java, pytest.mark.slow]),
    ],
)
def test_every_kind_of_hold_and_each_queue_and_schedule(server, request, open_area, monkeypatch, cli):
    hosts, kazoo = open_area(request.getfixturevalue(f"{server}_server"))
    monkeypatch.setenv("COORDKIT_HOSTS", hosts)
    with coordkit.sync.connect(hosts) as zk, contextlib.ExitStack() as stack:
        for recipe in [
            zk.election("/relay", "first"),
            zk.lock("/orders", "keyed", key="a/b é"),
            zk.read_lock("/rw", "r1"),
            zk.read_lock("/rw", "r2"),
            zk.lease("/lease", 60, "tenant"),
            zk.semaphore("/pool", "s1", max_leases=2),
            zk.semaphore("/pool", "s2", max_leases=2),
            zk.once("/migrations", "0042", "migrator"),
            zk.group("/web").join("web 1", b"data"),
            zk.double_barrier("/met", 1),
            kazoo.Lock("/theirs", "kazoo"),
        ]:
            stack.enter_context(recipe)
        kazoo.create("/curator/_c_1-latch-", b"java", ephemeral=True, sequence=True, makepath=True)
        mail = zk.queue("/mail", attempts=1)
        mail.put(b"bad")
        with contextlib.suppress(KeyError), mail.get():
            raise KeyError
        mail.put_all([b"1", b"2"])
        mail.put(b"urgent", priority=1)
        mail.put(b"later", delay=600)
        stack.enter_context(mail.get())
        zk.election("/relay", "second").start(stay)
        zk.write_lock("/rw", "w").start(stay)
        zk.semaphore("/pool", "s3", max_leases=2).start(stay)
        zk.double_barrier("/meeting", 2, "early").start(stay)
        zk.partitioner("/shards", ["a"], "worker").start(stay)
        zk.queue("/unused").start(lambda item: None)
        (report := zk.schedule("/jobs/report", "0 3 1 1 *", "cron")).start(lambda: 1 / 0)
        report.run_now()
        for lookalike in "/blog/entries/first", "/user/clock", "/user/history", "/log/line-0000000001":
            zk.create(lookalike, b"[]", makepath=True)
        stack.enter_context(zk.lock("/room/waiting", "patient"))

        expected = {
            ("/curator", None, "lock"): (["java"], []),
            ("/jobs/report", None, "schedule"): (["cron"], []),
            ("/lease", None, "lock"): (["tenant"], []),
            ("/mail", "entry-001-0000000003", "item"): ([""], []),
            ("/meeting", None, "barrier"): ([], ["early"]),
            ("/met", None, "barrier"): ([""], []),
            ("/migrations", "0042", "once"): (["migrator"], []),
            ("/orders", "a/b é", "lock"): (["keyed"], []),
            ("/pool", None, "semaphore"): (["s1", "s2"], ["s3"]),
            ("/relay", None, "lock"): (["first"], ["second"]),
            ("/room/waiting", None, "lock"): (["patient"], []),
            ("/rw", None, "lock"): (["r1", "r2"], ["w"]),
            ("/shards", None, "share"): (["worker"], []),
            ("/theirs", None, "lock"): (["kazoo"], []),
            ("/web", None, "group"): (["web 1"], []),
        }
        with contextlib.suppress(AssertionError):
            eventually(lambda: holds(cli) == expected, timeout=10)
        assert holds(cli) == expected
        eventually(lambda: report.status().last_run and report.status().last_run.outcome == "failed")
        eventually(lambda: zk.queue("/unused").status())
        seen = view(cli)
        assert [member["lag"] for member in seen["members"]] == [0]
        oldest = f"{mail.status().oldest:%Y-%m-%dT%H:%M:%SZ}"
        assert [list(queue.values()) for queue in seen["queues"]] == [
            ["/mail", 4, 1, 1, 1, 0, oldest],
            ["/unused", 0, 0, 0, 0, 1, None],
        ]
        (job,) = seen["schedules"]
        assert (job["path"], job["leader"], job["last_run"]["outcome"]) == ("/jobs/report", "cron", "failed")
        assert job["next_due"].endswith("-01-01T03:00:00Z")
        text = cli("top").stdout
        assert "ZeroDivisionError" in text and "read lock" in text and "session 0x" in text
        assert [hold["path"] for hold in view(cli, "/orders")["holds"]] == ["/orders"]
        for path in "/relay", "/rw", "/pool":
            assert path in cli("locks").stdout


def test_what_may_not_be_read_is_counted_and_not_named(zk, cli):
    zk.add_auth("digest", "ann:secret")
    zk.create("/private", acl=coordkit.CREATOR_ALL_ACL)
    zk.queue("/private/secret-queue").put(b"")
    with zk.lock("/private/secret-lock"):
        result = cli("top")
        assert "secret" not in result.stdout and "may not be read" in result.stderr
        assert "secret-lock" in cli("top", "--auth", "digest:ann:secret").stdout
        cli("top", "/private", code=5)
    cli("top", "/missing", code=3)


def test_names_stay_text_in_a_pipe(zk, cli):
    with zk.lock("/[bold]a", NASTY, key=NASTY):
        (row,) = [line for line in cli("top").stdout.splitlines() if line.startswith("/[bold]a")]
    assert row.count(r"[red]a[/b]:smile:\x1b[2J\n\u202e") == 2


@pytest.mark.parametrize("size", [(80, 24), (40, 16), (200, 50)])
def test_every_section_fits_the_terminal(size):
    rows = [[f"/{n}/" + "長" * 300, NASTY * 50, "12s"] for n in range(1000)]
    sections = [
        Section(name, ["PATH", "HOLDER", "AGE"], rows[:n]) for name, n in [("A", 3), ("B", 1000), ("C", 2)]
    ]
    console = Console(file=io.StringIO(), width=size[0], height=size[1])
    console.print(Screen("/[b]", 0, sections, "a [/problem]"))
    lines = console.file.getvalue().splitlines()
    assert len(lines) == size[1] and all(map(str.isprintable, lines))
    assert "top /[b]" in lines[0] and "a [/problem]" in lines[1]
    assert "[red]a[/b]" in lines[-1] and lines[-1].rstrip().endswith("12s")
    assert any(line.startswith("B  9") for line in lines)


def test_without_a_quorum_it_shows_the_members(cli):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        hosts = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert "unreachable" in cli("top", "--hosts", hosts, "--timeout", 0.1, code=6).stdout


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_it_is_live_until_interrupted(tmp_path, spawn):
    ours, theirs = os.openpty()
    drawn, done = bytearray(), threading.Event()

    def read():
        while not done.is_set():
            if select.select([ours], [], [], 0.05)[0]:
                drawn.extend(os.read(ours, 65536))

    (reader := threading.Thread(target=read)).start()
    try:
        with coordkit.sync.attach(tmp_path / "d") as zk:
            terminal = {**os.environ, "TERM": "xterm", "COLUMNS": "150"}
            top = spawn("top", "--dir", tmp_path / "d", "--interval", 0.1, stdout=theirs, env=terminal)
            eventually(lambda: b"Schedules" in drawn)
            with zk.lock("/late", NASTY):
                eventually(lambda: rb"[red]a[/b]:smile:\x1b[2J" in drawn)
            top.send_signal(signal.SIGINT)
            assert top.wait(20) == 130 and top.stderr.read() == ""
            eventually(lambda: b"\x1b[?1049l" in drawn)  # the screen is given back
    finally:
        done.set()
        reader.join()
        os.close(ours)
        os.close(theirs)
