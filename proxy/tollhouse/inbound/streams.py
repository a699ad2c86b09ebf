"""Event streams that a client can take up again with `Last-Event-ID`."""

import asyncio
import secrets
import time
from collections import deque

from tollhouse.inbound.response import Response
from tollhouse.wire import framing
from tollhouse.wire.messages import Message

_EVENTS_KEPT = 256
_KEPT_SECONDS = 300
# Counted for each event beside its bytes, so that small ones are bounded too.
_OVERHEAD_BYTES = 2048


class Stream:
    """Keeps its latest events, which have already been scrubbed."""

    def __init__(self, streams: "Streams", session_id: str, response: Response | None) -> None:
        self.id = secrets.token_urlsafe(12)
        self.session_id = session_id
        self.response = response
        self.events: deque[tuple[int, bytes]] = deque()
        self._streams = streams
        self._last = 0
        self._delivered = 0
        self._catching_up = self._finished = False
        self._serving: asyncio.Task[None] | None = None

    @property
    def is_attached(self) -> bool:
        return self.response is not None and not self.response.ended

    async def push(self, message: Message) -> bool:
        event = self._keep(message)
        if self.response and not self._catching_up and await self.response.offer(event):
            self._delivered = self._last
        return True

    async def finish(self, reply: Message | None) -> None:
        event = self._keep(reply) if reply else b""
        self._finished = True
        if self.response and not self._catching_up:
            await self.response.end(event)

    def abandon(self) -> None:
        self._finished = True
        if self._serving:
            self._serving.cancel()

    async def serve(self, response: Response, after: int | None) -> None:
        """Sends what came after that event, or else what was never sent; then the rest as it comes."""
        self.response = response
        if self._serving:
            self._serving.cancel()
        self._serving = serving = asyncio.create_task(self._serve(response, after))
        await asyncio.wait([serving])
        await response.end()

    async def _serve(self, response: Response, after: int | None) -> None:
        position = self._delivered if after is None else after
        self._catching_up = True
        try:
            await response.write(framing.KEEP_ALIVE)
            while missed := [each for each in self.events if each[0] > position]:
                position = self._delivered = missed[-1][0]
                await response.write(b"".join(event for _, event in missed))
        finally:
            self._catching_up = False
        if not self._finished:
            await response.watch(lambda: None)

    def _keep(self, message: Message) -> bytes:
        self._last += 1
        event = framing.event(message.line, f"{self.id}.{self._last}")
        self.events.append((self._last, event))
        self._streams.grew(self, event)
        return event


class Streams:
    """All sessions' streams share one budget, and the one that has been quiet longest gives way."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget = budget_bytes
        self._size = 0
        # With the time of their last event, oldest first.
        self._streams: dict[str, tuple[Stream, float]] = {}

    def open(self, session_id: str, response: Response | None) -> Stream:
        stream = Stream(self, session_id, response)
        self._streams[stream.id] = stream, time.monotonic()
        return stream

    def find(self, session_id: str, event_id: str) -> tuple[Stream, int] | None:
        id, _, number = event_id.partition(".")
        stream, _ = self._streams.get(id, (None, 0))
        if stream and stream.session_id == session_id and number.isascii() and number.isdigit():
            return stream, int(number[:18])
        return None

    def grew(self, stream: Stream, event: bytes) -> None:
        now = time.monotonic()
        self._streams.pop(stream.id, None)
        self._streams[stream.id] = stream, now
        self._size += len(event) + _OVERHEAD_BYTES
        if len(stream.events) > _EVENTS_KEPT:
            self._drop_event(stream)
        while self._streams:
            oldest, quiet_since = next(iter(self._streams.values()))
            if self._size <= self._budget and now - quiet_since < _KEPT_SECONDS:
                break
            if oldest.events:
                self._drop_event(oldest)
            else:
                del self._streams[oldest.id]

    def _drop_event(self, stream: Stream) -> None:
        self._size -= len(stream.events.popleft()[1]) + _OVERHEAD_BYTES
