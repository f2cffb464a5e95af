"""What a member may do only when the process is its own."""

import contextlib
import sys

from coordkit.server.config import MemberConfig

SPARE_DESCRIPTORS = 1024


def raise_descriptor_limit(config: MemberConfig) -> None:
    """The usual soft limit is far below `max_connections`."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = config.max_connections + SPARE_DESCRIPTORS
        if 0 <= soft < wanted:  # "unlimited" may be -1
            with contextlib.suppress(ValueError, OSError):  # macOS has a ceiling below its hard limit
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
