"""RE2 patterns, over UTF-8 bytes, for the ways in which a value comes back."""

import base64
import re
from functools import cache

# A run of backslashes, since each level of JSON inside a JSON string doubles them.
_ESCAPE = r"\\+"
_SHORT_ESCAPES = {'"': '"', "'": "'", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_HTML_NAMES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}
_LINE_END = r"(?:\r|\\+r)?(?:\n|\\+n)"
# Fewer characters than this turn up in unrelated base64 by chance.
_SHORTEST_BASE64 = 7

NEEDLESS_ESCAPE = r"\\u00(?i:25|5c|3[0-9]|[46][1-9a-f]|[57][0-9a])"
"""A letter, digit, `%` or backslash as a JSON escape. It may disguise any spelling: decode, then look."""


def as_text(value: str) -> str:
    """The value with any of its characters escaped for JSON (at any depth), a URL or HTML."""
    return "".join(
        f"{_character(chr(13))}?{_character(c)}" if c == "\n" else _character(c)
        for c in value.replace("\r\n", "\n")
    )


def as_base64(value: str) -> list[str]:
    """The characters that the value alone determines, at each of the three offsets that it can have."""
    data, patterns = value.encode(errors="surrogatepass"), []
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        places = range((offset * 8 + 5) // 6, (offset + len(data)) * 8 // 6)
        if len(places) >= _SHORTEST_BASE64:
            # Encoders wrap lines after a whole group of four.
            patterns.append(
                "".join(
                    (f"(?:{_LINE_END})?" if place % 4 == 0 and place > places[0] else "")
                    + _base64_digit(encoded[place])
                    for place in places
                )
            )
    return patterns


def _base64_digit(digit: str) -> str:
    url_safe = {"+": "-", "/": "_"}.get(digit)
    return f"(?:{_character(digit)}|{url_safe})" if url_safe else digit


@cache
def _character(character: str) -> str:
    utf8 = character.encode(errors="surrogatepass")
    utf16 = re.findall("....", character.encode("utf-16-be", "surrogatepass").hex())
    ways = [
        "".join(rf"\x{byte:02x}" for byte in utf8),
        "".join(f"{_ESCAPE}u(?i:{unit})" for unit in utf16),
        "".join(f"%(?:25)?(?i:{byte:02x})" for byte in utf8),
    ]
    if character in _SHORT_ESCAPES:
        ways.append(_ESCAPE + _SHORT_ESCAPES[character])
    if character in _HTML_NAMES:
        ways.append(rf"(?:&|\\+u0026)(?:{_HTML_NAMES[character]}|#0?{utf8[0]}|#x(?i:{utf8.hex()}));")
    if character == "\\":
        ways.append(_ESCAPE)
    if character == " ":
        ways.append(_character("+"))
    return f"(?:{'|'.join(ways)})"
