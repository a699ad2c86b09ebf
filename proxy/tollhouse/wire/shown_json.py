"""JSON on its way to a person, who must see what was written."""

import json
import re
from typing import Any

import orjson


def loads_verbatim(data: bytes) -> Any:
    """Numbers stay text, and no limit applies: arguments just inside one must not break a whole inbox."""
    return json.loads(data, parse_int=orjson.Fragment, parse_float=orjson.Fragment)


def in_ascii(raw: bytes) -> str:
    """The same JSON in characters that no terminal acts on."""
    return re.sub(r"[^ -~]+", lambda others: json.dumps(others[0])[1:-1], raw.decode())
