"""The tools that Tollhouse offers itself: the policy's sandboxed ones, and those of code mode."""

import time
from typing import Any

from msgspec.structs import asdict

from tollhouse.errors import Unavailable
from tollhouse.executors import Grants, InvalidArguments, Limits, Sandboxes, SandboxTool
from tollhouse.gate.call import Call, Caller, OwnTool
from tollhouse.gate.outcome import Outcome, Refusal, Status
from tollhouse.gate.parts import Parts
from tollhouse.policy import Decision, Offers
from tollhouse.upstreams import Tool
from tollhouse.wire import exact_json, messages

# An OPA server does not say when its bundle changes.
_ASK_AGAIN_SECONDS = 1


class OwnTools:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._offers: Offers | None = None
        self._asked_at = 0.0
        self._tools: dict[str, OwnTool] = {}
        self._code_mode: dict[str, OwnTool] = {}

    def add_code_mode(self, *tools: OwnTool) -> None:
        self._code_mode = {each.tool.name: each for each in tools}
        self.forget()

    def stand_alone_for(self, caller: Caller) -> bool:
        """Whether code mode's tools are all that this caller is shown."""
        return caller.sees_own_tools and self._parts.config.code_mode.only

    def forget(self) -> None:
        """The policy has changed."""
        self._offers = None

    async def offers(self) -> Offers:
        if self._offers is None or time.monotonic() - self._asked_at > _ASK_AGAIN_SECONDS:
            offers = await self._parts.policy.offers()
            if offers != self._offers:
                self._tools = {
                    name: SandboxedTool(SandboxTool(name, **asdict(offer)), offers, self._parts.sandboxes)
                    for name, offer in offers.sandboxed.items()
                } | self._code_mode
            self._offers, self._asked_at = offers, time.monotonic()
        return self._offers

    async def all(self) -> dict[str, OwnTool]:
        await self.offers()
        return self._tools

    async def listed(self) -> dict[str, OwnTool]:
        return self._code_mode if self._parts.config.code_mode.only else await self.all()

    async def find(self, name: str) -> OwnTool | None:
        return (await self.all()).get(name)


def limits_of(decision: Decision) -> Limits:
    """Those that a sandbox holds."""
    return Limits(**{key: value for key, value in asdict(decision.limits).items() if key != "calls"})


class SandboxedTool:
    def __init__(self, spec: SandboxTool, offers: Offers, sandboxes: Sandboxes) -> None:
        definition = spec.definition()
        self.tool = Tool(exact_json.dumps(definition), definition)
        self.terms: dict[str, Any] = {"argv": spec.argv} if spec.argv else {}
        self._spec = spec
        self._offers = offers
        self._sandboxes = sandboxes

    async def admit(self, call: Call) -> None:
        if call.decision.revision != self._offers.revision or call.decision.transport != "sandboxed_exec":
            raise Unavailable("the policy changed while this call was decided")
        await self._sandboxes.admit(self._spec, self._grants(call))

    async def run(self, call: Call) -> Outcome:
        assert call.inspection is not None
        assert call.trail is not None
        exchange = call.request.exchange
        exchange.sent = True
        try:
            ran = await self._sandboxes.run(
                self._spec,
                call.inspection.arguments,
                self._grants(call),
                call.subject,
                call.id,
                record=call.trail.connection,
            )
        except InvalidArguments as mistake:
            exchange.sent = False
            raise Refusal("validation_failure", str(mistake)) from None
        except Unavailable:
            exchange.sent = False
            raise
        status: Status = (
            "timeout" if ran.timed_out else "tool_error" if ran.result.get("isError") else "success"
        )
        return Outcome(status, messages.result(call.message.id, ran.result), facts=ran.facts)

    def _grants(self, call: Call) -> Grants:
        decision = call.decision
        return Grants(
            network=decision.network,
            filesystem=decision.filesystem,
            timeout_seconds=decision.timeout_seconds,
            limits=limits_of(decision),
            retention=decision.retention,
            variables=dict(call.credentials),
            internal=self._offers.internal,
        )
