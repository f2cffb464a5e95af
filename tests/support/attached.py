"""Attached members and their attachers, as real processes."""

import contextlib
import os
import subprocess
import sys

import psutil

import coordkit
from tests.support.waiting import eventually

HOLD = """
with zk.lock("/job") as held:
    print("held")
    for line in sys.stdin:
        zk.sync("/")  # a write on the connection to a killed member would have an unknown outcome
        held.check()
        zk.set("/job", b"", guard=held)
        print("still held")
"""


def members_of(directory):
    """The member processes of a directory, or of any below it."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "name"])
        if (line := process.info["cmdline"] or [])[2:4] == ["-m", "coordkit.embed.attach.member_process"]
        and (line[4] + "/").startswith(f"{os.path.realpath(directory)}/")
    ]


def member_of(directory, other_than=None):
    """The one that has the data, and none that is on its way in or lost the race."""

    def has_data(process):
        with contextlib.suppress(psutil.Error):
            return any(os.path.basename(file.path) == "lock" for file in process.open_files())

    (member,) = eventually(lambda: [m for m in members_of(directory) if m != other_than and has_data(m)])
    return member


def holder(start, *place, **options):
    process = start(HOLD, *place, **options)
    assert process.stdout.readline() == "held\n"
    return process


def still_holds(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline() == "still held\n"


def is_free(zk, wait=0.3):
    with contextlib.suppress(coordkit.LockTimeout), zk.lock("/job", timeout=wait):
        return True
    return False


def alone(directory, **settings):
    return coordkit.MemberConfig(**{"id": 1, "peers": {1: "127.0.0.1:0"}, "data_dir": directory} | settings)


@contextlib.contextmanager
def attachers(directory):
    """Gives a function that runs a program with `zk` attached. Members below `directory` end too."""
    with contextlib.ExitStack() as stack:

        def start(program, place=None, *, before="", options="", **popen):
            place = place or repr(str(directory))
            head = (
                f"{before}\nimport coordkit, os, sys, time\nzk = coordkit.sync.attach({place}, {options})\n"
            )
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            command = [sys.executable, "-u", "-c", head + program]
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes | popen))
            stack.callback(process.kill)
            return process

        yield start
    for member in members_of(directory):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
