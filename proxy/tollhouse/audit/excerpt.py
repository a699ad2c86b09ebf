"""The redacted beginning of a result, at a cost that does not depend on its size."""

from typing import Any

import pydantic_core

from tollhouse.audit.redaction import CUT, MARGIN, Redactor, Rules, Unfinished
from tollhouse.audit.withheld import Echoes

LENGTH = 2048
# Room for the margin even where escapes take two bytes for each character.
_WINDOW = 2 * (LENGTH + MARGIN)


def excerpt(result: bytes, redactor: Redactor, echoes: Echoes | None) -> str:
    """JSON text, in which what did not fit is left out."""
    try:
        value = pydantic_core.from_json(result[:_WINDOW], allow_partial="trailing-strings")
    except ValueError:
        # Nested hundreds deep, thousands of digits, or half of a surrogate pair.
        redactor.note("/excerpt", "unreadable")
        return f'"{CUT}"'
    if len(result) > _WINDOW:
        redactor.note("/excerpt", "size")
        value = _mark_unfinished(value)
    cleaned = redactor.clean("/excerpt", value, Rules(LENGTH, keys=True, echoes=echoes))
    return pydantic_core.to_json(cleaned, inf_nan_mode="strings").decode()


def _mark_unfinished(value: Any) -> Any:
    """The window may have ended inside the last string or number."""
    if isinstance(value, dict | list):
        if value:
            last: Any = next(reversed(value)) if isinstance(value, dict) else -1
            value[last] = _mark_unfinished(value[last])
        return value
    return Unfinished(value if isinstance(value, str) else "")
