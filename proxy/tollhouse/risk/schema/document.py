"""References within one schema. Nothing outside it is ever looked up."""

from functools import cached_property
from typing import Any
from urllib.parse import unquote

# Within one document, a dynamic reference has only one place to go.
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Document:
    def __init__(self, root: Any) -> None:
        self.root = root

    def resolve(self, reference: object) -> Any:
        """The schema that a reference points at, or None."""
        if not isinstance(reference, str):
            return None
        base, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._named.get("#" + fragment) if not base or base in self._named else None
        target = self._named.get(base) if base else self.root
        for escaped in unquote(fragment).split("/")[1:]:
            step = escaped.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list) and step.isdecimal() and len(step) < 10 and int(step) < len(target):
                target = target[int(step)]
            else:
                target = target.get(step) if isinstance(target, dict) else None
        return target if isinstance(target, dict | bool) else None

    @cached_property
    def _named(self) -> dict[str, Any]:
        named: dict[str, Any] = {}
        pending = [self.root]
        for value in pending:
            if isinstance(value, list):
                pending += value
            elif isinstance(value, dict):
                pending += value.values()
                for keyword, prefix in (("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                    if isinstance(name := value.get(keyword), str):
                        named.setdefault(prefix + name.removesuffix("#"), value)
        return named


def members(schema: object, keyword: str) -> dict[str, Any]:
    value = schema.get(keyword) if isinstance(schema, dict) else None
    return value if isinstance(value, dict) else {}


def elements(schema: object, keyword: str) -> list[Any]:
    value = schema.get(keyword) if isinstance(schema, dict) else None
    return value if isinstance(value, list) else []
