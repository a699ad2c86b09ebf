"""When records reach the disk, and what happens while they cannot."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from tollhouse.audit.chain import Chain, entry
from tollhouse.errors import Unavailable

# Leaves half of the promised 100 ms for the sync itself.
SYNC_DELAY = 0.05
RETRY_DELAY = 0.25
BACKLOG_BYTES = 16 * 2**20
# A line is its record plus a signature and a place in the chain.
_LINE_OVERHEAD = 512

_log = structlog.get_logger()


class Writer:
    """Lives on one event loop. Writes happen there; syncs happen in a thread, one for all who wait."""

    def __init__(self, chain: Chain) -> None:
        self.problem: str | None = None
        self._chain = chain
        self._loop = asyncio.get_running_loop()
        # Its own thread, since the loop's shared pool can be taken up by slow name look-ups.
        self._thread = ThreadPoolExecutor(1, "audit-sync")
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._syncing: asyncio.Task[None] | None = None
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = self._room_needed = self._refused = self._dropped = 0
        self._sync_failed = self._closed = False

    def write(self, record: bytes) -> None:
        """The record is in the file when this returns. Raises Unavailable."""
        if not self._try(record):
            self._refused += 1
            raise Unavailable(self.problem)

    def write_or_keep(self, record: bytes) -> None:
        """For what has happened already and cannot be refused."""
        if self._try(record):
            return
        if self._closed:
            _log.error("a record came after the audit log was closed")
        elif self._backlog_bytes + len(record) > BACKLOG_BYTES:
            self._dropped += 1
        else:
            self._backlog.append(record)
            self._backlog_bytes += len(record)

    def synced(self) -> asyncio.Future[None]:
        """Done when all that was written so far is on disk. Raises Unavailable when awaited."""
        waiter = self._loop.create_future()
        self._waiting.append(waiter)
        self._start_sync()
        return waiter

    async def close(self) -> None:
        if self._closed:
            return
        if self._sync_failed:
            with suppress(Unavailable):
                await self.synced()
        stopped = self._try(entry("stop", {}))
        self._closed, self.problem = True, "the audit log is closed"
        try:
            await self.synced()
        except Unavailable:
            stopped = False
        if not stopped:
            _log.error("the audit log could not be closed", records_lost=len(self._backlog) + self._dropped)
        if self._timer:
            self._timer.cancel()
        self._thread.shutdown()
        self._chain.close()

    def _try(self, record: bytes) -> bool:
        if self.problem and not self._recover():
            return False
        try:
            self._chain.append(record)
        except OSError as error:
            self._room_needed = len(record)
            self._fail(error)
            return False
        self._sync_after(SYNC_DELAY)
        return True

    def _recover(self) -> bool:
        if self._closed or self._sync_failed:
            return False
        try:
            # Without this, a few free bytes would make the log look ready while every call fails.
            self._chain.check_room(
                self._backlog_bytes + self._room_needed + (len(self._backlog) + 2) * _LINE_OVERHEAD
            )
            while self._backlog:
                self._chain.append(self._backlog[0])
                self._backlog_bytes -= len(self._backlog.popleft())
            gap = {"cause": self.problem, "refused": self._refused, "dropped": self._dropped}
            self._chain.append(entry("checkpoint", {"event": "recovered", **gap}))
        except OSError:
            return False
        _log.warning("the audit log can be written again", **gap)
        self.problem, self._refused, self._dropped = None, 0, 0
        return True

    def _fail(self, error: OSError) -> None:
        if not self.problem:
            self.problem = f"the audit log cannot be written: {error.strerror}"
            _log.error("calls are refused until the audit log can be written", cause=error.strerror)
        self._sync_after(RETRY_DELAY)

    def _sync_after(self, delay: float) -> None:
        if not self._timer:
            self._timer = self._loop.call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if self._syncing:
            self._sync_after(SYNC_DELAY / 5)
        else:
            self._start_sync()

    def _start_sync(self) -> None:
        if not self._syncing:
            self._syncing = self._loop.create_task(self._sync_for_all())

    async def _sync_for_all(self) -> None:
        try:
            await self._sync_once()
            while self._waiting:
                await self._sync_once()
        finally:
            self._syncing = None
        if self.problem and not self._closed:
            self._sync_after(SYNC_DELAY if self._recover() else RETRY_DELAY)

    async def _sync_once(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            if self._sync_failed and not self._closed:
                self._chain.replace_lost_file()
            await self._loop.run_in_executor(self._thread, self._chain.sync)
            self._sync_failed = False
        except OSError as error:
            self._sync_failed = True
            self._fail(error)
            # What they wrote meanwhile may be in a file that is gone.
            waiting, self._waiting = waiting + self._waiting, []
        for waiter in waiting:
            if waiter.cancelled():
                continue
            if self._sync_failed:
                waiter.set_exception(Unavailable(self.problem))
            else:
                waiter.set_result(None)
