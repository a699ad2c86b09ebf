"""How a call ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tollhouse.wire.messages import Message

Status = Literal[
    "success",
    "tool_error",
    "denied",
    "approval_required",
    "validation_failure",
    "timeout",
    "rate_limited",
    "unavailable",
    # These are in records alone: the client has left, or the final result is still to come.
    "cancelled",
    "input_required",
    "task",
]
SideEffect = Literal["none", "confirmed", "unknown"]

# What a model should do next. A policy's reasons say only why.
_ADVICE: dict[Status, str] = {
    "denied": "Nothing was run. Do not repeat the call unchanged; tell the user if you cannot do without it.",
    "approval_required": (
        "Nothing was run yet. Tell the user that a person must approve it. "
        "Once it is approved, call the tool again with exactly the same arguments."
    ),
    "validation_failure": "Nothing was run. Correct the call and send it again.",
    "rate_limited": "Nothing was run. Wait before you call again, and check that you are not in a loop.",
    "timeout": "Try a smaller request.",
    "unavailable": "Try again later, and tell the user if it goes on failing.",
}
_IN_DOUBT_ADVICE = "It may have taken effect: check before you repeat it."
_HEADLINES: dict[Status, str] = {
    "denied": "Denied by policy",
    "approval_required": "Approval required",
    "validation_failure": "Invalid call",
    "rate_limited": "Rate limit reached",
    "timeout": "Timed out",
    "unavailable": "Unavailable",
}


@dataclass(slots=True)
class Outcome:
    status: Status
    # Scrubbed and masked. None where Tollhouse words the answer itself, from the reasons.
    reply: Message | None = None
    reasons: Sequence[str] = ()
    # None: as follows from the tier, the status and whether the call was sent.
    side_effect: SideEffect | None = None
    facts: dict[str, Any] = field(default_factory=dict)


def explanation(outcome: Outcome, side_effect: SideEffect, decision_id: str) -> str:
    """For the model: why, and what to do next."""
    reasons = " ".join(each if each.endswith((".", "?", "!")) else f"{each}." for each in outcome.reasons)
    advice = _IN_DOUBT_ADVICE if side_effect == "unknown" else _ADVICE.get(outcome.status, "")
    headline = _HEADLINES.get(outcome.status, "Not run")
    return f"{headline}: {reasons}\n{advice}\n(Tollhouse decision {decision_id})"


class Refusal(Exception):
    """The call does not run."""

    def __init__(self, status: Status, *reasons: str, **facts: Any) -> None:
        super().__init__(status)
        self.outcome = Outcome(status, None, reasons, facts=facts)
