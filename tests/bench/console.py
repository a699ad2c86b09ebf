"""What a large log costs the console, and the calls beside it: python -m tests.bench.console [RECORDS]

The records are copies of a real call's, spread over a day. Their signatures do not match, which the index
does not look at.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from tests.e2e.console_support import AUTH, CONTRACTS, ENV, Visitor, call, facts, helpdesk
from tests.e2e.harness import Tollhouse

CALLS_PER_FILE = 30_000


def fill(tollhouse, records):
    """Returns the id of the oldest call."""
    id = facts(call(tollhouse, "search_docs", {"query": "vpn"}))["decision_id"]
    [file] = tollhouse.audit.glob("*.jsonl")
    pair = "".join(line for line in file.open() if id in line)
    first, second = (record["time"] for record in tollhouse.records(decision_id=id))
    calls, start = records // 2, datetime.now(UTC) - timedelta(days=1)
    ids = [os.urandom(16).hex() for _ in range(calls)]
    for part in range(0, calls, CALLS_PER_FILE):
        with (tollhouse.audit / f"copy-{part:09}.jsonl").open("w") as copy:
            for number in range(part, min(calls, part + CALLS_PER_FILE)):
                moment = (start + timedelta(days=number / calls)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                copy.write(pair.replace(id, ids[number]).replace(first, moment).replace(second, moment))
    return ids[0]


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - started) * 1000


def call_times(tollhouse, goes_on):
    times = []
    while goes_on(len(times)):
        times.append(timed(call, tollhouse, "search_docs", {"query": "vpn"}))
        time.sleep(0.05)
    return statistics.median(times), statistics.quantiles(times, n=20)[-1]


def cpu_ms(process):
    return sum(process.cpu_times()[:2]) * 1000


def measure(tollhouse, records):
    oldest, proxy = fill(tollhouse, records), psutil.Process(tollhouse.process.pid)
    idle, before = call_times(tollhouse, lambda count: count < 100), proxy.memory_info().rss
    visitor = Visitor(tollhouse.admin).sign_in("token-of-vic")
    print(f"first page of decisions: {timed(visitor.get, '/decisions'):.0f} ms")
    [reader] = proxy.children()

    def read_all():
        while "Still reading" in visitor.get("/decisions?period=1h").text:
            time.sleep(2)

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(timed, read_all)
        busy = call_times(tollhouse, lambda count: count < 20 or not reading.done())
    size = sum(file.stat().st_size for file in (tollhouse.folder / "state" / "console").iterdir())
    print(
        f"index: {reading.result() / 1000:.0f} s, {cpu_ms(reader) / 1000:.0f} s of CPU, {size / 1e6:.0f} MB"
    )
    print(f"a call meanwhile, over one before: median {busy[0] / idle[0]:.2f}, p95 {busy[1] / idle[1]:.2f}")
    for path in ("/", "/decisions", "/decisions?tool=helpdesk/none", f"/decisions/{oldest}", "/tools"):
        visitor.get(path)
        spent = cpu_ms(proxy), cpu_ms(reader)
        took = statistics.median(timed(visitor.get, path) for _ in range(10))
        own, others = (cpu_ms(proxy) - spent[0]) / 10, (cpu_ms(reader) - spent[1]) / 10
        print(f"{path[:30]:30} {took:5.0f} ms; CPU in the proxy {own:.0f} ms, in the reader {others:.0f} ms")
    grown = proxy.memory_info().rss - before
    print(f"the proxy grew by {grown / 1e6:.0f} MB; the reader has {reader.memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    with helpdesk() as upstreams, tempfile.TemporaryDirectory() as folder:
        config = {"upstreams": upstreams, "auth": AUTH}
        with Tollhouse(Path(folder), config, CONTRACTS, env=ENV) as running:
            measure(running, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
