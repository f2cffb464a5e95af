"""`coord(chaos=N)` as a user meets it, in a pytest of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MISTAKES = Path(__file__).with_name("classic_mistakes.py").read_text()
ON = {"trio": ["-p", "no:asyncio"], "asyncio": ["--asyncio-mode=auto"]}


def run_pytest(directory, source, *arguments):
    (directory / "test_user.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-rA", "--tb=short", "-p", "no:hypothesispytest", *arguments]
    environment = {**os.environ, "PYTHONHASHSEED": "random", "COLUMNS": "200"}
    return subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, timeout=280
    ).stdout


def reports(output):
    return re.findall(r"- coordkit chaos -+\n(.*?--coord-seed.*?)\n", output, re.S)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("loop", ON)
def test_five_classic_mistakes_are_found_and_replayed(tmp_path, loop):
    output = run_pytest(tmp_path, MISTAKES, *ON[loop], "-k", "wrong")
    assert " 5 failed, 5 deselected" in output, output
    assert output.count("The fewest faults that cause it") == output.count("Replay it with") == 5, output
    report = reports(output)[1]
    seed = report.split()[-1]
    again = run_pytest(tmp_path, MISTAKES, *ON[loop], "-k", "unfenced and wrong", "--coord-seed", seed)
    assert reports(again) == [re.sub(r" in run \d+ of 200", "", report)]


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("loop", ON)
def test_their_corrections_pass(tmp_path, loop, pytestconfig):
    runs = "200" if pytestconfig.getoption("coord_chaos") else "10"
    output = run_pytest(tmp_path, MISTAKES, *ON[loop], "-k", "right", "--coord-chaos", runs)
    assert " 5 passed, 5 deselected" in output, output


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_guide_shows_the_example_and_its_real_report(tmp_path):
    for name in ("fastapi_scheduler.py", "test_fastapi_scheduler.py"):
        (tmp_path / name).write_text(example := (ROOT / "recipes" / name).read_text())
    guide = (ROOT / "docs/testing.md").read_text()
    (report,) = reports(run_pytest(tmp_path, "", "--runxfail", "-k", "unique_key"))
    assert report in guide, report
    walk = guide[guide.index("## From a failure to its fix") :].split("\n## ")[0]
    blocks = re.findall(r"```python\n(.*?)```", walk, re.S)
    assert blocks and all(part.strip() in example for block in blocks for part in block.split("\n\n\n"))


RUNS = """
import anyio, itertools, pytest, coordkit
from coordkit.testing.chaos import faults

log = []

async def nap():
    await anyio.sleep(1)

@pytest.fixture(scope="module")
def wide():
    log.append("wide")
    yield
    print("WIDE ENDS")

@pytest.fixture
def narrow():
    log.append("narrow")
    return []

class TestRuns:
    @pytest.mark.coord(size=1, chaos=7)
    async def test_each_is_fresh(self, coord_sim, wide, narrow):
        assert not narrow and not vars(self)
        narrow.append(1)
        self.used = True
        await coord_sim.spawn(nap).wait()

def test_their_number():
    assert log == ["wide"] + ["narrow"] * 7

@pytest.fixture(scope="class")
def four_faults():
    kinds = ["delay", "lost_reply", "delay", "lost_reply"]
    chosen = [faults.Fault(kind, 2 * at, 0.1, False) for at, kind in enumerate(kinds)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(faults, "faults_of", lambda seed: chosen if seed else [])
        yield

class TestShrinking:
    @pytest.mark.coord(chaos=2)
    async def test_needs_two(self, coord_sim, four_faults):
        lost = 0
        async with coord_sim.client() as zk:
            for number in range(8):
                try:
                    await zk.create(f"/{number}")
                except coordkit.OutcomeUnknownError:
                    lost += 1
        assert lost < 2

@pytest.mark.coord(chaos=3)
async def test_not_repeatable(coord_sim, count=itertools.count()):
    assert next(count) != 1
    await coord_sim.spawn(nap).wait()

@pytest.mark.coord(chaos=3, time_limit=5)
async def test_hangs(coord_sim):
    async with coord_sim.client() as zk, zk.watch_data("/") as values:
        while True:
            await values.next()

@pytest.mark.coord(chaos=3)
async def test_skips(coord_sim):
    pytest.skip()

@pytest.mark.coord(chaos=3)
def test_without_the_simulation(coord_ensemble): ...

@pytest.mark.coord(chaos="many")
async def test_no_number(coord_sim): ...

@pytest.mark.coord(size=1, chaos=2)
async def test_last(coord_sim):
    await coord_sim.spawn(nap).wait()
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("runs"), RUNS, *ON["trio"], "-W", "error", "--strict-markers")


def test_a_test_is_reported_once_and_only_its_function_fixtures_are_renewed(output):
    assert " 3 failed, 3 passed, 1 skipped, 2 errors" in output, output
    assert "PASSED test_user.py::test_their_number" in output and output.count("WIDE ENDS") == 1


def test_faults_that_play_no_part_are_left_out(output):
    report = reports(output)[0]
    assert "(2 of 4)" in report and "held up" not in report
    assert re.search(
        r"1. client 1, at test_user.py:\d+ in test_needs_two, during create /2: a request is", report
    )


def test_replay_is_promised_only_where_it_held(output):
    assert "a second run with it went differently" in reports(output)[1]
    assert "Replay it" not in reports(output)[1]


def test_a_hang_is_a_failure(output):
    assert "still waits after 5 virtual seconds" in output and "It needs no fault" in reports(output)[2]


def test_misuse_is_explained(output):
    assert "chaos needs the coord_sim fixture" in output and "a number of runs, not 'many'" in output
