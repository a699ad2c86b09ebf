"""Remove known values from text and JSON."""

import heapq
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import re2

from tollhouse.errors import UsageError
from tollhouse.secrets import spellings
from tollhouse.wire import json_strings

MARKER = b"[REDACTED]"
_BASE64_PIECE = re.compile(rb"(?P<line_end>[\r\n]|\\+[rn])|\\+u....|\\+/|%(?:25)?..|.")


class Patterns:
    """Finds a fixed, non-empty set of values, in time linear in the input."""

    def __init__(self, values: Collection[str]) -> None:
        as_text = [spellings.as_text(value) for value in values]
        as_base64 = [pattern for value in values for pattern in spellings.as_base64(value)]
        self.as_text = compiled(as_text)
        self.as_base64 = compiled(as_base64) if as_base64 else None
        self.suspect = compiled([*as_text, *as_base64, spellings.NEEDLESS_ESCAPE])


def scrub_text(text: str, data: bytes, sought: Sequence[Patterns]) -> str:
    """`data` is the text as UTF-8."""
    found = [patterns for patterns in sought if patterns.suspect.search(data)]
    return _replace(text, found) if found else text


def scrub_json(raw: bytes, sought: Sequence[Patterns]) -> bytes:
    ahead = {}
    for patterns in sought:
        if match := patterns.suspect.search(raw):
            ahead[patterns] = match.start()
    return json_strings.splice(raw, _edits(raw, ahead)) if ahead else raw


def _edits(raw: bytes, ahead: dict[Patterns, int]) -> Iterator[json_strings.Edit]:
    found = list(ahead)

    def find(offset: int) -> int:
        for patterns in [each for each, start in ahead.items() if start < offset]:
            if match := patterns.suspect.search(raw, offset):
                ahead[patterns] = match.start()
            else:
                del ahead[patterns]
        return min(ahead.values(), default=-1)

    # A match in the raw bytes only picks the string: it may span two, or begin inside an escape.
    for start, end in json_strings.strings_at(raw, find):
        text = json_strings.decode(raw[start:end])
        if (scrubbed := _replace(text, [each for each in found if ahead.get(each, end) < end])) != text:
            yield start, end, json_strings.encode(scrubbed)


def _replace(text: str, sought: Sequence[Patterns]) -> str:
    data = text.encode(errors="surrogatepass")
    spans = _spans(data, (each.as_text for each in sought))
    data = json_strings.splice(data, ((start, end, MARKER) for start, end in spans))
    spans = _spans(data, (each.as_base64 for each in sought if each.as_base64))
    data = json_strings.splice(
        data, ((start, end, _overwrite_base64(data[start:end])) for start, end in spans)
    )
    return data.decode(errors="surrogatepass")


def _spans(data: bytes, expressions: Iterable[Any]) -> Iterator[tuple[int, int]]:
    """Overlapping matches become one, or a value inside another would leave the rest of that one."""
    first = last = 0
    for start, end in heapq.merge(*((match.span() for match in each.finditer(data)) for each in expressions)):
        if start >= last:
            if last:
                yield first, last
            first = start
        last = max(last, end)
    if last:
        yield first, last


def _overwrite_base64(digits: bytes) -> bytes:
    """As many other digits, since a client refuses a whole result whose blob is not base64."""
    filler = itertools.cycle(b"REDACTED")
    return _BASE64_PIECE.sub(lambda piece: piece["line_end"] or bytes([next(filler)]), digits)


def compiled(patterns: list[str]) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.longest_match = True  # One secret may begin with another.
    options.log_errors = False  # RE2 would print the pattern, which spells the secrets.
    options.max_mem = 2**28  # A ceiling, not an allocation.
    try:
        return re2.compile("|".join(patterns).encode(), options)
    except re2.error:
        raise UsageError("the configured secrets are together too long to scrub") from None
    finally:
        re2.purge()  # Its cache would keep patterns that we have let go.
