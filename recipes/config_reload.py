"""A service that follows its settings without a restart. A bad value is logged, and the last good one stays.

python config_reload.py 127.0.0.1:2181
coordkit create /settings '{"workers": 8}'
"""

import asyncio
import dataclasses
import sys

import coordkit


@dataclasses.dataclass(frozen=True)
class Settings:
    workers: int = 4
    greeting: str = "hello"


async def main(hosts):
    async with coordkit.connect(hosts) as zk:
        node = zk.typed("/settings", Settings, default=Settings())
        async with node.watch() as updates:
            async for settings in updates:  # the current value first, then each change
                print(settings, flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
