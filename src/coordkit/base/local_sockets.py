"""Calling a socket that is found by its path, and is for this user alone.

Where it has a secret (see `system.listen_at`), the caller sends the first half and the listener answers with
the second. So neither talks to another user, not even to one who has taken the port of a listener that died.
"""

import socket

from coordkit.base import system


def halves(secret: bytes) -> tuple[bytes, bytes]:
    return secret[: len(secret) // 2], secret[len(secret) // 2 :]


async def connect(path: str) -> socket.socket:
    """Raises FileNotFoundError, ConnectionError or BlockingIOError if nobody takes the call."""
    connection, target, secret = system.dial(path)
    if not secret:
        return connection
    import hmac  # only here, since every attacher and member loads this module as it starts

    from coordkit.base import waiting

    try:
        await waiting.connect(connection, target)
        question, answer = halves(secret)
        await waiting.send_all(connection, question)
        if not hmac.compare_digest(await waiting.receive(connection, len(answer)), answer):
            raise ConnectionRefusedError(f"the listener at {path} has gone")
    except BaseException:
        connection.close()
        raise
    return connection
