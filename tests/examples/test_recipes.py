"""The programs in recipes/, run as their users would run them. test_services.py has the web services."""

import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.waiting import eventually

RECIPES = Path(__file__).parents[2] / "recipes"


def output_of(process):
    output, _ = process.communicate(timeout=50)
    assert process.returncode == 0, output
    return output


@pytest.mark.slow
def test_the_demo(launch):
    output = output_of(launch("-m", "demo", stdout=PIPE))
    assert output.count("0 writes missing; worker-a holds the lock") == 3 and "in epoch 1." not in output


def test_the_example_tests(launch, tmp_path):
    for example in [*RECIPES.glob("test_*.py"), RECIPES / "fastapi_scheduler.py"]:
        (tmp_path / example.name).write_text(example.read_text())
    arguments = (
        "-m",
        "pytest",
        "--coord-chaos=20",
        "-k",
        "not unique_key",
    )  # that is the guide's, and tested with it
    assert "8 passed, 1 deselected, 1 xfailed" in output_of(
        launch(*arguments, stdout=PIPE, env={"PYTHONPATH": ""})
    )


def test_fenced_sqlite(launch):
    refusal, entries = output_of(launch("-m", "fenced_sqlite", stdout=PIPE)).splitlines()
    assert refusal.startswith("refused:") and entries == "['alice', 'bob']"


def test_config_reload(launch, coord_ensemble):
    service = launch("-m", "config_reload", coord_ensemble.hosts, stdout=PIPE, stderr=PIPE)
    assert "workers=4" in service.stdout.readline()
    with coord_ensemble.client() as zk:
        zk.create("/settings", b'{"workers": 8}')
        assert "workers=8" in service.stdout.readline()
        zk.set("/settings", b'{"workers": "many"}')
        assert "workers" in service.stderr.readline()
        coord_ensemble.crash(coord_ensemble.leader())
        zk.set("/settings", b'{"workers": 2}')
        assert "workers=2" in service.stdout.readline()


@pytest.mark.slow
def test_sharded_workers(launch, coord_ensemble, tmp_path):
    def busy_shards():
        busy = set()
        for verb, shard in lines_of(tmp_path / "log"):
            assert (shard in busy) == (verb == "stop"), f"{shard} had two owners"
            busy ^= {shard}
        return len(busy)

    def rebalanced(shares):
        eventually(lambda: len(zk.get_children("/consumers/shares")) == shares and busy_shards() == 12)

    with open(tmp_path / "log", "a") as log, coord_ensemble.client() as zk:
        zk.ensure_path("/consumers/shares")
        workers = []
        for name in "abc":
            workers.append(launch("-m", "sharded_workers", coord_ensemble.hosts, name, stdout=log))
            rebalanced(len(workers))
        workers[0].send_signal(signal.SIGINT)
        workers[0].wait(30)
        rebalanced(2)
    assert len(lines_of(tmp_path / "log")) >= 12 * 5


FAILING_SHARDS = """
import asyncio, sys, sharded_workers

async def job(shard):
    raise RuntimeError

sharded_workers.job = job
asyncio.run(sharded_workers.main(sys.argv[1], "a"))
"""


@pytest.mark.slow
def test_a_sharded_worker_survives_an_error_in_its_job(launch, coord_ensemble):
    worker = launch("-c", FAILING_SHARDS, coord_ensemble.hosts, stdout=PIPE, stderr=PIPE)
    failures = (line for line in worker.stderr if "the job failed on shard-00" in line)
    assert next(failures) == next(failures)


def lines_of(path):
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line.split() for line in whole_lines]
