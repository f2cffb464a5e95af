"""The async client."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Unpack

from coordkit.client.opening import DEFAULT_HOSTS, ClientOptions, first_connection, open_session
from coordkit.client.operations import Operations


class Client(Operations):
    """A session with an ensemble. Get one from `connect`."""


@contextlib.asynccontextmanager
async def connect(
    hosts: str | Sequence[str] = DEFAULT_HOSTS, **options: Unpack[ClientOptions]
) -> AsyncIterator[Client]:
    """Open a session with coordkit or Apache ZooKeeper, and end it when the block ends."""
    async with open_session(hosts, options) as session:
        await first_connection(session, options)
        yield Client(session)
