"""What the store asks of a database. Queries are plain SQL with `?`; only the schema is a back end's own."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Transaction(Protocol):
    now: float
    """Unix time, read once the transaction has its turn, so that times follow the order of commits."""

    def run(self, sql: str, *values: object) -> list[Any]:
        """Runs one statement and returns its rows."""

    def leave_no_trace(self) -> None:
        """What has been deleted so far must also leave the database's files."""


class Database(Protocol):
    """Work runs off the event loop and may touch nothing but its transaction. Failures raise Unavailable."""

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` on one snapshot."""

    async def write(
        self,
        work: Callable[[Transaction], T],
        *,
        undo: Callable[[Transaction, T], object] | None = None,
        durable: bool = True,
    ) -> T:
        """Runs `work` as if nobody else used the database. An exception from it changes nothing.

        Cancelling the caller does not stop the work; `undo` then gets the result that nobody received.
        What is not `durable` survives a crash of the process, but perhaps not one of the machine.
        """

    def write_behind(self, work: Callable[[Transaction], object]) -> None:
        """A write for a caller that cannot wait. It goes before later work, and a failure is logged."""

    async def close(self) -> None:
        """Finishes the work that was handed in."""
