"""Records as lines for a person to read. They hold others' text: the caller makes it printable."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tollhouse.audit.reader import Record
from tollhouse.wire import exact_json

# A call's row waits for its outcome through this many later calls, so that memory stays bounded.
_MOST_WAITING = 10_000
_ROW = "{:20}  {:36}  {:16}  {:24}  {:6}  {:7}  {}"
_CHAIN_MEMBERS = {"v", "log", "seq", "prev", "time", "kind"}


def table_of_calls(records: Iterable[Record]) -> Iterator[str]:
    for number, (decision, status) in enumerate(_calls(records)):
        if number == 0:
            yield _ROW.format("TIME", "DECISION", "PRINCIPAL", "TOOL", "TIER", "EFFECT", "STATUS")
        subject = _member(decision, "input", "principal", "subject") or _member(decision, "sign_in", "peer")
        cells = [decision["time"][:19] + "Z", decision.get("decision_id"), subject, decision.get("tool")]
        cells += [decision.get("tier"), decision.get("effect"), status]
        yield _ROW.format(*(str(cell or "-")[:80] for cell in cells))


def details(records: Iterable[Record]) -> Iterator[str]:
    for _, record in records:
        yield f"{record['kind']} at {record['time']} (run {record['log']}, record {record['seq']})"
        for name, value in record.items():
            if name in ("input", "facts") and isinstance(value, dict):
                yield f"  {name}"
                yield from _fields(value, "    ")
            elif name not in _CHAIN_MEMBERS:
                yield from _fields({name: value}, "  ")


def json_lines(records: Iterable[Record]) -> Iterator[str]:
    """Each record as it stands in the log, but in ASCII, which no terminal acts on."""
    for record in records:
        yield re.sub(r"[^ -~]+", lambda others: json.dumps(others[0])[1:-1], record.raw.decode())


def _calls(records: Iterable[Record]) -> Iterator[tuple[dict[str, Any], Any]]:
    waiting: dict[str, tuple[dict[str, Any], Any]] = {}
    for _, record in records:
        call = str(record.get("decision_id"))
        if record["kind"] == "decision":
            brief = {
                name: record.get(name)
                for name in ("time", "decision_id", "tool", "tier", "effect", "sign_in")
            }
            brief["input"] = {"principal": {"subject": _member(record, "input", "principal", "subject")}}
            waiting[call] = brief, "failed sign-in" if "sign_in" in record else None
        elif record["kind"] == "outcome" and call in waiting:
            waiting[call] = waiting[call][0], _member(record, "facts", "status")
        while waiting:
            oldest = next(iter(waiting))
            if not (waiting[oldest][1] or record["kind"] == "start" or len(waiting) > _MOST_WAITING):
                break
            yield waiting.pop(oldest)
    yield from waiting.values()


def _fields(members: dict[str, Any], indent: str) -> Iterator[str]:
    for name, value in members.items():
        if value not in (None, [], {}):
            text = value if isinstance(value, str) else exact_json.dumps(value).decode()
            yield f"{indent + name:20}  {text}"


def _member(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
