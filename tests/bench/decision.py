"""CPU time of one embedded decision, by the size of the policy: python -m tests.bench.decision"""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import yaml

from tests.policy.calls import THREE_CONTRACTS, call, opened, write_folder

RULES = """
deny contains "refunds over 500 go through finance" if {
	input.tool.name == "refund"
	input.arguments.amount > 500
}

approval contains "dba" if input.tool.name == "exec_sql"
"""
SIGNAL = {"tier": "low", "source": "name", "reason": "the name starts with search"}
ADDRESS = {"host": "127.0.0.1", "port": 9000}
ROUNDS, CALLS = 20, 300


def contracts(count, name="tool_{}"):
    more = {name.format(number): {"mode": "read", "network": "internal_only"} for number in range(count - 3)}
    return {"capabilities": yaml.safe_load(THREE_CONTRACTS)["capabilities"] | more}


CASES = {
    "10 contracts": (contracts(10), None, "search_docs"),
    "1,000 contracts": (contracts(1000), None, "search_docs"),
    "10 contracts and two rules": (contracts(10), RULES, "search_docs"),
    "10 contracts, unlisted tool": (contracts(10), None, "other"),
    "10 globs": (contracts(10, "tool_{}_*"), None, "tool_5_x"),
    "1,000 globs": (contracts(1000, "tool_{}_*"), None, "tool_5_x"),
}


async def main(scratch):
    async with AsyncExitStack() as stack:
        policies, best = {}, dict.fromkeys(CASES, float("inf"))
        for number, (label, (written, rules, _)) in enumerate(CASES.items()):
            folder = write_folder(scratch / str(number), written, rules)
            policies[label] = await stack.enter_async_context(opened(scratch / "cache", path=folder))
        # Interleaved, and the best round of each, so that a busy machine does not skew the ratios.
        for _ in range(ROUNDS):
            for label, policy in policies.items():
                input = call(CASES[label][2], {"query": "vpn"}, signals=[SIGNAL], upstream_address=ADDRESS)
                start = time.process_time()
                for _ in range(CALLS):
                    await policy.decide(input)
                best[label] = min(best[label], (time.process_time() - start) / CALLS)
        for label, seconds in best.items():
            print(f"{label:<32}{seconds * 1e6:6.0f} µs  {seconds / best['10 contracts']:5.2f}x")
        start = time.process_time()
        await policies["1,000 contracts"].always_refused([call(f"tool_{number}") for number in range(1000)])
        print(f"{'filtering 1,000 tools':<32}{(time.process_time() - start) * 1e3:6.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
