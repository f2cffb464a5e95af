"""The session of a process on the member's own machine, which lasts for as long as that process.

It is an ordinary session with a timeout of its own, some 25 days. A release that knows no better keeps it
that long. This one keeps it while it can see that the process lives, and otherwise for `UNSEEN_SECONDS`.
"""

LASTING_TIMEOUT_MS = 2**31 - 2  # not the largest, which other clients ask for
UNSEEN_SECONDS = 10.0
