"""Every recipe's story with each client in a process, which chaos kills and pauses too."""

import pytest

from coordkit.client.core.machine import ClientMachine
from coordkit.testing.chaos.faults import seed_for
from tests.recipes import stories
from tests.support.chaos import LOOPS, play
from tests.support.planting import Edit, plant


def play_seeds(story, runs):
    """The loops take turns, and each story has seeds of its own. Returns the faults that landed, in words."""
    calm, _ = play(story, "asyncio", in_processes=True)
    first = 1 + 10_000 * stories.STORIES.index(story)
    return [
        words
        for run in runs
        for _, words in play(story, LOOPS[run % 2], seed_for(first + run, calm.requests), in_processes=True)[
            0
        ].landed
    ]


@pytest.mark.slow
@pytest.mark.parametrize("story", stories.STORIES, ids=lambda story: story.__name__)
def test_seeds(story, pytestconfig):
    landed = play_seeds(story, range(pytestconfig.getoption("coord_chaos") or 6))
    assert any(" is killed" in words or " is paused" in words for words in landed)


def test_a_holder_that_cannot_tell_that_it_was_paused_is_caught(monkeypatch):
    plant(monkeypatch, Edit(ClientMachine.vouches_for, "now < min(self.lease.until, hold.until) and ", ""))
    with pytest.raises(AssertionError, match="too many hold lock"):
        play_seeds(stories.Lock, range(200))


def test_a_seed_gives_the_same_bytes_at_the_same_times():
    for loop in LOOPS:
        one, other = (play(stories.Started, loop, seed_for(3, 50), in_processes=True)[0] for _ in range(2))
        assert one.landed and one.traffic.digest() == other.traffic.digest()


def test_a_candidate_whose_line_has_gone_during_a_pause_lines_up_again():
    assert play(stories.Schedule, "trio", 14003122, in_processes=True)[0].landed
