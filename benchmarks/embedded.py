"""What an ensemble costs a test suite. Imports are not counted: a suite pays for them once."""

import statistics
import time

import trio
import trio.testing

import coordkit
from coordkit.testing.virtual import open_virtual_ensemble


async def _first_write_ms() -> float:
    started = time.perf_counter()
    async with coordkit.open_ensemble(3) as ensemble, ensemble.client() as zk:
        await zk.create("/first")
        return 1000 * (time.perf_counter() - started)


async def _virtual_hour_seconds() -> float:
    async with open_virtual_ensemble(3) as ensemble, ensemble.client() as zk:
        await zk.create("/alive", ephemeral=True)
        started = time.perf_counter()
        await trio.sleep(3600)
        seconds = time.perf_counter() - started
        await zk.get("/alive")  # raises if the session did not last
        return seconds


def measure(rounds: int = 5) -> dict[str, float]:
    """Medians, for three members: from opening to the first committed write, and an hour with one client."""
    writes = [trio.run(_first_write_ms) for _ in range(10 * rounds)]
    hours = [
        trio.run(_virtual_hour_seconds, clock=trio.testing.MockClock(autojump_threshold=0))
        for _ in range(rounds)
    ]
    return {"first_write_ms": statistics.median(writes), "virtual_hour_seconds": statistics.median(hours)}


if __name__ == "__main__":
    print(measure())
