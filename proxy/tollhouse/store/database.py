"""What the back ends share: one connection on one thread, which does its work in the order handed in."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, Protocol, TypeVar

import structlog

from tollhouse.errors import Unavailable

T = TypeVar("T")
Mode = Literal["read", "write", "durable"]

# The scopes of writes. Rate limits and keys have one for each principal.
EVERYTHING = "*"
TICKETS_AND_LABELS = "tickets and labels"


class Unreachable(Unavailable):
    """The database's server does not serve now, and may later with no change to the config."""


class Transaction(Protocol):
    now: float
    """The database's Unix time, read once the transaction has its turn."""

    def run(self, sql: str, *values: object) -> list[Any]:
        """Runs one statement, with `?` for each value, and returns its rows."""

    def leave_no_trace(self) -> None:
        """What has been deleted so far should also leave the database's files."""


class Database(ABC):
    """Work runs off the event loop and may touch nothing but its transaction. Failures raise Unavailable.

    A back end connects on first use, and again after any failure.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._closed = False

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` on one snapshot."""
        return await asyncio.wrap_future(self._submit(work, "read", EVERYTHING))

    async def write(
        self,
        scope: str,
        work: Callable[[Transaction], T],
        *,
        undo: Callable[[Transaction, T], object] | None = None,
        durable: bool = True,
    ) -> T:
        """Runs `work` while no other write has the same scope, or EVERYTHING. An exception changes nothing.

        Cancelling the caller does not stop the work; `undo` then gets the result that nobody received.
        What is not `durable` survives a crash of the process, but perhaps not one of the database's machine.
        """
        outcome = self._submit(work, "durable" if durable else "write", scope)
        try:
            return await asyncio.shield(asyncio.wrap_future(outcome))
        except asyncio.CancelledError:
            if undo:
                self.write_behind(scope, lambda tx: outcome.exception() or undo(tx, outcome.result()))
            raise

    def write_behind(self, scope: str, work: Callable[[Transaction], object]) -> None:
        """A write for a caller that cannot wait. It goes before later work, and a failure is logged."""
        if not self._closed:
            self._submit(work, "durable", scope).add_done_callback(_log_failure)

    async def close(self) -> None:
        """Finishes the work that was handed in."""
        if not self._closed:
            self._closed = True
            disconnected = self._thread.submit(self._disconnect)
            self._thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(disconnected))

    def _submit(self, work: Callable[[Transaction], T], mode: Mode, scope: str) -> Future[T]:
        if self._closed:
            raise Unavailable("the store is closed")
        return self._thread.submit(self._transact, work, mode, scope, time.monotonic())

    @abstractmethod
    def _transact(self, work: Callable[[Transaction], T], mode: Mode, scope: str, handed_in: float) -> T:
        """`handed_in` is on the monotonic clock: a queue behind a stuck database must fail together."""

    @abstractmethod
    def _disconnect(self) -> None: ...


def _log_failure(outcome: Future[object]) -> None:
    if error := outcome.exception():
        structlog.get_logger().warning("a change to the store was lost", error=str(error))
