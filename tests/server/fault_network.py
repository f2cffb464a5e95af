"""Loopback proxies in front of members' ports, which hold traffic back as a partition does."""

import contextlib
from functools import partial

import trio

from coordkit.wire.framing import Inbox
from coordkit.zab.messages import MAX_HELLO_BYTES, MESSAGES

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


class Network:
    """An endpoint is a member's id or a client's name. `cuts` holds (from, to) pairs."""

    def __init__(self, nursery):
        self._nursery = nursery
        self.cuts = set()
        self._links = set()

    async def proxy(self, port, target_port, member, client=None):
        """Without a client this is the member's peer port, and each dialler names itself in its Hello."""
        carry = partial(self._carry, target_port, member, client)
        await self._nursery.start(partial(trio.serve_tcp, carry, port, host="127.0.0.1"))

    def isolate(self, endpoint, others, *, inward=True, outward=True):
        self.cuts |= {(other, endpoint) for other in others if inward}
        self.cuts |= {(endpoint, other) for other in others if outward}

    def reset_all(self):
        for scope in self._links:
            scope.cancel()

    async def _carry(self, target_port, member, dialler, near):
        with contextlib.suppress(*BROKEN):
            first = b""
            while dialler is None:
                if not (data := await near.receive_some()):
                    return
                first += data
                if frames := Inbox(MAX_HELLO_BYTES).frames(first):
                    dialler = MESSAGES.parse(frames[0]).sender
            await self._passable(dialler, member)
            async with await trio.open_tcp_stream("127.0.0.1", target_port) as far:
                await far.send_all(first)
                async with trio.open_nursery() as both:
                    self._links.add(both.cancel_scope)
                    both.start_soon(self._pump, near, far, dialler, member, both.cancel_scope)
                    both.start_soon(self._pump, far, near, member, dialler, both.cancel_scope)
                self._links.remove(both.cancel_scope)

    async def _pump(self, source, sink, sender, recipient, link):
        with contextlib.suppress(*BROKEN):
            async for data in source:
                await self._passable(sender, recipient)
                await sink.send_all(data)
        await self._passable(sender, recipient)  # news of the close is held back too
        link.cancel()

    async def _passable(self, sender, recipient):
        while (sender, recipient) in self.cuts:
            await trio.sleep(0.02)
