"""What a small read costs on each way to one upstream."""

from contextlib import ExitStack

import uvloop

from tests.bench import rig
from tests.bench.load import Sample, memory_mb, turn

# The paths take turns, so that a busy moment on the machine hits them all.
ROUNDS, SECONDS = 5, 1
CROWD = 64


async def measure(routes):
    clients = {name: await route.clients(CROWD) for name, route in routes.items()}
    samples = {(name, count): Sample() for name in routes for count in (1, CROWD)}
    for name in routes:
        await turn(clients[name], [], seconds=SECONDS)
    for _ in range(ROUNDS):
        for (name, count), sample in samples.items():
            await turn(clients[name][:count], routes[name].pids, sample, seconds=SECONDS)
    return samples


def main():
    print(rig.machine())
    with ExitStack() as stack:
        direct = stack.enter_context(rig.server("upstream", 10))
        routes = {
            "direct (the upstream's own cost)": direct,
            "bare relay": stack.enter_context(rig.server("relay", direct.url)),
            "Tollhouse, embedded": stack.enter_context(rig.tollhouse(direct)),
            "Tollhouse, OPA server": stack.enter_context(rig.tollhouse(direct, "server")),
        }
        samples = uvloop.run(measure(routes))
        memory = {name: memory_mb(route.pids) for name, route in routes.items()}
    print(
        "\n| path | clients | CPU per call, µs | times the relay | calls/s | p50, ms | p99, ms | memory, MB |"
    )
    print("| --- " * 8 + "|")
    for (name, count), each in samples.items():
        ratio = each.cpu_us / samples["bare relay", count].cpu_us
        latency = f"{each.percentile_ms(50):.2f} | {each.percentile_ms(99):.2f}"
        cost = f"{each.cpu_us:.0f} | {ratio:.2f} | {each.per_second:.0f}"
        print(f"| {name} | {count} | {cost} | {latency} | {memory[name]:.0f} |")


if __name__ == "__main__":
    main()
