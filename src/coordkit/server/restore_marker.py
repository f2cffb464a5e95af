"""A marker lies in the data directory until a restore or recovery is done, so half of one never serves."""

from coordkit.disk.files import Directory
from coordkit.errors import StartupError

MARKER = "restore-unfinished"
IN_PLACE_MARKER = "recovery-unfinished"  # it holds the name of the folder that has the old files


def refuse_if_marked(data: Directory, markers: tuple[str, ...] = (IN_PLACE_MARKER, MARKER)) -> None:
    for marker in markers:
        if marker in data.names():
            raise StartupError(
                f"{data.describe(marker)}: a restore or recovery was interrupted; run it again"
            )
