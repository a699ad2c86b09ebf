"""Many requests over one stream of messages, as on stdio and the old HTTP+SSE transport.

Each request goes out under an id of ours, so that two clients' ids cannot clash and a late
answer to a cancelled request cannot be taken for another's.
"""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import structlog

from tollhouse.errors import Unavailable
from tollhouse.upstreams.exchange import Chores, Exchange, Origin, Sink, cancellation, decline
from tollhouse.wire import protocol
from tollhouse.wire.from_upstream import read_upstream_messages
from tollhouse.wire.messages import Message

log = structlog.get_logger()

# About the server as a whole, so never about one request.
_ANNOUNCEMENTS = {*protocol.LIST_CHANGES, "notifications/resources/updated", "notifications/tasks/status"}


@dataclass(slots=True)
class _Pending:
    message: Message
    exchange: Exchange
    response: asyncio.Future[Message]


class Multiplexer(ABC):
    def __init__(self, name: str, sink: Sink, *, shared: bool) -> None:
        self.name = name
        self.sink = sink
        # Whether several clients may use it, and so choose the same progress token.
        self.shared = shared
        self._ids = itertools.count(1)
        self._pending: dict[Any, _Pending] = {}
        self._chores = Chores()
        self._ending: str | None = None
        self._origin = Origin(self, self.send)
        self._heard = 0
        self._warned = False

    @abstractmethod
    async def _write(self, message: Message, headers: Mapping[str, str]) -> None: ...

    @property
    def alive(self) -> bool:
        return self._ending is None

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def listen(self) -> None:  # noqa: B027 - the one stream carries everything
        pass

    async def send(self, message: Message) -> None:
        if self._ending:
            raise Unavailable(self._ending)
        await self._write(message, {})

    async def request(self, message: Message, exchange: Exchange) -> Message:
        if self._ending:
            raise Unavailable(self._ending)
        id = next(self._ids)
        outgoing = message.with_id(id)
        if self.shared and "progressToken" in message.meta:
            outgoing = outgoing.with_meta({"progressToken": id})
        pending = self._pending[id] = _Pending(message, exchange, asyncio.get_running_loop().create_future())
        try:
            exchange.sent = True
            await self._write(outgoing, exchange.headers)
            return (await pending.response).with_id(message.id)
        except asyncio.CancelledError as cause:
            if self.alive and message.method not in ("initialize", "server/discover"):
                self._chores.start(self._write(cancellation(id, cause), exchange.headers))
            raise
        finally:
            del self._pending[id]
            if not pending.response.cancel() and not pending.response.cancelled():
                pending.response.exception()

    async def _take(self, data: bytes) -> None:
        messages = read_upstream_messages(data)
        if not messages and data.strip() and not self._warned:
            self._warned = True
            log.warning("ignoring output that is not JSON-RPC", upstream=self.name)
        for message in messages:
            if message.method:
                await self._route(message)
            elif (pending := self._pending.get(message.id)) and not pending.response.done():
                pending.response.set_result(message)
        self._heard += 1
        if self._heard % 32 == 0:
            # A flood must not keep other upstreams waiting.
            await asyncio.sleep(0)

    async def _route(self, message: Message) -> None:
        waiting = [pending for pending in self._pending.values() if not pending.response.done()]
        if (subscription := message.meta.get(protocol.SUBSCRIPTION_KEY)) is not None:
            if pending := self._by_id(subscription):
                message = message.with_meta({protocol.SUBSCRIPTION_KEY: pending.message.id})
                await pending.exchange.sink(message, self._origin)
        elif message.method == "notifications/progress":
            await self._route_progress(message, waiting)
        elif message.method == "ping" and self.shared:
            await decline(message, self._origin)
        elif message.method in _ANNOUNCEMENTS:
            await self.sink(message, self._origin)
        else:
            await self._likely_sink(waiting)(message, self._origin)

    def _by_id(self, id: Any) -> _Pending | None:
        return self._pending.get(id) if isinstance(id, int) else None

    async def _route_progress(self, message: Message, waiting: list[_Pending]) -> None:
        token = message.params.get("progressToken")
        if not self.shared:
            sinks = (p.exchange.sink for p in waiting if p.message.meta.get("progressToken") == token)
            await next(sinks, self.sink)(message, self._origin)
        elif (pending := self._by_id(token)) and "progressToken" in pending.message.meta:
            message = message.with_members({"progressToken": pending.message.meta["progressToken"]})
            await pending.exchange.sink(message, self._origin)

    def _likely_sink(self, waiting: list[_Pending]) -> Sink:
        """A log line or a question does not say which request it belongs to. Never guess between clients."""
        calls = [p.exchange for p in waiting if p.message.method in (*protocol.GATED, "tasks/result")]
        if not calls:
            return self.sink
        return calls[-1].sink if all(call.owner is calls[0].owner for call in calls) else decline

    def _fail_pending(self, reason: str) -> None:
        for pending in self._pending.values():
            if not pending.response.done():
                pending.response.set_exception(Unavailable(reason))

    def _end(self, reason: str) -> None:
        self._ending = self._ending or reason
        self._fail_pending(self._ending)
