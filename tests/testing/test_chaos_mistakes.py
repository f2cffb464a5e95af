"""Mistakes in a user's test or command line are named, and never pass in silence."""

import subprocess
import sys

import pytest

from tests.testing.test_chaos import run_pytest

MISTAKES = """
import asyncio, threading, pytest

seen = []

async def test_no_marker(coord_sim):
    await asyncio.sleep(1)

@pytest.mark.asyncio
async def test_thread(coord_sim):
    done = threading.Event()
    try:
        await asyncio.wait_for(asyncio.to_thread(done.wait, 30), 1)
    finally:
        done.set()

@pytest.mark.coord(time_limit=5)
async def test_limit_alone(coord_sim): ...

@pytest.mark.coord(chaos=3)
class TestOuterMarker:
    @pytest.mark.coord(size=1)
    async def test_shared_state(self, coord_sim):
        seen.append(1)
        assert len(seen) == 1
        async with coord_sim.client() as zk:
            await zk.exists("/")

@pytest.mark.coord(chaos=200)
async def test_all_calm(coord_sim):
    async with coord_sim.calm(), coord_sim.client() as zk:
        await zk.create("/a")
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("mistakes"), MISTAKES)


@pytest.mark.parametrize(
    "words",
    [
        "This test ran on Trio",
        "a thread that waits itself",
        "chaos had nothing to aim at",
        "time_limit is for chaos tests",
        "fails in run 2 of 3",
        "Look for state that outlives a run",
    ],
)
def test_the_mistake_is_named(output, words):
    assert words in output


def test_no_replay_is_promised_of_a_failure_that_needs_earlier_runs(output):
    assert "Replay it" not in output


@pytest.mark.slow
def test_a_seed_that_brings_no_fault_is_no_pass(tmp_path):
    output = run_pytest(tmp_path, MISTAKES, "-k", "shared_state", "--coord-seed", "450")
    assert "seed 450 brings no fault" in output and " 1 skipped" in output, output


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--coord-seed=5", "--coord-seed=-400", "--coord-chaos=0"])
def test_a_number_that_would_turn_the_faults_off_is_refused(tmp_path, option):
    command = [sys.executable, "-m", "pytest", option]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=55)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert f"ERROR: {option.partition('=')[0]} " in done.stderr
