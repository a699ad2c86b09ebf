"""`tollhouse approvals`: see the calls that wait for a person, and answer them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import click

from tollhouse.cli.options import inbox_options
from tollhouse.cli.printing import shown_safely
from tollhouse.errors import TollhouseError
from tollhouse.printable import printable


@click.group()
def approvals() -> None:
    """List, approve and deny the calls that wait for a person.

    With no options, this finds the calls of ./tollhouse.yaml and of every `tollhouse wrap`. A config
    with `auth` is asked through its admin port, with your token.

    Example: tollhouse approvals list
    """


@approvals.command("list")
@click.option("--json", "as_json", is_flag=True, help='Print {"approvals": [...]}, as the admin API does.')
@inbox_options
def list_pending(as_json: bool, **where: Any) -> None:
    """Show each waiting call: what will run, who asked, and why it was held.

    Example: tollhouse approvals list -c tollhouse.yaml
    """
    import asyncio

    from tollhouse.approvals.inboxes import find_inboxes, pending_in

    tickets, failure = asyncio.run(pending_in(find_inboxes(**where)))
    if tickets and not as_json:
        click.echo("\n\n".join("\n".join(map(printable, _lines(ticket))) for ticket in tickets))
    elif tickets or not failure:
        click.echo(ascii_json({"approvals": tickets}) if as_json else "No calls are waiting for approval.")
    if failure:
        raise shown_safely(failure)


@approvals.command()
@click.argument("approval_id", metavar="ID")
@click.option("--comment", default="", help="A note for the audit log.")
@inbox_options
def approve(approval_id: str, comment: str, **where: Any) -> None:
    """Let a waiting call run, once.

    Example: tollhouse approvals approve apr_3f9c2a7be1d04856
    """
    ticket = _answer(approval_id, True, comment, where)
    missing = f"; it still needs {_needs(ticket)}" if ticket["state"] == "pending" else ""
    click.echo(printable(f"Approved {approval_id} ({_name(ticket)}){missing}."))


@approvals.command()
@click.argument("approval_id", metavar="ID")
@click.option("--comment", default="", help="Why. The agent is told, and the audit log keeps it.")
@inbox_options
def deny(approval_id: str, comment: str, **where: Any) -> None:
    """Refuse a waiting call.

    Example: tollhouse approvals deny apr_3f9c2a7be1d04856 --comment "use priority normal"
    """
    click.echo(printable(f"Denied {approval_id} ({_name(_answer(approval_id, False, comment, where))})."))


def _answer(approval_id: str, approves: bool, comment: str, where: dict[str, Any]) -> dict[str, Any]:
    import asyncio

    from tollhouse.approvals.inboxes import answer_in, find_inboxes

    inboxes = find_inboxes(**where)
    try:
        return asyncio.run(answer_in(inboxes, approval_id, approve=approves, comment=comment))
    except TollhouseError as error:
        raise shown_safely(error) from None


def _lines(ticket: dict[str, Any]) -> Iterator[str]:
    yield f"{ticket['id']}  {_name(ticket)}"
    rows = {
        "asked by": [f"{ticket['principal']} at {ticket['created_at']}"],
        "call": [f"{ticket['method']}, tier {ticket['tier']}"],
        "held for": ticket["reasons"],
        "needs": [_needs(ticket)],
        "approved by": ticket["approved_by"],
        "expires": [ticket["expires_at"]],
        "grants": [_json(ticket["grants"])],
        "arguments": _json(ticket["arguments"], indent=True).split("\n"),
        "defaults": [_json(ticket["defaults"])] if "defaults" in ticket else [],
    }
    for label, values in rows.items():
        for index, value in enumerate(values):
            yield f"  {'' if index else label:<12} {value}"


def _name(ticket: dict[str, Any]) -> str:
    return "/".join(part for part in (ticket["upstream"], ticket["tool"]) if part)


def _needs(ticket: dict[str, Any]) -> str:
    missing = {need["group"]: _json(need["missing"]) for need in ticket["required"]}
    return " and ".join(f"{count} of {group}" for group, count in missing.items() if count != "0")


def _json(value: object, *, indent: bool = False) -> str:
    import orjson

    return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0).decode()


def ascii_json(value: object) -> str:
    """Still the same JSON, but with nothing in it that a terminal would act on or hide."""
    return re.sub(r"[^ -~]+", lambda match: json.dumps(match[0])[1:-1], _json(value))
