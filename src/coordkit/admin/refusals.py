"""The protocol refuses with a bare code. These errors say what an operator can do about it."""

import contextlib
from collections.abc import Iterator

from coordkit.errors import NoAuthError, UnimplementedError

# A new leader serves before every follower has rejoined, so "not in sync" is believed only after this long.
RESYNC_SECONDS = 0.5


@contextlib.contextmanager
def explained(task: str) -> Iterator[None]:
    try:
        yield
    except NoAuthError:
        raise NoAuthError(
            None, f"{task} needs authority: log in as a user in the members' super_digests"
        ) from None
    except UnimplementedError:
        raise UnimplementedError(None, f"{task} needs a coordkit ensemble, and this is not one") from None
