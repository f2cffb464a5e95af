"""The file by which a data directory promises to keep each lasting session for as long as its process lives.

A client looks for it whenever it relies on such a session. Whoever cannot keep the promise withdraws it
first. Its name is random, so a later promise does not pass for the one that was broken.
"""

import os
from pathlib import Path

_FOLDER, _SUFFIX = "attach", ".lasting"


def _promises(data_dir: str | os.PathLike[str]) -> list[Path]:
    return sorted(Path(data_dir, _FOLDER).glob(f"*{_SUFFIX}"))


def make(data_dir: str | os.PathLike[str]) -> str:
    """Returns the file's name. A promise that stands is kept."""
    if not _promises(data_dir):
        Path(data_dir, _FOLDER, os.urandom(8).hex() + _SUFFIX).touch(0o600)
    return _promises(data_dir)[0].name


def withdraw(data_dir: str | os.PathLike[str]) -> None:
    for promise in _promises(data_dir):
        promise.unlink(missing_ok=True)
