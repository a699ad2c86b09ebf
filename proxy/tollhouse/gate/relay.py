"""Where each request of a client goes, and what is done to everything that comes back."""

import contextlib

import structlog
from msgspec import Raw

from tollhouse.errors import Unavailable
from tollhouse.gate.call import Call, Caller, Request
from tollhouse.gate.gate import Gate
from tollhouse.gate.outcome import Outcome
from tollhouse.gate.parts import Parts
from tollhouse.principal import Principal
from tollhouse.upstreams import Client, Exchange, MergedView, Origin, Sink
from tollhouse.wire import messages, protocol
from tollhouse.wire.messages import Message, ProtocolError, edited, members_of

log = structlog.get_logger()

_TASK_REPORTS = ("notifications/tasks", "notifications/tasks/status")


class Relay:
    def __init__(self, parts: Parts, gate: Gate) -> None:
        self._upstreams = parts.upstreams
        self._gate = gate
        self._no_view = MergedView([], Client(""))

    async def answer(self, caller: Caller, request: Request) -> Message:
        """Raises nothing but cancellation."""
        message, gate = request.message, self._gate
        if message.method in protocol.GATED:
            return await gate.call(Call(caller, request))
        try:
            if (message.method or "").startswith("tasks/"):
                return await gate.tasks.answer(caller, request)
            reply = await self._answer_ungated(caller, request)
        except ProtocolError as mistake:
            reply = mistake.reply(message.id)
        except Unavailable as problem:
            reply = messages.error(message.id, protocol.INTERNAL_ERROR, f"Tollhouse: {problem}")
        except Exception:
            log.exception("a request failed inside Tollhouse", method=message.method)
            reply = messages.error(message.id, protocol.INTERNAL_ERROR, "Tollhouse had an internal error")
        return gate.results.cleaned(reply)

    async def pass_on(self, caller: Caller, sink: Sink, message: Message, origin: Origin) -> None:
        """For whatever an upstream says that is not a response."""
        if message.method == protocol.TOOLS_CHANGED:
            caller.view.mark_tools_changed()
        if message.method not in _TASK_REPORTS:
            await sink(self._gate.results.cleaned(message), origin)
        elif report := self._gate.tasks.screen(caller, message):
            await sink(report, origin)

    async def turn_away(self, principal: Principal, guess: Message, mistake: ProtocolError) -> Message:
        """For a message that its listener refuses. An attempt on the gate is recorded."""
        if guess.method in protocol.GATED:
            name = guess.params.get(protocol.GATED[guess.method])
            caller = Caller(principal, self._no_view, sees_own_tools=False)
            call = Call(caller, Request(guess, Exchange()), name=name if isinstance(name, str) else None)
            call.input = self._gate.judge.inputs.caller(principal, guess.method)
            await self._gate.records.conclude(call, Outcome("validation_failure", reasons=[str(mistake)]))
        return self._gate.results.scrubbed(mistake.reply(guess.id if guess.method else None))

    async def _answer_ungated(self, caller: Caller, request: Request) -> Message:
        if request.message.method == "tools/list":
            return await self._list_tools(caller, request.message)
        reply = await caller.view.request(request.message, request.exchange)
        if request.message.method in ("initialize", "server/discover") and reply.payload_key == "result":
            return await self._with_own_tools(caller, reply)
        return reply

    async def _list_tools(self, caller: Caller, request: Message) -> Message:
        if request.params.get("cursor"):
            raise ProtocolError(protocol.INVALID_PARAMS, "Invalid cursor: all tools are on the first page")
        reply = await caller.view.list_tools(request)
        if reply.error is not None:
            if reply.error.get("code") != protocol.METHOD_NOT_FOUND or not await self._has_own_tools(caller):
                return reply
            reply = messages.result(request.id, {})
        await self._upstreams.learn_tool_names(caller.view, request)
        tools = [
            Raw(tool.raw) if name == tool.name else edited(tool.raw, {"name": name})
            for name, tool in (await self._gate.judge.visible_tools(caller)).items()
        ]
        if not caller.view.client.stateless:
            return reply.with_members({"tools": tools})
        # Each principal gets its own list.
        return messages.completed(reply.with_members({"tools": tools, "cacheScope": "private"}), "tools/list")

    async def _with_own_tools(self, caller: Caller, greeting: Message) -> Message:
        capabilities = members_of(members_of(greeting.payload).get("capabilities"))
        if "tools" in capabilities or not await self._has_own_tools(caller):
            return greeting
        return greeting.with_members({"capabilities": capabilities | {"tools": {}}})

    async def _has_own_tools(self, caller: Caller) -> bool:
        with contextlib.suppress(Unavailable):
            return caller.sees_own_tools and bool(await self._gate.judge.own_tools.all())
        return False
