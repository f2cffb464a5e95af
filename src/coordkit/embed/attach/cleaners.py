"""Keeps the cleaners of /tmp and the like away from a directory that is in use."""

import contextlib
import os
import time
from pathlib import Path
from typing import NoReturn

from coordkit.base.system import share_folder

REFRESH_SECONDS = 3600
_OUR_FILES = ("identity", "lock", "log.[0-9]*", "snapshot.[0-9]*", "member.log", "attach/*")


def keep_cleaners_away(*folders: Path) -> NoReturn:
    """systemd's passes over a folder that is locked. The others go by the times of its files alone."""
    for folder in folders:
        with contextlib.suppress(OSError):
            share_folder(folder)
    while True:
        for folder in folders:
            for pattern in _OUR_FILES:
                with contextlib.suppress(OSError):
                    for path in folder.glob(pattern):
                        os.utime(path)
        time.sleep(REFRESH_SECONDS)
