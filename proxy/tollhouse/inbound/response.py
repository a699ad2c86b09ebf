"""One HTTP response: a JSON body, unless something has to be said before the answer is known."""

import asyncio
from collections.abc import Callable, Sequence

from starlette.types import Receive, Send

from tollhouse.wire.framing import KEEP_ALIVE

Headers = Sequence[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]
# Under the idle timeouts of common load balancers.
_KEEP_ALIVE_SECONDS = 15
# A notification waits this long for a client that does not read. Others may share its upstream's process.
_PATIENCE_SECONDS = 2


class Response:
    def __init__(self, receive: Receive, send: Send, accept: str = "") -> None:
        self.headers: Headers = ()
        self.may_stream = "text/event-stream" in accept or "*/*" in accept
        self.streaming = False
        self.ended = False
        self._must_stream = self.may_stream and "json" not in accept and "*/*" not in accept
        self._receive = receive
        self._send = send
        self._behind = False

    async def whole(self, status: int, body: bytes = b"") -> None:
        self.ended = True
        headers = [(b"content-length", b"%d" % len(body)), *self.headers, *([_JSON] if body else ())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def prefers_stream(self, status: int) -> bool:
        return self.streaming or (self._must_stream and status == 200)

    async def write(self, events: bytes) -> None:
        """Waits while the client does not read."""
        if self.ended:
            return
        if not self.streaming:
            self.streaming = True
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": [*_STREAM, *self.headers]}
            )
        await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def offer(self, events: bytes) -> bool:
        """Like `write`, but gives up on a client that has stopped reading, so that nothing piles up."""
        if self.ended or not self.may_stream:
            return False
        try:
            async with asyncio.timeout(0 if self._behind else _PATIENCE_SECONDS):
                await self.write(events)
        except TimeoutError:
            self._behind = True
        else:
            self._behind = False
        return not self._behind

    async def end(self, events: bytes = b"") -> None:
        await self.write(events)
        if not self.ended:
            self.ended = True
            await self._send({"type": "http.response.body", "body": b""})

    async def watch(self, on_leave: Callable[[], None]) -> None:
        """Keeps the connection alive until it ends."""
        while True:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                await self.offer(KEEP_ALIVE)
        if not self.ended:
            self.ended = True
            on_leave()
