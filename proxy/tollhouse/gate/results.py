"""What an upstream said, made fit for the client: no secret, nothing masked, nothing in our name."""

from functools import partial

from msgspec import Raw

from tollhouse.audit import mask_result
from tollhouse.gate.call import Call
from tollhouse.gate.inputs import Inputs
from tollhouse.gate.outcome import Outcome
from tollhouse.gate.own_members import without_own_members
from tollhouse.secrets import Secrets
from tollhouse.upstreams import Origin, Sink
from tollhouse.wire.messages import Message, members_of, text_of

_TRUE = Raw(b"true")


class Results:
    def __init__(self, secrets: Secrets, inputs: Inputs) -> None:
        self._secrets = secrets
        self._inputs = inputs

    def scrubbed(self, message: Message) -> Message:
        """For Tollhouse's own words, which may quote an argument or an upstream."""
        return message.filtered(self._secrets.scrub_json)

    def cleaned(self, message: Message) -> Message:
        """For anything from an upstream."""
        return message.filtered(lambda raw: without_own_members(self._secrets.scrub_json(raw)))

    def from_upstream(self, call: Call, reply: Message) -> Outcome:
        reply = masked(call, self.cleaned(reply))
        if reply.payload_key == "error":
            return Outcome("tool_error", reply)
        result = members_of(reply.payload)
        kind = text_of(result.get("resultType"))
        if kind == "input_required":
            return Outcome("input_required", reply)
        if kind == "task" or ("task" in result and "task" in call.message.params and "content" not in result):
            return Outcome("task", reply)
        if result.get("isError") == _TRUE:
            return Outcome("tool_error", reply)
        outcome = Outcome("success", reply)
        if call.tool and (profile := self._inputs.profile(call.tool)).has_output_schema:
            structured = result.get("structuredContent")
            if violation := profile.output_violation(None if structured is None else bytes(structured)):
                outcome.facts["output_violation"] = violation
        return outcome

    def from_own_tool(self, call: Call, outcome: Outcome) -> Outcome:
        if outcome.reply:
            outcome.reply = masked(call, self.scrubbed(outcome.reply))
        return outcome


def masked(call: Call, message: Message) -> Message:
    kinds = call.decision.mask
    return message.filtered(partial(mask_result, kinds=kinds)) if kinds else message


def masking(call: Call, sink: Sink) -> Sink:
    """For the notifications and questions that come during a call."""

    async def masking_sink(message: Message, origin: Origin) -> None:
        await sink(masked(call, message), origin)

    return masking_sink if call.decision.mask else sink
