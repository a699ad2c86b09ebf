"""Held calls wait here. One query looks for answers on behalf of them all."""

import asyncio
from contextlib import suppress

from tollhouse.errors import Unavailable
from tollhouse.store import Store, TicketTables

POLL_SECONDS = 0.15


class Holds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[asyncio.Event, str] = {}
        self._poller: asyncio.Task[None] | None = None
        self.ended = False

    async def wait(self, ticket_id: str, seconds: float) -> None:
        """Returns when the ticket may have changed, or the time is up."""
        woken = asyncio.Event()
        self._waiting[woken] = ticket_id
        if self._poller is None:
            self._poller = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await woken.wait()
        finally:
            del self._waiting[woken]
            if not self._waiting and self._poller:
                self._poller.cancel()
                self._poller = None

    def wake(self, ticket_id: str) -> None:
        for woken, awaited in self._waiting.items():
            if awaited == ticket_id:
                woken.set()

    def end(self) -> None:
        self.ended = True
        for woken in self._waiting:
            woken.set()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            waiting = list(self._waiting.items())
            # A store that is still down when the hold ends fails the call then.
            with suppress(Unavailable):
                undisturbed = await self._store.read_tickets(TicketTables.undisturbed)
                for woken, ticket_id in waiting:
                    if ticket_id not in undisturbed:
                        woken.set()
