"""Write the JSON Schema of tollhouse.yaml: its shape from the models, its descriptions from the manual."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic.json_schema import GenerateJsonSchema

from tollhouse.config.models import Config

ROOT = Path(__file__).resolve().parent.parent
MANUAL = ROOT / "docs/configuration.md"
SCHEMA = ROOT / "policies/schemas/config/v1.json"


class Row(NamedTuple):
    models: list[str]
    key: str
    default: str
    meaning: str

    @property
    def description(self) -> str:
        default = f" Default: {self.default}." if self.default not in ("", "required") else ""
        return re.sub(r"\[([^\[\]]+)\]\([^)]+\)", r"\1", self.meaning) + default


def rows() -> Iterator[Row]:
    """A comment above each of the manual's tables names the models whose keys it lists."""
    for models, table in re.findall(r"(?m)^<!-- (.+) -->\n.*\n.*\n((?:\|.*\n)+)", MANUAL.read_text("utf-8")):
        for line in table.splitlines():
            keys, default, meaning = (cell.strip() for cell in line.strip("|").split("|"))
            for key in re.findall(r"`(\w+)`", keys):
                yield Row(models.split(), key, default, meaning)


class _AsWritten(GenerateJsonSchema):
    """What a person writes, not what the models hold."""

    def nullable_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def function_before_schema(self, schema: Any) -> Any:
        # The only validators that come before a list let one item stand for it.
        inner = super().function_before_schema(schema)
        return {"anyOf": [inner["items"], inner]} if inner.get("type") == "array" else inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def models_in(schema: dict[str, Any]) -> dict[str, Any]:
    return {"Config": schema} | {name: each for name, each in schema["$defs"].items() if "properties" in each}


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_AsWritten)
    top, upstream = schema["properties"], schema["$defs"]["UpstreamConfig"]["properties"]
    top["listen"], top["admin"] = ({"type": "string", "pattern": ":[0-9]{1,5}$"} for _ in range(2))
    top["auth"] = {"anyOf": [top["auth"], {"const": "none"}]}
    # A section whose lines are all commented out is null.
    for section, key in [(upstream, "sandbox"), *((top, key) for key in top)]:
        section[key] = {"anyOf": [section[key], {"type": "null"}]}
    described = {(model, row.key): row.description for row in rows() for model in row.models}
    for name, model in models_in(schema).items():
        for key, value in model["properties"].items():
            if (name, key) not in described:
                raise LookupError(f"{MANUAL.name} has no row for the key {key!r} of {name}")
            value["description"] = described[name, key]
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": "tollhouse.yaml"}


if __name__ == "__main__":
    SCHEMA.parent.mkdir(exist_ok=True)
    SCHEMA.write_text(json.dumps(config_schema(), indent=2) + "\n")
