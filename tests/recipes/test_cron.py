import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytz

from coordkit import ConfigurationError
from coordkit.recipes.cron import Cron, Every
from coordkit.recipes.timetable import Timetable


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def firings(cron, start, count):
    moments = [start]
    for _ in range(count):
        moments.append(cron.after(moments[-1]))
    return moments[1:]


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        # Berlin's clocks skip from 02:00 to 03:00 on 28 March, and go back to 02:00 on 31 October.
        ("30 2 * * *", "2027-03-28T00:00+01", "03-28T03:00:00+02 03-29T02:30:00+02"),
        ("5 30 2 * * *", "2027-03-28T00:00+01", "03-28T03:00:05+02 03-29T02:30:05+02"),
        ("30 2 * * *", "2027-10-31T00:00+02", "10-31T02:30:00+02 11-01T02:30:00+01"),
        ("5 30 2 * * *", "2027-10-31T00:00+02", "10-31T02:30:05+02 11-01T02:30:05+01"),
        ("30 2 * * *", "2027-10-31T02:10+01", "11-01T02:30:00+01"),
        ("30 * * * *", "2027-10-31T02:00+02", "10-31T02:30:00+02 10-31T02:30:00+01 10-31T03:30:00+01"),
        ("*/30 * * * * *", "2027-01-01T00:00:29+01", "01-01T00:00:30+01 01-01T00:01:00+01"),
        (" @Daily\n", "2027-01-01T00:00+01", "01-02T00:00:00+01"),
    ],
)
def test_firings_in_a_time_zone(expression, start, expected):
    moments = [at(f"2027-{text}") for text in expected.split()]
    assert firings(Cron(expression, "Europe/Berlin"), at(start), len(moments)) == moments


@pytest.mark.parametrize("expression", ["30 2 * * *", "0,30 1-3 * * *", "*/20 2 * * *", "10,50 7 * * * *"])
def test_the_latest_firing_is_the_one_that_counting_finds(expression):
    cron, rng = Cron(expression, "Europe/Berlin"), random.Random(1)
    for start in (at("2027-03-27T00:00Z"), at("2027-10-30T00:00Z")):
        moments = firings(cron, start, 60)
        for now in [*moments[:5], *(rng.randrange(moments[0], moments[-1]) for _ in range(10))]:
            assert cron.latest(moments[0], now) == max(moment for moment in moments if moment <= now)


@pytest.mark.parametrize(
    ("missed", "now", "due"),
    [
        ("latest", 3000, 3600),
        ("latest", 3 * 3600 + 500, 3 * 3600),
        ("latest", 3 * 3600 + 5, 3 * 3600),
        ("latest", 10**9, 10**9 // 3600 * 3600),
        ("all", 3 * 3600 + 500, 3600),
        ("skip", 3660, 3600),
        ("skip", 3661, 7200),
    ],
)
def test_the_rules_for_missed_firings(missed, now, due):
    assert Timetable(Cron("@hourly", "UTC"), missed, 60).next_due(0, now) == due


@pytest.mark.parametrize(
    ("expression", "zone", "message"),
    [
        ("0 3 * *", "UTC", "five fields"),
        ("0 24 * * *", "UTC", "Bad hour"),
        ("61 0 3 * * *", "UTC", "Bad second"),
        ("0 0 30 2 *", "UTC", "day-of-month"),
        ("0 0 */31 2 1#5", "UTC", "never fires"),
        ("*/90 * * * *", "UTC", "minute has 60 values.*every="),
        ("0 */48 * * *", "UTC", "hour has 24 values"),
        ("0 0 1/45 * *", "UTC", "day-of-month has 31 values"),
        ("*/90 * * * * *", "UTC", "second has 60 values"),
        ("0 22-4/2 * * *", "UTC", "wraps around"),
        ("0 0 12 ? * 2", "UTC", "use names"),
        ("0 12 * * ? *", "UTC", "cannot be the month.*first is seconds"),
        ("0 0 12 * * ? 2030", "UTC", "no year"),
        ("CRON_TZ=Europe/Berlin 0 3 * * *", "UTC", "timezone="),
        ("@every 90s", "UTC", "every="),
        ("0 3 * * *", "Mars/Olympus", "time zone"),
        ("0 3 * * *", "Europe", "time zone"),
        ("0 3 * * *", None, "time zone"),
    ],
)
def test_mistakes_are_named(expression, zone, message):
    with pytest.raises(ConfigurationError, match=message):
        Cron(expression, zone)


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 0,6"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * 1-0/2", "0 9 * * 1,3,5,7"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * FRI-MON", "0 9 * * 5,6,0,1"),
        ("0 22-1 1 NOV-FEB *", "0 22,23,0,1 1 11,12,1,2 *"),
        ("0 0 12 * * ?", "0 12 * * *"),
        ("0 0 12 ? * MON#2", "0 12 * * 1#2"),
        ("*/60 */24 * * *", "0 0 * * *"),
    ],
)
def test_other_spellings(spelling, plain):
    start = at("2027-01-01T00:00Z")
    assert firings(Cron(spelling, "UTC"), start, 20) == firings(Cron(plain, "UTC"), start, 20)


def by_the_minute(hours, minutes, is_fixed, zone, start, end):
    """What a daemon does that looks at the wall clock once a minute."""

    def reading(moment):
        return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)

    highest = reading(start)
    for moment in range(start + 60, end, 60):
        now, minute = reading(moment), timedelta(minutes=1)
        new = [highest + minute * n for n in range(1, (now - highest) // minute + 1)]
        if any(each.hour in hours and each.minute in minutes for each in (new if is_fixed else [now])):
            yield moment
        highest = max(highest, now)


@pytest.mark.parametrize("library", [ZoneInfo, pytz.timezone])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2027-03-27"),
        ("Europe/Berlin", "2027-10-30"),
        ("Pacific/Chatham", "2027-04-03"),
        ("Pacific/Chatham", "2027-09-25"),
        ("Australia/Lord_Howe", "2027-04-03"),
        ("Africa/Cairo", "2024-04-25"),  # it skips midnight
        ("Pacific/Apia", "2011-12-29"),  # it skips a day
    ],
)
def test_changes_of_offset_against_a_daemon(library, zone, day):
    start = at(f"{day}T00:00Z")
    for expression, hours, minutes in [
        ("*/20 0,2,3 * * *", {0, 2, 3}, {0, 20, 40}),
        ("0,50 0-3 * * *", {0, 1, 2, 3}, {0, 50}),
    ]:
        expected = [
            *by_the_minute(hours, minutes, expression[0] != "*", ZoneInfo(zone), start, start + 130_000)
        ]
        assert firings(Cron(expression, library(zone)), start, len(expected)) == expected != []


def test_an_interval():
    assert firings(Every(timedelta(seconds=90), "UTC"), 100, 2) == [180, 270]
    for wrong in (0, 1.5, "90", float("nan")):
        with pytest.raises(ConfigurationError, match="whole number of seconds"):
            Every(wrong, "UTC")
