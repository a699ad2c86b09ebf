"""Tool definitions as JSON Lines."""

import json
from typing import Any

from tollhouse.errors import UsageError
from tollhouse.wire import exact_json


def definitions_in(data: bytes, file_name: str) -> list[dict[str, Any]]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{file_name}: is not UTF-8; save it as UTF-8") from None
    if not text.strip():
        raise UsageError(f"{file_name}: holds no tools")
    # Not splitlines: it also splits at characters that a JSON string may hold.
    lines = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1)
    return [_definition(line, f"{file_name}, line {number}") for number, line in lines if line.strip()]


def _definition(line: str, place: str) -> dict[str, Any]:
    try:
        definition = exact_json.loads(line)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{place}, column {error.colno}: {error.msg}; each line must hold one whole tool as JSON"
        ) from None
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    if not isinstance(definition, dict) or not isinstance(definition.get("name"), str):
        raise UsageError(
            f'{place}: expected one tool, an object with a "name"; '
            "to split a tools/list result, use: jq -c '.tools[]'"
        )
    return definition
