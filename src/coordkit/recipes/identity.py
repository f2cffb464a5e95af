"""The name under which others see a contender that was given none."""

import functools
import os
import socket
import sys


def default_identifier() -> str:
    """HOST:PID:PROGRAM. Ask at each use, since a recipe may be made before a fork."""
    return _of_process(os.getpid())


@functools.cache
def _of_process(pid: int) -> str:
    folder, program = os.path.split(next(iter(getattr(sys, "argv", ())), ""))
    if program == "__main__.py":  # python -m
        program = os.path.basename(folder)
    if program in ("", "-", "-c", "-m"):
        program = "python"
    return f"{socket.gethostname()}:{pid}:{program}".encode(errors="replace").decode()
