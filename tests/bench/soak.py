"""100,000 calls from 200 clients: no error, no lost record, and flat memory."""

import sys
from collections import Counter

import orjson
import uvloop

from tests.bench import rig
from tests.bench.load import memory_mb, turn
from tests.e2e.harness import cli

CALLS, CLIENTS, STEPS = 100_000, 200, 10
# From the end of the second step, by which every buffer has its working size.
ALLOWED_GROWTH = 1.05


async def soak(route):
    """Every tenth call is a write, which is synced first. A wrong answer raises."""
    clients, memory = await route.clients(CLIENTS), []
    for step in range(1, STEPS + 1):
        await turn(clients, [], calls=CALLS // STEPS * 9 // 10)
        await turn(clients, [], calls=CALLS // STEPS // 10, tool="create_note")
        memory.append(memory_mb(route.pids))
        print(f"{step * CALLS // STEPS:>7} calls  {memory[-1]:.1f} MB", flush=True)
    return memory


def main():
    print(rig.machine())
    with rig.server("upstream", 10) as upstream, rig.tollhouse(upstream) as route:
        memory = uvloop.run(soak(route))
        route.tollhouse.stop()
        kinds = Counter(
            orjson.loads(line)["rec"]["kind"]
            for file in route.tollhouse.audit.glob("*.jsonl")
            for line in file.open("rb")
        )
        verified = cli("audit", "verify", route.tollhouse.audit).returncode == 0
    decisions, outcomes = kinds["decision"], kinds["outcome"]
    met = [
        rig.verdict(f"{decisions} decision and {outcomes} outcome records", decisions == outcomes == CALLS),
        rig.verdict("the log verifies", verified),
        rig.verdict(
            f"memory went from {memory[1]:.1f} to {memory[-1]:.1f} MB",
            memory[-1] <= memory[1] * ALLOWED_GROWTH,
        ),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
