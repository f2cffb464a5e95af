import json
import os
import queue

import pytest

import coordkit
from tests.support.waiting import eventually


@pytest.fixture
def zk(area):
    with coordkit.sync.connect(os.environ["COORDKIT_HOSTS"]) as zk:
        yield zk


def test_the_holder_is_told_and_the_next_enters(zk, cli):
    stuck, entered = zk.lock("/a", "stuck\x1b"), queue.Queue()
    stuck.acquire()
    zk.lock("/a", "next").start(lambda held: (entered.put(held.token), held.wait_lost(30)))
    eventually(lambda: len(stuck.contenders()) == 2)
    held = stuck.held
    assert f"stuck\\x1b (token {held.token})" in cli("unlock", "/a").stdout
    assert held.wait_lost(20) and entered.get(timeout=20) > held.token
    assert "held by next" in cli("unlock", "/a", "--token", held.token, code=3).stderr
    assert stuck.contenders() == ["next"]


def test_unlock_refuses_what_is_unclear(zk, area, cli):
    recipes = [
        zk.read_lock("/rw"),
        zk.read_lock("/rw"),
        zk.lock("/k", key="a/b"),
        zk.lock("/k", key="x" * 300),
    ]
    recipes.append(zk.lock("/dir/below"))
    assert all(recipe.acquire() for recipe in recipes)
    first, second, short, long, below = (recipe.held for recipe in recipes)
    assert f"token {second.token}" in cli("unlock", "/rw", code=2).stderr
    assert "key a/b" in cli("unlock", "/k", code=2).stderr
    cli("unlock", "/k", "--key", "", code=3)
    cli("unlock", "/k", "--key", "a/b", "--token", long.token, code=3)
    assert "/dir/below" in cli("unlock", "/dir", code=3).stderr
    cli("unlock", "/missing", code=3)
    assert all(area.exists(held.path) for held in (first, second, short, long, below))
    cli("unlock", "/rw", "--token", second.token)
    cli("unlock", "/k", "--key", "x" * 300)
    assert second.wait_lost(20) and long.wait_lost(20) and not (first.lost or short.lost)
    cli("unlock", "/k", "--key", "a/b")
    assert short.wait_lost(20)


def test_a_holder_that_would_not_be_told_needs_force(area, cli):
    assert area.Lock("/theirs", "kazoo").acquire()
    assert "--force" in cli("unlock", "/theirs", code=4).stderr
    assert area.get_children("/theirs")
    cli("unlock", "/theirs", "--force")
    eventually(lambda: not area.get_children("/theirs"))


def test_an_item_that_is_taken_away_is_handed_out_again(zk, cli):
    mail, items = zk.queue("/mail"), queue.Queue()
    mail.put(b"1")
    mail.start(lambda item: (items.put(item), item.attempts == 1 and item.wait_lost(30)))
    first = items.get(timeout=20)
    cli("unlock", "/mail", "--token", first.token)
    assert items.get(timeout=20).attempts == 2 and first.lost


def test_jobs_are_listed_run_paused_and_resumed(zk, cli):
    def listed():
        return json.loads(cli("jobs", "list", "--json").stdout)

    firings = queue.Queue()
    runner = zk.schedule("/jobs/report", "0 3 1 1 *", "web-1").start(firings.put)
    eventually(listed)
    cli("jobs", "pause", "/jobs/report")
    assert cli("jobs", "list").stdout.split()[-1] == "paused"
    assert "web-1" in cli("jobs", "run", "/jobs/report").stdout
    firings.get(timeout=20)
    eventually(lambda: listed()[0]["last_success"])
    assert "is resumed" in cli("jobs", "resume", "/jobs/report").stdout
    assert "was not paused" in cli("jobs", "resume", "/jobs/report").stdout
    runner.stop()
    eventually(lambda: "no replica" in cli("jobs", "list", "/jobs").stdout)
    cli("jobs", "run", "/jobs/report", code=4)
    for command in "run", "pause", "resume":
        assert "/jobs/report" in cli("jobs", command, "/jobs", code=3).stderr
        cli("jobs", command, "/missing", code=3)
    assert zk.get_children("/jobs") == ["report"] and firings.empty()
    assert not {"requested", "paused"} & set(zk.get_children("/jobs/report"))
    with zk.election("/jobs/report/leader"):  # as release 0.2.0 stands
        assert "0.2.0" in cli("jobs", "pause", "/jobs/report", code=4).stderr
