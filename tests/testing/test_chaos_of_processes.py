"""Chaos kills and pauses a user's processes, and tells it in their terms."""

import re
from pathlib import Path

import pytest

from tests.testing.test_chaos import ON, reports, run_pytest

MISTAKES = Path(__file__).with_name("process_mistakes.py").read_text()
pytestmark = [pytest.mark.slow, pytest.mark.timeout(300), pytest.mark.parametrize("loop", ON)]


def line_with(text):
    return f"test_user.py:{MISTAKES[: MISTAKES.index(text)].count(chr(10)) + 1}"


def test_three_mistakes_are_found_told_and_replayed(tmp_path, loop):
    output = run_pytest(tmp_path, MISTAKES, *ON[loop], "-k", "wrong")
    assert " 3 failed, 3 deselected" in output and output.count("Replay it with") == 3, output
    fence, put, job = reports(output)
    assert re.search(rf"1\. teller \d is paused for .* s, at {line_with('sleep(0.1)')} in deposit", fence)
    assert "takes /account" in fence and "learns that it has lost /account" in fence
    assert f"1. shop 1 is killed, at {line_with('.put(')} in shop" in put and "Queue.put on /mail" in put
    assert "again (attempt 2)" in job and f"the work started at {line_with('.start(')} in worker" in job
    assert not re.search(r"__lock__|entry-|transaction|is on member", fence + put + job)

    replay = [*ON[loop], "-k", "fence and wrong", "--coord-seed", fence.split()[-1]]
    assert reports(run_pytest(tmp_path, MISTAKES, *replay)) == [re.sub(r" in run \d+ of 200", "", fence)]
    assert "line_up /account/" in run_pytest(tmp_path, MISTAKES, *replay, "--coord-requests")


def test_their_corrections_pass(tmp_path, loop, pytestconfig):
    runs = "200" if pytestconfig.getoption("coord_chaos") else "15"
    strict = "-W", "error::RuntimeWarning", "-W", "error::pytest.PytestUnraisableExceptionWarning"
    output = run_pytest(tmp_path, MISTAKES, *ON[loop], "-k", "right", "--coord-chaos", runs, *strict)
    assert " 3 passed, 3 deselected" in output, output


USER = """
import anyio, coordkit, pytest

async def migrate():
    async with coordkit.attach("data") as zk:
        await zk.once("/migrations", key="1").run(anyio.sleep, 1)

@pytest.mark.coord(chaos=1)
async def test_once(coord_sim):
    await coord_sim.spawn(migrate).wait()
    assert False

@pytest.mark.coord(chaos=3)
async def test_only_the_first_run_works(coord_sim, done=[]):
    if not done:
        done.append(await coord_sim.spawn(migrate).wait())
"""


def test_once_is_told_without_its_nodes_and_idle_runs_do_not_pass(tmp_path, loop):
    output = run_pytest(tmp_path, USER, *ON[loop])
    [report] = reports(output)
    assert "migrate 1: takes /migrations/running/1" in report, report
    assert "/done" not in report and "__lock__" not in report, report
    assert " 2 failed" in output and "nothing to aim at after the first run" in output, output
