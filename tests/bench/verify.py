"""Time, cores and peak memory of `audit verify`, for a tenth of a million records and for a million."""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.audit.logs import call, running
from tests.bench import rig


async def add_records(state, count):
    async with running(state) as log:
        for number in range(count // 2):
            await call(log)
            if number % 100 == 0:
                await asyncio.sleep(0)


def verify(folder):
    began, peak = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, "-m", "tollhouse", "audit", "verify", folder], stdout=subprocess.DEVNULL
    ) as process:
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        cpu, seconds = sum(process.cpu_times()[:2]), time.perf_counter() - began
    assert process.returncode == 0
    return f"{seconds:.0f} s on {cpu / seconds:.1f} cores, {peak / 1e6:.0f} MB"


if __name__ == "__main__":
    print(rig.machine())
    with tempfile.TemporaryDirectory() as state:
        for more, total in ((100_000, 100_000), (900_000, 1_000_000)):
            asyncio.run(add_records(Path(state), more))
            print(f"{total:>9,} records: {verify(Path(state, 'audit'))}", flush=True)
