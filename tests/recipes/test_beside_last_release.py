"""Our recipes beside the clients and the members of 0.2.0."""

import ast
import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import coordkit
from tests.support.processes import ProcessEnsemble
from tests.support.releases import released_source
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

EVALUATE_LINES = """
import sys, threading, coordkit
assert coordkit.__version__.startswith("0.2")
with coordkit.sync.connect(sys.argv[1], timeout=6) as zk:
    for line in sys.stdin:
        print(repr(eval(line)), flush=True)
"""

# Who holds, and who must then stay out.
MEETINGS = [
    ("zk.lock(path)", "zk.lock(path)"),
    ("zk.read_lock(path)", "zk.write_lock(path)"),
    ("zk.write_lock(path)", "zk.read_lock(path)"),
    ("zk.election(path)", "zk.election(path)"),
    ("zk.lease(path, 60)", "zk.lease(path, 60)"),
    ("zk.semaphore(path)", "zk.semaphore(path)"),
    ("(zk.queue(path).put(b''), zk.queue(path).get())[1]", "zk.queue(path).get()"),
]


class Program:
    """Evaluates Python in this release, or with `source` in another."""

    def __init__(self, stack, hosts, source=None):
        self._process = None
        if source is None:
            self._names = {"zk": stack.enter_context(coordkit.sync.connect(hosts, timeout=6))}
            self._names["threading"] = threading
            return
        self._process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-c", EVALUATE_LINES, hosts],
                env=os.environ | {"PYTHONPATH": str(source)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(self._process.kill)

    def __call__(self, expression):
        if self._process is None:
            return eval(expression, self._names)
        print(expression, file=self._process.stdin, flush=True)
        return ast.literal_eval(self._process.stdout.readline())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return released_source("0.2.0", tmp_path_factory.mktemp("release"))


@pytest.fixture
def programs(hosts, zk, source):
    with contextlib.ExitStack() as stack:
        yield Program(stack, hosts, source), Program(stack, hosts)


def start_released(ensemble, source, *members):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(source))
        ensemble.start(*members)


def check_exclusion(first, second, root):
    for index, (holder, trier) in enumerate(MEETINGS):
        for program in (first, second):
            program(f"(path := '{root}/{index}')")
        assert first(f"bool(held := {holder}.acquire(blocking=False))")
        assert second(f"{trier}.acquire(blocking=False)") is None
        assert first("held.release()")
        assert second(f"{trier}.acquire(timeout=20).release()")


def test_each_hold_excludes_the_other_releases(programs):
    check_exclusion(*programs, "/old-first")
    check_exclusion(*reversed(programs), "/new-first")


@pytest.mark.parametrize("recipe", ["zk.lock('/line')", "zk.semaphore('/line')"])
def test_a_long_mixed_line_loses_no_update(programs, zk, recipe):
    zk.create("/plain", b"0")
    increment = "zk.set('/plain', b'%d' % (int(zk.get('/plain')[0]) + 1))"
    adds = "zk.counter('/n').add(), zk.typed('/n', int).update(lambda n: n + 1)"
    work = f"lambda: ({recipe}.run(lambda: {increment}), {adds})"
    run = (
        f"[t.join() for t in [t.start() or t for t in [threading.Thread(target={work}) for _ in range(20)]]]"
    )
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda program: program(run), programs))
    assert (zk.get("/plain", linearizable=True)[0], zk.counter("/n").get()) == (b"40", 80)


def test_the_two_meet_in_every_other_recipe(programs, zk):
    for key, (first, second) in enumerate([programs, programs[::-1]]):
        assert first(f"(once := zk.once('/once', key='{key}')).__enter__()")
        work = f"lambda: ran.append(zk.once('/once', key='{key}').run(int))"
        second(f"(ran := []) or threading.Thread(target={work}).start()")
        eventually(lambda key=key: len(zk.get_children(f"/once/running/{key}")) == 2)
        first("once.__exit__(None, None, None)")
        assert eventually(lambda second=second: second("ran")) == [False]

    for name, program in zip("ab", programs, strict=True):
        program(f"bool(zk.group('/group').join('{name}').acquire())")
        program("bool(shares := [[]])")
        work = "lambda share: (shares.append(share.items), share.wait_lost(), shares.append([]))"
        program("bool(partitioner := zk.partitioner('/shards', list('wxyz')))")
        program(f"threading.Thread(target=partitioner.run, args=[{work}], daemon=True).start()")
    assert [program("zk.sync() and sorted(zk.group('/group').members())") for program in programs] == [
        ["a", "b"]
    ] * 2
    eventually(lambda: sorted(program("shares[-1]") for program in programs) == [["w", "y"], ["x", "z"]])
    for program in programs:
        program("partitioner.cancel()")
    with ThreadPoolExecutor() as pool:
        rounds = pool.map(lambda program: program("zk.double_barrier('/round', 2).run(lambda: 7)"), programs)
        assert list(rounds) == [7, 7]


def test_a_barrier_that_one_release_closes_holds_the_other_back(programs):
    for closer, waiter in (programs, programs[::-1]):
        closer("zk.barrier('/gate').create()")
        assert waiter("zk.barrier('/gate').wait(0.1)") is False
        work = "lambda: passed.append(zk.barrier('/gate').wait())"
        waiter(f"(passed := []) or threading.Thread(target={work}).start()")
        assert closer("zk.barrier('/gate').remove()")
        assert eventually(lambda waiter=waiter: waiter("passed")) == [True]


@pytest.mark.parametrize("order", [1, -1], ids=["old first", "new first"])
def test_a_firing_of_one_release_keeps_the_others_from_starting(programs, zk, order):
    first, second = programs[::order]
    for program in (first, second):
        program("bool((fired := [], over := threading.Event(), job := zk.schedule('/job', '* * * * * *')))")
        work = "lambda firing: (fired.append(firing.due.timestamp()), over.wait(30), job.cancel())"
        program(f"threading.Thread(target=job.run, args=[{work}], daemon=True).start()")
        [due] = eventually(lambda: first("fired"))
    eventually(lambda: len(zk.get_children("/job/leader")) == 2)
    eventually(lambda: time.time() > due + 2)  # so the next firing is overdue
    assert second("fired") == []
    first("over.set()")
    assert eventually(lambda: second("fired"))[0] >= due
    second("over.set()")


def test_one_client_follows_an_upgrade_and_the_way_back(source, tmp_path):
    def add_one():
        eventually(lambda: zk.connected)
        return zk.counter("/n").add()

    def rules():
        return 3 if zk.sync() and zk._session.requests.extended else 2

    with ProcessEnsemble(tmp_path, 1, autostart=False) as ensemble, contextlib.ExitStack() as stack:
        start_released(ensemble, source, 1)
        check_exclusion(Program(stack, ensemble.hosts, source), Program(stack, ensemble.hosts), "/old-member")
        zk = stack.enter_context(coordkit.sync.connect(ensemble.hosts, timeout=60))
        assert (add_one(), rules()) == (1, 2)

        ensemble.terminate(1)
        ensemble.start(1)
        eventually(lambda: rules() == 3)
        held = zk.lock("/line").acquire()
        assert add_one() == 2

        ensemble.terminate(1)
        ensemble.configure(1, ["coordkit.rulesVersion=2"])
        ensemble.start(1)
        eventually(lambda: rules() == 2 and list(ensemble.data_dir(1).glob("snapshot.*[0-9]")))
        ensemble.terminate(1)
        start_released(ensemble, source, 1)
        assert add_one() == 3
        assert held.release()
        assert zk.get_children("/line") == []


def test_a_request_made_for_the_extensions_is_made_again_for_a_member_without_them(source, tmp_path):
    with ProcessEnsemble(tmp_path, 1, autostart=False) as ensemble, ThreadPoolExecutor() as pool:
        start_released(ensemble, source, 1)
        with coordkit.sync.connect(ensemble.hosts, timeout=60) as zk:
            ensemble.terminate(1)
            eventually(lambda: not zk.connected)
            zk._session.requests.extended = True  # as if its last member had had them
            work = [pool.submit(zk.lock("/lock").run, lambda: 7), pool.submit(zk.counter("/n").add)]
            eventually(lambda: len(zk._session.machine.pipeline.queued) == 2)
            start_released(ensemble, source, 1)
            assert [future.result(30) for future in work] == [7, 1]
        assert "unknown or malformed" not in ensemble.log_file(1).read_text()
