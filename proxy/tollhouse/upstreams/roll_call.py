"""Ask several upstreams at once, without letting one keep the answer waiting."""

import asyncio
from collections.abc import Mapping
from typing import Any

import structlog

from tollhouse.upstreams.upstream import Upstream

log = structlog.get_logger()

# Enough for one that has recovered to be heard at once.
_LAGGING_SECONDS = 0.1


async def roll_call(asking: Mapping[Upstream, asyncio.Task[Any]]) -> None:
    """Returns when each has ended, or has used up its patience. The late ones go on."""
    await asyncio.gather(*(_wait(upstream, task) for upstream, task in asking.items()))


async def _wait(upstream: Upstream, task: asyncio.Task[Any]) -> None:
    await asyncio.wait([task], timeout=_LAGGING_SECONDS if upstream.lagging else upstream.patience_seconds)
    if not task.done() and not upstream.lagging:
        log.warning("slow to answer; the others go ahead without it", upstream=upstream.name)
        upstream.lagging = True

    def heard(_: object) -> None:
        upstream.lagging = upstream.lagging and not answered(task)

    task.add_done_callback(heard)


def answered(task: asyncio.Task[Any]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is None
