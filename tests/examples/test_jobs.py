"""The programs in recipes/ that run jobs, and the test that docs/jobs.md shows."""

import json
import re
import runpy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
import trio

from coordkit import sync
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


async def test_the_documented_test(coord_sim, tmp_path):
    (example,) = (
        block
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/jobs.md").read_text(), re.DOTALL)
        if "coord_sim" in block
    )
    exec(example, names := {"datetime": datetime, "UTC": UTC, "trio": trio})
    await names["test_the_report"](coord_sim)


@pytest.mark.slow
def test_two_copies_of_the_nightly_job_catch_up_once(launch, tmp_path):
    recipe = runpy.run_path(ROOT / "recipes/nightly_job.py")
    with sync.attach(tmp_path / "data") as zk:
        last_week = int((datetime.now(UTC) - timedelta(days=7)).timestamp())
        zk.create(
            "/jobs/report/history", json.dumps({"through": last_week, "runs": []}).encode(), makepath=True
        )
        copies = [launch("-m", "nightly_job") for _ in range(2)]
        election, schedule = zk.election("/jobs/report/leader"), recipe["nightly"](zk)
        eventually(lambda: len(election.contenders()) == 2, "both stand")
        eventually(lambda: [run.outcome for run in schedule.history()] == ["missed", "done"], "one reports")
        for left, copy in zip((1, 0), copies, strict=True):
            copy.kill()
            eventually(lambda left=left: len(election.contenders()) == left, "it has gone")
    assert re.fullmatch(r"report for [-\d]{10}\n", (tmp_path / "reports.log").read_text())


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_celery_has_one_beat_which_moves(launch, tmp_path):
    def beats():
        found = {
            copy: child
            for copy in copies
            if copy.poll() is None
            for child in psutil.Process(copy.pid).children(recursive=True)
            if is_beat(child)
        }
        assert len(found) <= 1
        return found

    def is_beat(process):
        try:
            return process.cmdline()[-1:] == ["beat"]
        except psutil.NoSuchProcess:
            return False

    def ticks():
        return log.read_text().count("tick")

    (log := tmp_path / "ticks.log").touch()
    with sync.attach(tmp_path / "data") as zk:
        launch("-m", "celery", "-A", "celery_beat", "worker", "--pool", "solo")
        copies = [launch("-m", "celery_beat") for _ in range(2)]
        eventually(lambda: len(zk.election("/beat").contenders()) == 2 and ticks(), "the worker ticks")
        ((leader, beat),) = beats().items()
        leader.kill()
        leader.wait()
        eventually(beats, "the other starts a beat")
        assert not beat.is_running()
        for message in (tmp_path / "broker").iterdir():
            message.unlink(missing_ok=True)
        before = ticks()
        eventually(lambda: ticks() > before + 1, "the worker ticks again")
