"""A contract's `mask`: hide kinds of data from the client as well."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from tollhouse.audit import patterns
from tollhouse.wire import json_strings
from tollhouse.wire.secret_names import names_secret

# The peer sends these back, or matches them with what it sent.
_PROTOCOL_MEMBERS = {
    "cursor",
    "elicitationId",
    "io.modelcontextprotocol/subscriptionId",
    "nextCursor",
    "progressToken",
    "requestId",
    "requestState",
    "taskId",
    "toolUseId",
}


def mask_result(raw: bytes, kinds: Sequence[str]) -> bytes:
    """`raw` is the JSON of a result, an error or a notification's params. Other bytes are kept."""
    if not kinds or not patterns.may_match(raw, keys="token" in kinds):
        return raw
    return json_strings.splice(raw, _edits(raw, kinds))


def _edits(raw: bytes, kinds: Sequence[str]) -> Iterator[json_strings.Edit]:
    # Rows repeat their keys, and many of their values.
    masked_text = lru_cache(1024)(lambda text: patterns.mask(text, kinds)[0])
    is_secret = lru_cache(1024)(names_secret)
    masked_keys: dict[str, str] = {}
    for start, end, keys, is_key in json_strings.scalars(raw):
        if not is_key and _must_stay(keys):
            continue
        is_string = raw.startswith(b'"', start)
        text = json_strings.decode(raw[start:end]) if is_string else raw[start:end].decode()
        if "token" in kinds and is_string and text and not is_key and keys and is_secret(keys[-1]):
            masked = patterns.marker("token")
        else:
            masked = masked_text(text)
        if masked != text:
            if is_key:
                # Numbered, or a map keyed by address would collapse into one member.
                masked = masked_keys.setdefault(text, f"{masked}#{len(masked_keys) + 1}")
            yield start, end, json_strings.encode(masked)


def _must_stay(keys: list[str]) -> bool:
    """Protocol members and binary content, but not a tool's own members of the same names."""
    if not keys or (keys[-1] not in _PROTOCOL_MEMBERS and keys[-1] not in ("blob", "data")):
        return False
    if "structuredContent" in keys or "data" in keys[:-1]:
        return False
    return keys[-1] != "data" or keys[-2:] == ["content", "data"]
