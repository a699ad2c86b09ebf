"""Remove known values from text and JSON."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import re2

from tollhouse.errors import UsageError
from tollhouse.secrets import spellings
from tollhouse.wire import json_strings

MARKER = b"[REDACTED]"
_BASE64_PIECE = re.compile(rb"(?P<line_end>[\r\n]|\\+[rn])|\\+u....|\\+/|%(?:25)?..|.")


class Scrubber:
    """Finds a fixed, non-empty set of values, in time linear in the input."""

    def __init__(self, values: Collection[str]) -> None:
        as_text = [spellings.as_text(value) for value in values]
        as_base64 = [pattern for value in values for pattern in spellings.as_base64(value)]
        self._as_text = _compile(as_text)
        self._as_base64 = _compile(as_base64) if as_base64 else None
        self._suspect = _compile([*as_text, *as_base64, spellings.NEEDLESS_ESCAPE])

    def text(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        return self._replace(text) if self._suspect.search(data) else text

    def json(self, raw: bytes) -> bytes:
        first = self._suspect.search(raw)
        return json_strings.splice(raw, self._edits(raw, first.start())) if first else raw

    def _edits(self, raw: bytes, first: int) -> Iterator[json_strings.Edit]:
        def find(offset: int) -> int:
            match = self._suspect.search(raw, max(offset, first))
            return match.start() if match else -1

        # A match in the raw bytes only picks the string: it may span two, or begin inside an escape.
        for start, end in json_strings.strings_at(raw, find):
            text = json_strings.decode(raw[start:end])
            if (scrubbed := self._replace(text)) != text:
                yield start, end, json_strings.encode(scrubbed)

    def _replace(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        data = json_strings.splice(data, ((m.start(), m.end(), MARKER) for m in self._as_text.finditer(data)))
        if self._as_base64:
            matches = self._as_base64.finditer(data)
            data = json_strings.splice(data, ((m.start(), m.end(), _overwrite_base64(m[0])) for m in matches))
        return data.decode(errors="surrogatepass")


def _overwrite_base64(digits: bytes) -> bytes:
    """As many other digits, since a client refuses a whole result whose blob is not base64."""
    filler = itertools.cycle(b"REDACTED")
    return _BASE64_PIECE.sub(lambda piece: piece["line_end"] or bytes([next(filler)]), digits)


def _compile(patterns: list[str]) -> Any:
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
        re2.purge()  # Its cache would keep the patterns of every earlier rotation.
