"""Every recipe under chaos and cancellation, on both loops. `make chaos` is the long run."""

import json
import os
import random
import subprocess
import sys
from functools import partial

import pytest

from coordkit.client.core.requests import Requests
from coordkit.client.core.session_lease import SessionLease
from coordkit.recipes.lock import ReadLock
from coordkit.recipes.once import KeyLock
from coordkit.recipes.queue_delivery import Item
from coordkit.recipes.rate_limit import RateLimit
from coordkit.recipes.semaphore import Semaphore
from coordkit.testing.chaos.faults import seed_for
from tests.recipes import stories
from tests.support import chaos
from tests.support.chaos import LOOPS, play
from tests.support.planting import Edit, plant

each_story = pytest.mark.parametrize("story", stories.STORIES, ids=lambda story: story.__name__)
each_loop = pytest.mark.parametrize("loop", LOOPS)


def play_seeds(story, loop, runs):
    """Every other run also has a cancellation. Each story and loop has seeds of its own."""
    calm, moments = play(story, loop)
    first = 1 + 10_000 * (len(LOOPS) * stories.STORIES.index(story) + LOOPS.index(loop))
    landed = 0
    for run in runs:
        cancel_at = random.Random(first + run).randrange(len(moments)) if run % 2 else None
        landed += len(play(story, loop, seed_for(first + run, calm.requests), cancel_at=cancel_at)[0].landed)
    return landed


@each_loop
@each_story
def test_a_few_seeds(story, loop):
    play_seeds(story, loop, range(2))


@pytest.mark.slow
@each_loop
@each_story
def test_more_seeds(story, loop, pytestconfig):
    assert play_seeds(story, loop, range(2, 2 + (pytestconfig.getoption("coord_chaos") or 4)))


@pytest.mark.slow
@each_story
def test_without_the_extensions_as_on_zookeeper(story, pytestconfig, monkeypatch):
    monkeypatch.setattr(
        chaos, "running_virtual_ensemble", partial(chaos.running_virtual_ensemble, rules_version=2)
    )
    play_seeds(story, "asyncio", range(pytestconfig.getoption("coord_chaos") or 3))


@pytest.mark.slow
@each_loop
@each_story
def test_cancelling_at_every_await(story, loop, pytestconfig):
    """The last time that each is reached, or in the long run every time."""
    _, moments = play(story, loop)
    last = {lines: moment for moment, lines in enumerate(moments)}
    assert len(last) >= 4
    for moment in range(len(moments)) if pytestconfig.getoption("coord_chaos") else last.values():
        assert len(play(story, loop, cancel_at=moment)[1]) > moment


PLANTED = {
    "a holder outstays its session": (
        stories.Lock,
        Edit(SessionLease.confirmed, "(1 - CLOCK_DRIFT)", "3"),
        "too many hold lock",
    ),
    "a put is repeated as if it were new": (
        stories.Producing,
        Edit(
            Requests.commit,
            "INT.pack(len(forgotten)) + token",
            "INT.pack(len(forgotten)) + bytes(TOKEN_BYTES)",
        ),
        "happened 2 times",
    ),
    "once does not look again after its wait": (
        stories.Once,
        Edit(KeyLock._wait_until_held, "if look.result():", "if False:"),
        "runs after a success",
    ),
    "a semaphore's waiter trusts any change": (
        stories.Semaphore,
        Edit(Semaphore._wait_until_held, "await contender.pause()", "await contender.pause(); break"),
        "too many hold semaphore",
    ),
    "a rate limit's pass ignores other callers": (
        stories.RateLimit,
        Edit(RateLimit._write, "data, version)", "data)"),
        "too many passed",
    ),
    "an item that is moved also stays": (
        stories.Failing,
        Edit(Item._moving, "requests.delete(self._entry, self._stat.version),", ""),
        "AssertionError",
    ),
    "a reader passes writers": (
        stories.ReadWrite,
        Edit(ReadLock._blocked_by, "is not None", "is None"),
        "is held along with",
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    story, edit, complaint = PLANTED[bug]
    plant(monkeypatch, edit)
    with pytest.raises((AssertionError, ExceptionGroup)) as caught:
        play_seeds(story, "asyncio", range(200))
    assert complaint in repr(caught.value)


def fingerprints(runs):
    return {
        f"{story.__name__} {loop} {run}": play(story, loop, seed_for(run, 30), cancel_at=5 * run)[
            0
        ].traffic.hexdigest()
        for story in stories.STORIES
        for loop in LOOPS
        for run in runs
    }


@pytest.mark.slow
def test_a_seed_gives_the_same_bytes_at_the_same_times_in_another_process(pytestconfig):
    program = "import json, tests.recipes.test_chaos as t; print(json.dumps(t.fingerprints([3])))"
    other = subprocess.run(
        [sys.executable, "-c", program],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "PYTHONHASHSEED": "random"},
        capture_output=True,
        timeout=55,
        check=True,
    )
    assert json.loads(other.stdout) == fingerprints([3])
