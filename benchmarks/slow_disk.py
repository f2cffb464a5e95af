"""`coordkit serve` on a disk whose every sync takes 5 ms more."""

import time

from coordkit.cli import main
from coordkit.disk.files import RealFile

real_sync = RealFile.sync


def slow_sync(file):
    time.sleep(0.005)
    real_sync(file)


if __name__ == "__main__":
    RealFile.sync = slow_sync
    main()
