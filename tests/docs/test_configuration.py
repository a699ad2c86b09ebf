"""docs/configuration.md, the models and the schema for editors say the same."""

import json
from typing import get_args

import jsonschema_rs
import pytest
import yaml
from pydantic import BaseModel

from scripts.build_config_schema import SCHEMA, config_schema, rows
from tests.conftest import ROOT
from tollhouse.config.models import Config


def fields_below(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (annotation.__name__, field.alias or name), field
            yield from fields_below(field.annotation)
    for argument in get_args(annotation):
        yield from fields_below(argument)


FIELDS = dict(fields_below(Config))


@pytest.fixture(scope="module")
def editor():
    return jsonschema_rs.validator_for(json.loads(SCHEMA.read_text()))


def test_every_key_has_a_row():
    assert FIELDS.keys() - {(model, row.key) for row in rows() for model in row.models} == set()


@pytest.mark.parametrize("row", list(rows()), ids=lambda row: f"{row.models[0]}.{row.key}")
def test_a_row_names_a_key_and_its_default(row):
    fields = [FIELDS[model, row.key] for model in row.models if (model, row.key) in FIELDS]
    assert fields
    assert (row.default == "required") == all(field.is_required() for field in fields)
    default = fields[0].default
    if isinstance(default, tuple):
        default = str(default)
    if isinstance(default, str) and default:
        assert row.default == f"`{default}`"
    elif isinstance(default, int | float) or row.default.startswith("`["):
        assert yaml.safe_load(row.default.strip("`")) == default


def test_the_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == config_schema(), "run `make schema`"


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("examples/*/tollhouse.yaml")), ids=lambda file: file.parent.name
)
def test_the_schema_accepts_the_examples(editor, file):
    editor.validate(yaml.safe_load(file.read_text()))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("auth: none", True),
        ("audit:", True),
        ("upstreams: {git: {command: [git], sandbox: }}", True),
        ("upstreams: {git: {command: [git], sandbox: {read: docs, secrets: none}}}", True),
        ("auth: {kubernetes: [{audience: [one, two]}]}", True),
        ("upstreams: {git: {comand: [git]}}", False),
        ("upstreams: {git: {command: git}}", False),
        ("enforcement: watch", False),
        ("listen: 8080", False),
        ("limits: {sessions: 0}", False),
        ("auth: {oidc: {audience: tollhouse}}", False),
        ("auth: {kubernetes: {audience: []}}", False),
    ],
)
def test_the_schema_agrees_with_the_models(editor, text, valid):
    document = yaml.safe_load(text)
    assert editor.is_valid(document) == valid
    if valid:
        Config.model_validate(document)
    else:
        with pytest.raises(ValueError, match="validation error"):
            Config.model_validate(document)
