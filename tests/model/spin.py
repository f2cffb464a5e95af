"""Runs Spin on the models in this folder."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCES = sorted(HERE.glob("*.pml"))
RULES = sorted({rule for source in SOURCES for rule in re.findall(r"WITHOUT_([A-Z_]+)", source.read_text())})


def members(*numbers):
    return sum(1 << number for number in numbers)


def bounds(count, **changes):
    """For ensemble.pml. The voters may change back and forth between the first and the other ones."""
    everyone = members(*range(count))
    defaults = {
        "N": count,
        "FIRST_VOTERS": everyone,
        "OTHER_VOTERS": 0,
        "SERVING": 1,  # or else all start empty
        "RESTORED": 0,  # but for member 0
        "ELECTIONS": 1,  # that are carried out; one more is checked in every state
        "ENTRIES": 4,
        "FAULTS": 2,
        "COPIES": 1,  # faults include copies, moves and reused ids, beside lost disks
        "VICTIMS": everyone,
        "CONFIRMS": 1,  # a leader asks a quorum before it answers a sync
    }
    assert changes.keys() <= defaults.keys()
    return defaults | changes


SEARCHES = {
    "founding": bounds(3, SERVING=0, ELECTIONS=2, ENTRIES=3),
    "restoring": bounds(3, SERVING=0, RESTORED=1, ELECTIONS=2, ENTRIES=3),
    "three": bounds(3, ELECTIONS=2, ENTRIES=5),
    "growing to five": bounds(5, FIRST_VOTERS=members(0, 1, 2), OTHER_VOTERS=members(*range(5)), COPIES=0),
    "moving among five": bounds(5, FIRST_VOTERS=members(0, 1, 2), OTHER_VOTERS=members(2, 3, 4), FAULTS=1),
    "two leaders among five": bounds(
        5, FIRST_VOTERS=members(0, 1, 2), OTHER_VOTERS=members(2, 3, 4), ELECTIONS=2, ENTRIES=5, FAULTS=0
    ),
    "five": bounds(5, VICTIMS=members(0, 1, 2)),  # the leader and two others, since followers are alike
}


def _run(directory, *command):
    return subprocess.run(
        command, cwd=directory, capture_output=True, text=True, timeout=280, check=True
    ).stdout


def search(directory, model, constants, *, without=None, flags=("-O1",)):
    """Returns what the verifier prints, followed by the steps of a counterexample if there is one."""
    if not (shutil.which("spin") and shutil.which("gcc")):
        (pytest.fail if os.environ.get("COORDKIT_REQUIRE_SPIN") else pytest.skip)("needs spin and gcc")
    for source in SOURCES:
        shutil.copy(source, directory)
    constants = constants | {f"WITHOUT_{rule}": int(rule == without) for rule in RULES}
    defines = [f"-D{name}={value}" for name, value in constants.items()]
    _run(directory, "spin", *defines, "-a", model)
    _run(directory, "gcc", *flags, "-w", "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=2000", "-o", "pan", "pan.c")
    report = _run(directory, "./pan", "-E", "-w22")
    if (directory / f"{model}.trail").exists():
        report += _run(directory, "spin", *defines, "-t", "-T", model)
    return report


def is_exhaustive_and_clean(report):
    cut_short = re.search("too small|not completed|out of memory|reached -DMEMLIM", report)
    return "errors: 0" in report and not cut_short
