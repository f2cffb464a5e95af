"""The ensemble's time, which is the only one that all replicas agree on."""

from math import inf

from coordkit.client.exactly_once import check_ancestors
from coordkit.client.fence import fenced_by
from coordkit.client.session import Session
from coordkit.errors import NoNodeError

# Clocks drift and are set, so whoever waits for a time reads it this often.
READS_CLOCK_EVERY = 10.0


async def ensemble_ms(session: Session, path: str, deadline: float = inf) -> int:
    """The time of a write to an empty node of the recipe's own, which is created if need be."""
    requests = session.requests
    with fenced_by(()):  # it overwrites nothing
        while True:
            try:
                return (await session.call(requests.set(path, b"").repeating(), deadline)).mtime
            except NoNodeError:
                await session.call_all(parents := requests.create_ancestors(path), deadline)
                check_ancestors(parents)
