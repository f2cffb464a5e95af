"""Random runs, and `coordkit simulate`."""

import json
import os
import subprocess
import sys
from collections import Counter

import attrs
import pytest
from click.testing import CliRunner

from coordkit.cli import main
from coordkit.store import state
from coordkit.testing.simulator.plan import Fault, Plan
from coordkit.testing.simulator.run import run_seed
from coordkit.zab import broadcast, history, leader, learner
from coordkit.zab.membership import EnsembleMembership
from tests.support.planting import Edit, plant

MUST_BE_REACHED = {
    *(fault.value for fault in Fault),
    *("DIFF", "TRUNC", "SNAP", "crash during DIFF", "crash during SNAP"),
    *("crash during reconfig", "reconfig granted", "hand-over granted", "stopped during recovery"),
    *("write acknowledged", "write with unknown outcome", "lock held", "watch fired", "session ended"),
    *("progress with members down", "session kept by pings", "container removed", "TTL node removed"),
    *("large write on slow links", "fork ended by a stop"),
    *("vacant seat", "crash during founding", "rollout"),
    *("damage noticed", "files set aside", "wrong tree mended", "recovery from a survivor", "fresh start"),
}


# Too rare to count on in a few hundred seeds, so they are looked for with plans that favour them.
AIMED_AT = {
    "crash during TRUNC": {
        "faults": (Fault.STRANDED_LEADER,),
        "voters": 3,
        "observers": 0,
        "log_cache_bytes": 1 << 20,
        "disk_latency": 0.005,
        "sync_limit": 1,
    },
    "write from an old connection": {"faults": (Fault.STALL,), "voters": 3, "fault_gap": 0.3},
}


def passing(seeds, **fixed):
    reached = Counter()
    for seed in seeds:
        result = run_seed(seed, **fixed)
        assert result.failure is None, f"coordkit simulate --seed {seed} {fixed or ''}\n{result.failure}"
        reached += result.reached
    return reached


@pytest.mark.timeout(300)
def test_the_first_seeds_pass_and_reach_every_kind_of_trouble():
    assert MUST_BE_REACHED - passing(range(200)).keys() == set()


@pytest.mark.parametrize("trouble", AIMED_AT)
def test_aimed_seeds_reach(trouble):
    assert any(passing([seed], **AIMED_AT[trouble])[trouble] for seed in range(300))


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_seeds_pass_with_tiny_windows_and_batches(monkeypatch):
    for module in (broadcast, learner):
        monkeypatch.setattr(module, "WINDOW_BYTES", 600)
    monkeypatch.setattr(broadcast, "BATCH_BYTES", 1)
    monkeypatch.setattr(state, "CHUNK_BYTES", 200)
    monkeypatch.setattr(history, "MAX_RETAINED_BYTES", 5000)
    assert passing(range(1000, 1150))["crash during SNAP"]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_seeds_pass_when_epochs_keep_running_out_of_zxids(monkeypatch):
    monkeypatch.setattr(leader, "FIRST_COUNTER", broadcast.LAST_COUNTER - 60)
    assert passing(range(2000, 2150))["write acknowledged"]


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)], env={"COLUMNS": "200"})


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    code = (
        "from coordkit.testing.simulator.run import run_seed\n"
        "for seed in range(6): print(run_seed(seed, record=True).trace.events)"
    )
    traces = {
        subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": hash_seed})
        for hash_seed in ("1", "2")
    }
    assert len(traces) == 1
    assert b"NewLeader" in traces.pop()


def test_recording_does_not_change_a_run():
    for seed in range(5):
        assert run_seed(seed, record=True).reached == run_seed(seed).reached


def test_one_seed_prints_its_plan_and_its_trace():
    result = simulate("--seed", 1, "--last", 30)
    assert result.exit_code == 0
    assert "voters=" in result.stdout
    assert run_seed(1, record=True).trace.events[-1].label in result.stdout.splitlines()[-2]
    assert result.stdout.endswith("seed 1 passed\n")


def test_a_trace_can_be_drawn():
    assert simulate("--seed", 1, "--format", "mermaid").stdout.startswith("sequenceDiagram")


@pytest.mark.slow
def test_several_processes_give_the_same_result_as_one():
    one, two = (json.loads(simulate("--seeds", 20, "--jobs", jobs, "--json").stdout) for jobs in (1, 2))
    assert (one["passed"], one["reached"]) == (20, two["reached"])


def test_a_failure_names_the_seed_that_replays_it(monkeypatch):
    plant(monkeypatch, Edit(EnsembleMembership.quorum_floor, "(len(voters) - 1) // 2", "-1"))
    many = simulate("--seeds", 15)
    assert many.exit_code == 1
    replay = simulate("--seed", many.stderr.split()[-1], "--last", 5)
    assert replay.exit_code == 1
    assert replay.stderr.splitlines()[0] in many.stdout


@pytest.mark.parametrize("arguments", ["--seed 1 --seeds 2", "--seeds 0", "--seed -1", "--jobs 0"])
def test_bad_arguments_are_refused(arguments):
    assert simulate(*arguments.split()).exit_code == 2


def test_a_member_is_published_where_it_is_again_once_its_copy_has_gone(monkeypatch):
    """If a change gives this seed another run, the second assertion says so."""
    assert run_seed(24975).failure is None
    plant(
        monkeypatch, Edit(leader.Leader.link_closed, "elif namesake.own_line not in", "elif False and 0 in")
    )
    assert "membership to settle" in run_seed(24975).failure


@pytest.mark.parametrize("seed", [10870, 27373, 36120, 42418, 44227, 46776])
def test_a_seed_that_once_failed_passes(seed):
    passing([seed])


def test_a_damaged_member_with_a_founding_that_never_committed_waits_for_an_operator(monkeypatch):
    draw = Plan.draw  # a longer storm, but not through `fixed`, which changes what else is drawn
    monkeypatch.setattr(Plan, "draw", lambda rng: attrs.evolve(draw(rng), storm=13.883914770232682))
    assert passing([56140])["lone founding set aside"] == 1
