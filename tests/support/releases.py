"""The source of earlier releases, from git, to run beside this one."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

COMMITS = {"0.1.0": "35511a4", "0.2.0": "418082f"}


def released_source(version, directory):
    """Unpacks the release below `directory`, and returns what to put in PYTHONPATH."""
    command = ["git", "archive", COMMITS[version], "src"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, timeout=60)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {COMMITS[version]}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        for file in filter(tarfile.TarInfo.isfile, tar):
            (directory / file.name).parent.mkdir(parents=True, exist_ok=True)
            (directory / file.name).write_bytes(tar.extractfile(file).read())
    return directory / "src"
