"""Read what a client sent. Whatever the proxy and an upstream could read differently is refused."""

import json
from decimal import Decimal
from typing import Any

from tollhouse.wire import exact_json, protocol
from tollhouse.wire.large import aside
from tollhouse.wire.messages import ENVELOPE_KEYS, Message, ProtocolError

MAX_NAME_LENGTH = 1024
# The method of a guess at a request that nobody could take for a gated one.
UNREADABLE = "\0"


def _by_folded(*names: str) -> dict[str, str]:
    return {name.casefold(): name for name in names}


# Go's decoder, among others, matches keys in any letter case, and C stops at a NUL.
_ENVELOPE_KEYS = _by_folded(*ENVELOPE_KEYS)
_PARAM_KEYS = _by_folded(
    "name", "arguments", "uri", "_meta", "task", "taskId", "requestState", "inputResponses", "requestId"
)
_WATCHED_METHODS = _by_folded(
    *protocol.GATED,
    "tools/list",
    *(f"tasks/{verb}" for verb in ("get", "result", "list", "update", "cancel")),
)


class Malformed(ProtocolError):
    """`guess` has what could be read of its id, method and name, for the reply and the record."""

    def __init__(self, code: int, text: str, data: bytes) -> None:
        super().__init__(code, text, http_status=400)
        self.guess = _guess(data)


class _Pairs(list[tuple[str, Any]]):
    """An object with every member that was sent, duplicates included."""

    def all(self, key: str) -> list[Any]:
        return [value for name, value in self if _loosely(name) == key]

    def texts(self, key: str) -> list[str]:
        return [value for value in self.all(key) if isinstance(value, str)]


_LENIENT = json.JSONDecoder(object_pairs_hook=_Pairs, parse_int=Decimal)


def _loosely(text: str) -> str:
    return text.partition("\0")[0].strip(" /").casefold()


def _guess(data: bytes) -> Message:
    """It is taken for a gated request if any reader might take it, or a part of it, for one."""
    try:
        top = _LENIENT.decode(data.decode())
    except (ValueError, RecursionError):
        return Message(None, None, params={})
    envelopes = [each for each in [top, *(top if type(top) is list else ())] if isinstance(each, _Pairs)]
    ids = top.all("id") if isinstance(top, _Pairs) else []
    id = ids[0] if len(ids) == 1 and _is_id(ids[0]) and _is_plain(str(ids[0])) else None
    if isinstance(id, Decimal) and abs(id) < 2**63:
        id = int(id)
    for envelope in envelopes:
        for method in map(_loosely, envelope.texts("method")):
            if key := protocol.GATED.get(method):
                objects = [each for each in envelope.all("params") if isinstance(each, _Pairs)]
                names = (name for each in objects for name in each.texts(key) if _is_plain(name))
                return Message(id, method, params={key: next(names, None)})
    methods = (method for envelope in envelopes for method in envelope.texts("method"))
    if extension := next((each for each in methods if protocol.is_extension(each) and _is_plain(each)), None):
        return Message(id, extension, params={})
    is_request = isinstance(top, _Pairs) and top.all("method")
    return Message(id, UNREADABLE if is_request else None, params={})


def _is_plain(text: str) -> bool:
    return len(text) <= MAX_NAME_LENGTH and text.isprintable()


def read_client_message(data: bytes) -> Message:
    """Raises Malformed."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        envelope = exact_json.loads(data)
    except exact_json.AmbiguousJson as problem:
        raise Malformed(protocol.INVALID_REQUEST, f"Invalid request: {problem}", data) from None
    except UnicodeError:
        raise Malformed(protocol.PARSE_ERROR, "Parse error: the message is not UTF-8", b"") from None
    except ValueError as problem:
        raise Malformed(protocol.PARSE_ERROR, f"Parse error: {problem}", b"") from None
    if fault := _envelope_fault(envelope) or _method_fault(envelope):
        raise Malformed(protocol.INVALID_REQUEST, f"Invalid request: {fault}", data)
    params = envelope.get("params")
    if params is not None and not isinstance(params, dict):
        raise Malformed(protocol.INVALID_PARAMS, "Invalid params: 'params' must be an object", data)
    if params and (fault := _params_fault(envelope.get("method"), params)):
        raise Malformed(protocol.INVALID_REQUEST, f"Invalid request: {fault}", data)
    return Message(envelope.get("id"), envelope.get("method"), raw=data, params=params or {})


async def read_large(data: bytes) -> Message:
    """Like `read_client_message`, without keeping other calls waiting."""
    return await aside(len(data), read_client_message, data)


def _is_id(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_NAME_LENGTH
    return type(value) is int or (isinstance(value, Decimal) and value.as_tuple().exponent == 0)


def _envelope_fault(envelope: Any) -> str | None:
    if isinstance(envelope, list):
        return "batches are not supported; send one message at a time"
    if not isinstance(envelope, dict):
        return "a message must be a JSON object"
    if fault := _key_fault(envelope, _ENVELOPE_KEYS):
        return fault
    if envelope.get("jsonrpc") != "2.0":
        return "'jsonrpc' must be \"2.0\""
    if ("method" in envelope) + ("result" in envelope) + ("error" in envelope) != 1:
        return "a message has exactly one of 'method', 'result' and 'error'"
    may_lack_id = "error" in envelope or ("method" in envelope and "id" not in envelope)
    if not (_is_id(envelope.get("id")) or (may_lack_id and envelope.get("id") is None)):
        return f"'id' must be an integer, or a string of at most {MAX_NAME_LENGTH} characters"
    return None


def _method_fault(envelope: dict[str, Any]) -> str | None:
    if "method" not in envelope:
        return None
    method = envelope["method"]
    if not (isinstance(method, str) and method.isascii() and method.isprintable()):
        return "'method' must be printable ASCII text"
    if not 0 < len(method) <= MAX_NAME_LENGTH:
        return f"'method' must have 1 to {MAX_NAME_LENGTH} characters"
    watched = _WATCHED_METHODS.get(method.strip(" /").casefold())
    if watched and watched != method:
        return f"the method is spelled {watched!r}"
    if watched and "id" not in envelope:
        return f"{method} needs an 'id'"
    return None


def _params_fault(method: str | None, params: dict[str, Any]) -> str | None:
    if method in _WATCHED_METHODS or (method or "").startswith("tasks/"):
        return _key_fault(params, _PARAM_KEYS)
    return _key_fault(params, {}) if protocol.is_extension(method) else None


def _key_fault(members: dict[str, Any], known: dict[str, str]) -> str | None:
    seen = set()
    for key in members:
        folded = key.casefold()
        if "\0" in key:
            return "a key holds a NUL character"
        if known.get(folded, key) != key:
            return f"a key differs only in letter case from {known[folded]!r}"
        if folded in seen:
            return "two keys differ only in letter case"
        seen.add(folded)
    return None


def check_stateless_meta(message: Message) -> None:
    """What every request of the stateless era must carry. Raises ProtocolError."""
    meta = message.meta
    for key, kind in ((protocol.VERSION_KEY, str), (protocol.CAPABILITIES_KEY, dict)):
        if not isinstance(meta.get(key), kind):
            text = f"Invalid params: params._meta lacks a valid {key!r}"
            raise ProtocolError(protocol.INVALID_PARAMS, text, http_status=400)


def check_stateless_version(message: Message) -> None:
    """A later version might hold a way to reach a tool that the gate does not know."""
    requested = message.meta[protocol.VERSION_KEY]
    if requested != protocol.STATELESS_VERSION:
        raise unsupported_version(requested)


def unsupported_version(requested: str) -> ProtocolError:
    data = {"supported": [protocol.STATELESS_VERSION], "requested": requested}
    return ProtocolError(protocol.UNSUPPORTED_VERSION, "Unsupported protocol version", data, 400)
