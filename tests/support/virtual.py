"""A story against one member in virtual time, on either loop."""

import anyio
import trio.testing

from coordkit.testing.virtual import open_virtual_ensemble


def in_virtual_time(story, backend="asyncio"):
    async def main():
        async with open_virtual_ensemble(1) as ensemble:
            with anyio.fail_after(1000):
                await story(ensemble)

    options = {"clock": trio.testing.MockClock(autojump_threshold=0)} if backend == "trio" else {}
    anyio.run(main, backend=backend, backend_options=options)
