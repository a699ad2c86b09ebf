"""Servers' requests to one client. They go out under ids of ours, since two servers may choose the same."""

import itertools

from tollhouse.upstreams import Origin
from tollhouse.wire.messages import Message, RequestId

_MAX_OPEN = 1000


class Questions:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._open: dict[RequestId | None, tuple[Origin, RequestId | None]] = {}

    def put(self, question: Message, origin: Origin) -> Message:
        if len(self._open) >= _MAX_OPEN:
            del self._open[next(iter(self._open))]
        id = next(self._ids)
        self._open[id] = origin, question.id
        return question.with_id(id)

    def withdraw(self, cancellation: Message, origin: Origin) -> Message | None:
        """A server's `notifications/cancelled`, as the client needs it."""
        for id, asked in self._open.items():
            if asked == (origin, cancellation.params.get("requestId")):
                del self._open[id]
                return cancellation.with_members({"requestId": id})
        return None

    async def answer(self, response: Message) -> None:
        if asked := self._open.pop(response.id, None):
            origin, id = asked
            await origin.answer(response.with_id(id))
