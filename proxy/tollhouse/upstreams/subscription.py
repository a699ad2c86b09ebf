"""A `subscriptions/listen` that Tollhouse answers itself."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from tollhouse.errors import Unavailable
from tollhouse.upstreams.exchange import NOWHERE, Exchange, Origin, Sink, own_id
from tollhouse.wire import messages, protocol
from tollhouse.wire.messages import Message, object_in

_RETRY_SECONDS = 2


class Subscription:
    def __init__(self, request: Message, sink: Sink) -> None:
        self._tag = {protocol.SUBSCRIPTION_KEY: request.id}
        self._request = request
        self._sink = sink
        self._agreed: dict[str, Any] = {}
        asked = object_in(request.params, "notifications")
        self.lists = [key for key in protocol.LIST_CHANGES.values() if asked.get(key) is True]
        uris = asked.get("resourceSubscriptions")
        self.uris = [uri for uri in uris if isinstance(uri, str)] if isinstance(uris, list) else []

    async def serve(self, lists: list[str], uris: list[str]) -> NoReturn:
        """Acknowledges, then passes on what it has agreed to until it is cancelled."""
        agreed: dict[str, Any] = dict.fromkeys(lists, True) | (
            {"resourceSubscriptions": uris} if uris else {}
        )
        params = {"_meta": self._tag, "notifications": agreed}
        await self._sink(messages.notification(protocol.ACKNOWLEDGED, params), NOWHERE)
        self._agreed = agreed
        while True:
            await asyncio.Event().wait()

    async def follow(
        self,
        ask: Callable[[Message, Exchange], Awaitable[Message]],
        uris: list[str],
        first_word: asyncio.Event,
    ) -> None:
        """Keeps the same subscription open at one upstream, for these of its resources."""

        async def hear(message: Message, origin: Origin) -> None:
            first_word.set()
            await self.hear(message, origin)

        wanted = dict.fromkeys(self.lists, True) | {"resourceSubscriptions": uris}
        request = self._request.with_members({"notifications": wanted})
        refused = False
        while not refused:
            with contextlib.suppress(Unavailable):
                refused = (await ask(request.with_id(own_id()), Exchange(hear))).error is not None
            first_word.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def hear(self, message: Message, origin: Origin) -> None:
        if message.method == "notifications/resources/updated":
            # A server may report on a part of the resource.
            wanted = str(message.params.get("uri")).startswith(
                tuple(self._agreed.get("resourceSubscriptions", ()))
            )
        else:
            wanted = protocol.LIST_CHANGES.get(message.method or "") in self._agreed
        if wanted:
            await self._sink(message.with_meta(self._tag), origin)
