"""The records of one call: its decision, then its outcome."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import orjson
import structlog

from tollhouse.audit import excerpt, patterns
from tollhouse.audit.chain import entry
from tollhouse.audit.redaction import Redactor, Rules, Scrubber, is_plain
from tollhouse.audit.withheld import Echoes, follow, parse_paths, why_withheld, withheld_values
from tollhouse.audit.writer import Writer
from tollhouse.wire import exact_json

ARGUMENTS_LENGTH = 32_768
# Records up to this size are written as they are when a quick look finds nothing to redact.
_SMALL = 4096
_VERBATIM = Rules(ARGUMENTS_LENGTH, search=False)
# Words of our own, which an argument that happens to equal one must not hide.
_OWN_FACTS = {"decision_id", "approval_id", "tier", "trust", "status", "side_effect", "enforcement"}

_log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Recorder:
    """What the trails of one log share."""

    writer: Writer
    scrubber: Scrubber
    hashing_key: bytes
    sync: Literal["always", "writes", "never"]


class Trail:
    def __init__(
        self,
        recorder: Recorder,
        decision_id: str,
        tool: str | None,
        policy_input: dict[str, Any],
        payload: str,
        redact: Sequence[str],
    ) -> None:
        self._recorder, self._decision_id, self._tool, self._input = recorder, decision_id, tool, policy_input
        self._keeps_payload = payload != "none"
        self._paths = parse_paths(tuple(redact)) if redact else ()
        self._echoes: Echoes | None = None
        # The tool's name as the decision record has it, and the notes on it. None until that is written.
        self._recorded: tuple[str | None, list[dict[str, str]]] | None = None

    async def decision(
        self,
        *,
        effect: str,
        tier: str | None,
        reasons: Sequence[str],
        request_id: Any,
        trace_id: str | None,
        revision: str | None,
        enforcement: str,
        decision: bytes | None,
        grants: dict[str, Any],
        approval_id: str | None = None,
    ) -> None:
        """Written when this returns, and on disk if `audit.sync` says so. Raises Unavailable."""
        recorder = self._recorder
        arguments = _canonical(self._input.get("arguments"))
        plain = self._keeps_payload and not self._paths and not patterns.may_match(arguments, keys=True)
        if not plain:
            values = withheld_values(self._input.get("arguments"), self._paths, not self._keeps_payload)
            self._echoes = Echoes(values) or None
        record = {
            "decision_id": self._decision_id,
            "tool": self._tool,
            "effect": effect,
            "tier": tier,
            "reasons": reasons,
            "parent": self._input.get("parent"),
            "request_id": request_id,
            "trace_id": trace_id,
            "approval_id": approval_id,
            "revision": revision,
            "enforcement": enforcement,
            "grants": grants,
            "arguments_hash": hashlib.blake2b(
                arguments, key=recorder.hashing_key, digest_size=32
            ).hexdigest(),
            "input": self._input,
            "decision": None,
            "redacted": [],
        }
        line = self._as_it_is(record, decision) if plain and len(arguments) <= _SMALL else None
        if line is None:
            self._redact(record, decision)
            line = entry("decision", record)
        recorder.writer.write(line)
        self._recorded = record["tool"], [note for note in record["redacted"] if note["path"] == "/tool"]
        if recorder.sync == "always" or (recorder.sync == "writes" and tier != "low"):
            await recorder.writer.synced()

    def outcome(self, facts: dict[str, Any], result: bytes | None) -> None:
        """Never raises. Without a decision record there is no outcome record: the call did not run."""
        if self._recorded is None:
            return
        tool, notes = self._recorded
        record = {
            "decision_id": self._decision_id,
            "tool": tool,
            "facts": facts,
            "result_bytes": None if result is None else len(result),
            "excerpt": None,
            "redacted": notes,
        }
        try:
            line = self._outcome_entry(record, result)
        except Exception as error:
            # The call has run, so a fault of ours must cost neither its result nor its record.
            _log.error("an outcome could not be redacted", cause=type(error).__name__)
            lost = [{"path": path, "why": "unreadable"} for path in ("/facts", "/excerpt")]
            status = {"status": str(facts.get("status"))}
            line = entry("outcome", {**record, "facts": status, "excerpt": None, "redacted": notes + lost})
        self._recorder.writer.write_or_keep(line)

    def _as_it_is(self, record: dict[str, Any], decision: bytes | None) -> bytes | None:
        if decision is not None:
            if len(decision) > _SMALL:
                return None
            record["decision"] = _on_one_line(decision)
        claims = self._input.get("principal", {}).get("claims")
        try:
            line = entry("decision", record)
            if claims and patterns.may_match(exact_json.dumps(claims), keys=True):
                return None
        except TypeError:
            return None
        return line if len(line) <= _SMALL and is_plain(line, self._recorder.scrubber, keys=False) else None

    def _redact(self, record: dict[str, Any], decision: bytes | None) -> None:
        redactor, derived = Redactor(self._recorder.scrubber), Rules(echoes=self._echoes)
        # A tool's name must not be hidden by an argument that repeats it; a URI may be made of arguments.
        is_uri = "resource" in self._input
        record["tool"] = redactor.clean("/tool", self._tool, derived if is_uri else Rules())
        for name in ("reasons", "request_id", "trace_id"):
            record[name] = redactor.clean(f"/{name}", record[name], derived)
        record["input"] = {name: self._input_member(redactor, name) for name in self._input}
        if decision is not None:
            record["decision"] = {
                name: redactor.clean(f"/decision/{name}", value, derived if name == "reasons" else Rules())
                for name, value in _decision_members(decision).items()
            }
        record["redacted"] = redactor.notes()

    def _input_member(self, redactor: Redactor, name: str) -> Any:
        pointer, value, derived = f"/input/{name}", self._input[name], Rules(echoes=self._echoes)
        if name == "arguments":
            if not self._keeps_payload:
                redactor.note(pointer, "payload")
                return None
            rules = Rules(
                ARGUMENTS_LENGTH,
                keys=True,
                paths=self._paths,
                echoes=self._echoes,
                distinctive_echoes_only=True,
            )
            return redactor.clean(pointer, value, rules)
        if name == "destinations":
            return redactor.clean(pointer, self._destinations(redactor, value), Rules())
        if name in ("principal", "tool") and isinstance(value, dict):
            special = {"claims": Rules(8192, keys=True), "annotations": Rules(keys=True), "signals": derived}
            usual = _VERBATIM if name == "principal" else Rules()
            return {k: redactor.clean(f"{pointer}/{k}", v, special.get(k, usual)) for k, v in value.items()}
        return redactor.clean(pointer, value, derived if name == "resource" else Rules())

    def _destinations(self, redactor: Redactor, destinations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A host is a part of its argument, which no search for the whole value would find."""
        kept = []
        for destination in destinations:
            paths, why = self._paths, None if self._keeps_payload else "payload"
            for step in str(destination.get("argument")).split("."):
                paths = follow(paths, int(step) if step.isdecimal() and len(step) < 10 else step)
                why = why or why_withheld(step, paths)
            if why:
                redactor.note("/input/destinations", why)
                destination = {**destination, "host": patterns.marker(why), "port": None, "scheme": None}
            kept.append(destination)
        return kept

    def _outcome_entry(self, record: dict[str, Any], result: bytes | None) -> bytes:
        scrubber, facts = self._recorder.scrubber, record["facts"]
        if self._keeps_payload and not self._echoes and len(result or b"") <= excerpt.LENGTH:
            both = b"[%b,%b]" % (exact_json.dumps(facts), result or b"0")
            if len(both) <= _SMALL and is_plain(both, scrubber, keys=True):
                return entry("outcome", {**record, "excerpt": result.decode() if result else None})
        redactor, derived = Redactor(scrubber), Rules(echoes=self._echoes)
        cleaned: dict[str, Any] = {
            "facts": {
                name: redactor.clean(f"/facts/{name}", value, Rules() if name in _OWN_FACTS else derived)
                for name, value in facts.items()
            }
        }
        if result and self._keeps_payload:
            cleaned["excerpt"] = excerpt.excerpt(result, redactor, self._echoes)
        elif result:
            redactor.note("/excerpt", "payload")
        return entry("outcome", {**record, **cleaned, "redacted": record["redacted"] + redactor.notes()})


def _canonical(arguments: Any) -> bytes:
    try:
        return exact_json.dumps(arguments, sort_keys=True)
    except TypeError:
        # Not JSON that the gate accepts, but its refusal is recorded too.
        return ascii(arguments).encode()


@lru_cache(256)
def _on_one_line(decision: bytes) -> orjson.Fragment:
    return orjson.Fragment(exact_json.dumps(_decision_members(decision)))


def _decision_members(decision: bytes) -> dict[str, Any]:
    try:
        members = exact_json.loads(decision)
    except ValueError:
        members = decision.decode(errors="replace")
    return members if isinstance(members, dict) else {"malformed": members}
