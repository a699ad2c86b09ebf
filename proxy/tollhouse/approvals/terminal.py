"""Tickets as lines for a person to read. They hold others' text: the caller makes it printable."""

from collections.abc import Iterator
from typing import Any

import orjson

from tollhouse.wire.shown_json import in_ascii


def ticket_lines(ticket: dict[str, Any]) -> Iterator[str]:
    yield f"{ticket['id']}  {tool_of(ticket)}"
    rows = {
        "asked by": [f"{ticket['principal']} at {ticket['created_at']}"],
        "call": [f"{ticket['method']}, tier {ticket['tier']}"],
        "held for": ticket["reasons"],
        "needs": [still_needed(ticket)],
        "approved by": ticket["approved_by"],
        "expires": [ticket["expires_at"]],
        "grants": [_json(ticket["grants"])],
        "arguments": _json(ticket["arguments"], indent=True).split("\n"),
        "defaults": [_json(ticket["defaults"])] if "defaults" in ticket else [],
    }
    for label, values in rows.items():
        for index, value in enumerate(values):
            yield f"  {'' if index else label:<12} {value}"


def tool_of(ticket: dict[str, Any]) -> str:
    return "/".join(part for part in (ticket["upstream"], ticket["tool"]) if part)


def still_needed(ticket: dict[str, Any]) -> str:
    missing = {need["group"]: _json(need["missing"]) for need in ticket["required"]}
    return " and ".join(f"{count} of {group}" for group, count in missing.items() if count != "0")


def json_line(value: object) -> str:
    return in_ascii(orjson.dumps(value))


def _json(value: object, *, indent: bool = False) -> str:
    import orjson

    return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0).decode()
