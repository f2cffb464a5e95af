"""A schedule's decisions, without a client."""

import json
import random

import pytest

from coordkit.base.model import Stat
from coordkit.recipes.cron import Cron, Every
from coordkit.recipes.schedule_history import decode_history
from coordkit.recipes.timetable import Timetable, first_history

START, HOUR, DAY = 1_893_456_000, 3600, 86400  # 2030 begins
STAT = Stat(*[0] * 11)


def play(timetable, history, readings):
    """The history after a leader has looked at these times, and the firings that it ran."""
    fired = []
    for now in readings:
        while True:
            new, fires = timetable.step(history, now, False, False)
            if fires:
                fired.append(int(new.runs[-1].due.timestamp()))
                new = new.with_last_run(attempts=1).ended("done", now)
            if new == history:
                break
            history = decode_history("/", new.encode(), STAT)
    return history, fired


def minutes(start, count):
    return [start + 60 * n for n in range(1, count + 1)]


@pytest.mark.parametrize("missed", ["latest", "skip", "all"])
def test_after_a_clock_was_ahead_every_firing_runs_again(missed):
    ahead = 3 * HOUR if missed == "all" else 365 * DAY
    readings = [*minutes(START, 5), *minutes(START + ahead, 40), *minutes(START + 45 * 60, 5)]
    _, fired = play(Timetable(Every(60, "UTC"), missed, 30), first_history(START), readings)
    assert fired[-5:] == readings[-5:]


@pytest.mark.parametrize("missed", ["latest", "skip"])
@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_clock_does_no_firing_runs_twice(missed, seed):
    chance, readings = random.Random(seed), []
    for _ in range(8):
        readings += minutes(START + 60 * chance.randrange(-300, 300) + 10, chance.randrange(1, 45))
    _, fired = play(Timetable(Every(60, "UTC"), missed, 30), first_history(readings[0]), readings)
    assert fired and len(set(fired)) == len(fired)


def test_missed_firings_are_one_entry():
    history, fired = play(
        Timetable(Cron("@daily", "UTC"), "latest", 60), first_history(START), [START + 4.5 * DAY]
    )
    missed, _ = history.runs
    assert (missed.outcome, missed.due.day, missed.last_due.day, fired) == ("missed", 2, 4, [START + 4 * DAY])


def test_an_edit_keeps_a_firing_that_was_owed():
    old, new = (Timetable(Cron(f"0 {hour} * * *", "UTC"), "latest", 60) for hour in (3, 4))
    history, _ = play(old, first_history(START), [START + 3 * HOUR])
    assert play(new, history, [START + 5 * HOUR])[1] == []
    assert play(new, history, [START + DAY + 5 * HOUR])[1] == [START + DAY + 4 * HOUR]


@pytest.mark.parametrize(("hour", "fired"), [(3, [START + DAY + 3 * HOUR]), (4, [])])
def test_a_history_from_0_2_0_goes_on(hour, fired):
    run = {
        "due": "2030-01-01T03:00:00+00:00",
        "outcome": "done",
        "attempts": 1,
        "runner": "",
        "token": 5,
        "error": "",
    }
    history = decode_history("/", json.dumps({"through": START + 3 * HOUR, "runs": [run]}).encode(), STAT)
    timetable = Timetable(Cron(f"0 {hour} * * *", "UTC"), "latest", 60)
    history, ran = play(timetable, history, [START + DAY + 5 * HOUR])
    assert ran == fired and json.loads(history.encode())["runs"][0] == run
