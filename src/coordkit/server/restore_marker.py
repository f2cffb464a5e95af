"""A restore keeps a marker in the data directory until it is done, so that half of one never serves."""

from coordkit.disk.files import Directory
from coordkit.errors import StartupError

MARKER = "restore-unfinished"


def refuse_if_marked(data: Directory) -> None:
    if MARKER in data.names():
        raise StartupError(f"{data.describe(MARKER)}: a restore or recovery was interrupted; run it again")
