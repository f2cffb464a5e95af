"""Consumers and replicas of release 0.2.0, in a process beside ours."""

import collections
import contextlib
import os
import subprocess
import sys
import time

import pytest

from tests.support.releases import released_source

pytestmark = pytest.mark.slow

CONSUMER = """
queue = zk.queue("/q")
try:
    while True:
        with queue.get(timeout=2) as item:
            print(int(item.value), flush=True)
except coordkit.LockTimeout:
    pass
"""
REPLICA = """
for _ in range(2):
    schedule = zk.schedule("/job", "* * * * * *", missed="all")
    schedule.run(lambda firing: (print(int(firing.due.timestamp()), flush=True), schedule.cancel()))
    assert schedule.history()
"""


@contextlib.contextmanager
def old_program(text, hosts, directory):
    start = "import sys, coordkit\nzk = coordkit.sync.connect(sys.argv[1])\nprint(flush=True)\n"
    environment = {**os.environ, "PYTHONPATH": str(released_source("0.2.0", directory))}
    command, printed = [sys.executable, "-c", start + text, hosts], []
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield printed
            printed += map(int, process.stdout)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_no_item_is_lost_or_acknowledged_twice(hosts, zk, tmp_path):
    queue, ours = zk.queue("/q", attempts=2), []

    def work(item):
        if int(item.value) % 7 == 0:
            raise KeyError
        ours.append(int(item.value))

    runners = [queue.start(work) for _ in range(2)]
    with old_program(CONSUMER, hosts, tmp_path) as theirs:
        queue.put_all([b"%d" % n for n in range(100)])
        queue.put_all([b"%d" % n for n in range(100, 110)], delay=0.1)
    deadline = time.monotonic() + 20
    while queue.size() and time.monotonic() < deadline:
        time.sleep(0.05)
    for runner in runners:
        runner.stop()
    dead = [int(item.value) for item in queue.dead()]
    assert ours and theirs and collections.Counter([*ours, *theirs, *dead]) == dict.fromkeys(range(110), 1)


def test_no_firing_is_lost_or_doubled(hosts, zk, tmp_path):
    ours = []

    def lead_once():
        schedule = zk.schedule("/job", "* * * * * *", missed="all")
        schedule.run(lambda firing: (ours.append(int(firing.due.timestamp())), schedule.cancel()))

    lead_once()
    with old_program(REPLICA, hosts, tmp_path) as theirs:
        lead_once()
        lead_once()
    lead_once()
    assert sorted(ours + theirs) == list(range(ours[0], ours[0] + 6))
    assert [run.outcome for run in zk.schedule("/job").history()] == ["done"] * 6
