"""The SQLite back end: one connection on one thread, which does its work in the order handed in."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import structlog

from tollhouse.errors import Unavailable
from tollhouse.store import sqlite_file
from tollhouse.store.database import T, Transaction

# Counted from when work is handed in, so that a queue behind a stuck lock fails together.
LOCK_WAIT_SECONDS = 10.0
# Emptying the write-ahead log holds up writers while it waits for readers.
_CHECKPOINT_WAIT_SECONDS = 0.5

_Mode = Literal["read", "write", "durable"]


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.now = time.time()
        self.erases = False

    def run(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def leave_no_trace(self) -> None:
        self.erases = True


class SqliteDatabase:
    """Connects on first use, and again after any failure."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._closed = False
        # The rest belongs to that thread.
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._log_holds_erased_data = False

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.wrap_future(self._submit(work, "read"))

    async def write(
        self,
        work: Callable[[Transaction], T],
        *,
        undo: Callable[[Transaction, T], object] | None = None,
        durable: bool = True,
    ) -> T:
        outcome = self._submit(work, "durable" if durable else "write")
        try:
            return await asyncio.shield(asyncio.wrap_future(outcome))
        except asyncio.CancelledError:
            if undo:
                self.write_behind(lambda tx: outcome.exception() or undo(tx, outcome.result()))
            raise

    def write_behind(self, work: Callable[[Transaction], object]) -> None:
        if not self._closed:
            self._submit(work, "durable").add_done_callback(_log_failure)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            disconnected = self._thread.submit(self._disconnect)
            self._thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(disconnected))

    def _submit(self, work: Callable[[Transaction], T], mode: _Mode) -> Future[T]:
        if self._closed:
            raise Unavailable("the store is closed")
        return self._thread.submit(self._run, work, mode, time.monotonic() + LOCK_WAIT_SECONDS)

    def _run(self, work: Callable[[Transaction], T], mode: _Mode, deadline: float) -> T:
        try:
            connection = self._connected(deadline)
            sqlite_file.wait_for_locks(connection, deadline - time.monotonic())
            connection.execute(f"PRAGMA synchronous = {'FULL' if mode == 'durable' else 'NORMAL'}")
            with connection:
                connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
                # A newer release may have migrated the file under a running process.
                sqlite_file.schema_version(connection)
                transaction = _Transaction(connection)
                result = work(transaction)
        except (sqlite3.Error, OSError) as error:
            self._disconnect()
            cause = error.strerror if isinstance(error, OSError) else error
            raise Unavailable(f"the store {self._path} cannot be used: {cause}") from error
        if transaction.erases or self._log_holds_erased_data:
            self._empty_log(connection, _CHECKPOINT_WAIT_SECONDS if transaction.erases else 0)
        return result

    def _connected(self, deadline: float) -> sqlite3.Connection:
        # Once the file is deleted or replaced, no other process would see what this one writes.
        if self._connection and not (self._path.exists() and self._path.stat().st_ino == self._inode):
            self._disconnect()
        if self._connection is None:
            self._connection = sqlite_file.connect(self._path, deadline)
            self._inode = self._path.stat().st_ino
        return self._connection

    def _empty_log(self, connection: sqlite3.Connection, wait_seconds: float) -> None:
        """secure_delete zeroes pages, but the log keeps their earlier versions. Later work tries again."""
        self._log_holds_erased_data = True
        with suppress(sqlite3.Error):
            sqlite_file.wait_for_locks(connection, wait_seconds)
            busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            self._log_holds_erased_data = bool(busy)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _log_failure(outcome: Future[object]) -> None:
    if error := outcome.exception():
        structlog.get_logger().warning("a change to the store was lost", error=str(error))
