"""A conversation with an upstream that outlasts crashes and restarts, and the seats of those who share it."""

import asyncio
from collections.abc import Awaitable, Callable

from tollhouse.errors import Unavailable
from tollhouse.upstreams.dialer import Dialer
from tollhouse.upstreams.exchange import Chores, Exchange, Link, Origin, Sink, decline, own_id, refusal_of
from tollhouse.upstreams.streamable import SessionLost
from tollhouse.wire import messages, protocol
from tollhouse.wire.messages import Message, object_in

# Long, because `npx` and `uvx` download a server when it first starts.
_GREETING_SECONDS = 120


class Line:
    """With `hello` it speaks the session era, and repeats the handshake on each new link."""

    def __init__(
        self,
        name: str,
        dialer: Dialer,
        subject: str,
        hello: Message | None,
        *,
        shared: bool,
        between_principals: bool,
    ) -> None:
        self.seats: set[Seat] = set()
        self._name = name
        self._dialer = dialer
        self._subject = subject
        self._hello = hello
        self._shared = shared
        self._between_principals = between_principals
        self._link: Link | None = None
        self._greeting: Message | None = None
        self._opening: asyncio.Task[Link] | None = None
        self._confirming: asyncio.Task[None] | None = None
        self._listening = False
        self._log_level: Message | None = None
        self._chores = Chores()

    @property
    def was_greeted(self) -> bool:
        return self._link is not None and (self._greeting is None or self._greeting.error is None)

    async def greeting(self) -> Message:
        await self._open()
        assert self._greeting is not None
        return self._greeting

    async def ready(self) -> Link:
        link = await self._open()
        if self._greeting:
            if self._greeting.payload_key == "error":
                raise refusal_of(self._name, "initialize", self._greeting)
            self._confirming = self._confirming or self._chores.start(self._confirm(link))
            if not self._confirming.done():
                await asyncio.wait([self._confirming])
        return link

    async def request(self, message: Message, exchange: Exchange) -> Message:
        if message.method == "logging/setLevel":
            self._log_level = message
        try:
            return await (await self.ready()).request(message, exchange)
        except SessionLost:
            return await (await self.ready()).request(message, exchange)

    def listen(self) -> None:
        self._listening = True
        if self._link and self._confirming and self._confirming.done():
            self._link.listen()

    async def _open(self) -> Link:
        if self._link and self._link.alive:
            return self._link
        if self._opening is None or self._opening.done():
            self._opening = self._chores.start(self._replace_link())
        # Others may wait for the same link, so one caller's cancellation must not end it.
        await asyncio.wait([opening := self._opening])
        if opening.cancelled():
            raise Unavailable(f"the connection to upstream {self._name!r} was closed")
        return opening.result()

    async def _replace_link(self) -> Link:
        if previous := self._link:
            self._chores.start(previous.close())
            for seat in self.seats:
                seat.on_new_link()
        if self._hello is None:
            self._link = await self._dialer.dial(self._subject, self._hear, stateless=True, shared=True)
            return self._link
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                self._link, self._greeting = await self._dialer.greet(
                    self._subject, self._hear, self._hello, shared=self._shared
                )
        except TimeoutError:
            raise Unavailable(f"upstream {self._name!r} did not answer 'initialize' in time") from None
        self._confirming = None
        return self._link

    async def _confirm(self, link: Link) -> None:
        """Ends the handshake. After a restart it also restores what the clients had asked for."""
        assert self._greeting is not None
        await link.send(messages.notification("notifications/initialized"))
        capabilities = object_in(messages.value_of(self._greeting.payload), "capabilities")
        if self._listening or object_in(capabilities, "tools").get("listChanged"):
            link.listen()
        if self._log_level:
            await link.request(self._log_level.with_id(own_id()), Exchange())
        for uri in {uri for seat in self.seats for uri in seat.subscriptions}:
            await link.request(messages.request(own_id(), "resources/subscribe", {"uri": uri}), Exchange())

    async def _hear(self, message: Message, origin: Origin) -> None:
        seats = list(self.seats)
        if self._between_principals or len(seats) > 1:
            seats = [seat for seat in seats if self._concerns(seat, message)]
        for seat in seats:
            await seat.sink(message, origin)
        if not seats:
            await decline(message, origin)

    def _concerns(self, seat: "Seat", message: Message) -> bool:
        if message.method == "notifications/resources/updated":
            return str(message.params.get("uri")).startswith(tuple(seat.subscriptions))
        if message.method in (*protocol.LIST_CHANGES, "notifications/tasks/status"):
            return True
        return not (message.is_request or self._between_principals)

    async def close(self) -> None:
        await self._chores.close()
        if self._link:
            await self._link.close()


class Seat:
    """One client's channel on a line."""

    def __init__(
        self, line: Line, sink: Sink, on_new_link: Callable[[], None], on_leave: Callable[[], Awaitable[None]]
    ) -> None:
        self.line = line
        self.sink = sink
        self.on_new_link = on_new_link
        self.subscriptions: set[str] = set()
        self._on_leave = on_leave
        line.seats.add(self)

    async def greeting(self) -> Message:
        return await self.line.greeting()

    async def request(self, message: Message, exchange: Exchange) -> Message:
        if message.method not in ("resources/subscribe", "resources/unsubscribe"):
            return await self.line.request(message, exchange)
        uri = str(message.params.get("uri"))
        if message.method == "resources/unsubscribe":
            self.subscriptions.discard(uri)
            if any(uri in seat.subscriptions for seat in self.line.seats):
                return messages.result(message.id, {})
        reply = await self.line.request(message, exchange)
        if message.method == "resources/subscribe" and reply.error is None:
            self.subscriptions.add(uri)
        return reply

    async def send(self, message: Message) -> None:
        link = await self.line.ready()
        if message.method != "notifications/initialized":
            await link.send(message)

    def listen(self) -> None:
        self.line.listen()

    async def close(self) -> None:
        self.line.seats.discard(self)
        await self._on_leave()
