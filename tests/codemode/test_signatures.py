"""Names and schemas are an upstream's text."""

import json
import subprocess
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tollhouse.codemode import names, signature

TEXT = {"type": "string"}


def type_of(schema):
    return signature("f", {"outputSchema": schema}).partition("Promise<")[2][:-1]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["integer", "null"]}, "number | null"),
        ({"type": "string", "nullable": True}, "string | null"),
        (
            {"enum": ["a", 1, None, Decimal("12345678901234567890123")]},
            '"a" | 1 | null | 12345678901234567890123',
        ),
        ({"type": "string", "enum": [str(n) for n in range(500)]}, "string"),
        ({"items": {"anyOf": [TEXT, {"const": True}]}}, "Array<string | true>"),
        ({"type": "object", "additionalProperties": TEXT}, "Record<string, string>"),
        ({"properties": {"a-b": TEXT, "c": False}, "required": ["c"]}, '{ c: never; "a-b"?: string }'),
        (
            {"allOf": [{"properties": {"a": TEXT}}, {"properties": {"b": TEXT}}]},
            "({ a?: string }) & ({ b?: string })",
        ),
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": TEXT}}, "string"),
        ({"properties": {"next": {"$ref": "#"}}}, "{ next?: any }"),
        ({"$ref": "https://example.com/schema"}, "any"),
        ("nonsense", "any"),
    ],
)
def test_a_schema_becomes_a_type(schema, expected):
    assert type_of(schema) == expected


def test_arguments_are_optional_only_if_none_is_required():
    schema = {"type": "object", "properties": {"a": TEXT}}
    assert signature("f", {"inputSchema": schema}) == "f(args?: { a?: string }): Promise<any>"
    assert (
        signature("f", {"inputSchema": schema | {"required": ["a"]}})
        == "f(args: { a: string }): Promise<any>"
    )


def test_a_schema_that_multiplies_gives_a_short_signature():
    levels = {f"l{n}": {"anyOf": [{"$ref": f"#/$defs/l{n + 1}"}] * 40} for n in range(30)}
    wide = {"properties": {f"p{n}": {"$ref": "#/$defs/l0", "description": "d" * 999} for n in range(9999)}}
    assert len(type_of(wide | {"$defs": levels})) < 4000


HOSTILE = [
    "*/ x() /*",
    "**//",
    '"; x(); "',
    "a\u2028x()",
    "a\nx()",
    "`${x()}`",
    "\\",
    "}>",
    "__proto__",
    "é",
    "",
    "1a",
]
KEYS = [
    "type",
    "properties",
    "items",
    "enum",
    "const",
    "anyOf",
    "allOf",
    "$ref",
    "required",
    "description",
    "default",
]
words = st.sampled_from([*HOSTILE, "object", "array", "string", "#", "#/properties"])
schemas = st.recursive(
    words | st.integers() | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS) | words, inner, max_size=4)
    ),
    max_leaves=12,
)


def test_no_name_or_schema_becomes_code():
    lines = []

    def add(name, schema):
        text = signature("f", {"inputSchema": schema, "outputSchema": schema})
        assert len(text.splitlines()) == 1
        lines.append(f"declare function {text}; said.push(tool{names.method_for(name, HOSTILE)});")

    for word in HOSTILE:
        add(word, {"properties": {word: {"enum": [word], "description": word, "default": word}}})
    settings(max_examples=100)(given(schemas)(lambda schema: add("é", schema)))()
    head = "const said = [], tool = new Proxy({}, { get: (_, name) => name });"
    program = "\n".join([head, *lines, "console.log(JSON.stringify(said))"])
    ran = subprocess.run(["deno", "run", "--no-prompt", "-"], input=program, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert [names.resolve(each, HOSTILE) for each in json.loads(ran.stdout)][: len(HOSTILE)] == HOSTILE


def test_a_spelling_that_two_tools_could_claim_goes_only_to_its_exact_owner():
    tools = ["list_commits", "listCommits", "get-url", "get_url", "SEND_MAIL", "toJSON"]
    methods = ['["list_commits"]', ".listCommits", '["get-url"]', '["get_url"]', ".sendMail", ".toJSON_"]
    assert [names.method_for(tool, tools) for tool in tools] == methods
    assert names.resolve("getUrl", tools) is None


def test_an_upstream_gets_a_variable_only_where_that_is_safe():
    upstreams = ["my-db", "my_db", "Promise", "1password", "class", "speculate", "github.com"]
    shown = ['upstreams["my-db"]', "my_db", "promise", 'upstreams["1password"]', 'upstreams["class"]']
    assert [names.object_for(name, upstreams) for name in upstreams] == [
        *shown,
        'upstreams["speculate"]',
        "githubCom",
    ]
