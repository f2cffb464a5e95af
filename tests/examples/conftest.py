import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.fixture
def launch(tmp_path):
    """Starts Python in the recipes' reach, each time in a process group that ends with the test."""
    started = []

    def launch(*arguments, env=None, **options):
        # Unbuffered, a print is several writes, and lines of processes that share a log would mix.
        environment = {**os.environ, "PYTHONPATH": str(RECIPES), "PYTHONUNBUFFERED": "", **(env or {})}
        command = [sys.executable, *map(str, arguments)]
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, process_group=0, **options)
        )
        return started[-1]

    yield launch
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
