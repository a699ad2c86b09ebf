import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tollhouse.risk import ToolProfile, diff, pin_of
from tollhouse.wire import exact_json


def test_the_recipe_is_frozen():
    definition = exact_json.loads(
        r"""{"name": "\u00e9\/\n\u001F", "\uffff": true, "\ud83d\ude00": null,
        "n": [1.0, 1E2, -0.0, 0.50, 1e-6, 1e-7, 1e20, 1.5e21, 9007199254740993, 0.10000000000000000001]}"""
    )
    text = (
        '{"n":[1,100,0,0.5,0.000001,1e-7,100000000000000000000,1.5e+21,9007199254740993,'
        '0.10000000000000000001],"name":"\u00e9/\\n\\u001f","\U0001f600":null,"\uffff":true}'
    )
    assert ToolProfile(definition).pin == "sha256:" + hashlib.sha256(text.encode()).hexdigest()
    assert pin_of({"name": "a"}) == "sha256:d9d719b27480b55cd4918020e7473e716ed3569c8adafe926cf9b10b4f8ef064"


@pytest.mark.parametrize(
    "member", ["name", "title", "description", "inputSchema", "outputSchema", "annotations", "_meta", "new"]
)
def test_every_member_counts(member):
    assert pin_of({member: {"a": 1}}) != pin_of({member: {"a": True}})


def test_a_diff_names_each_path_and_shows_only_the_changed_lines():
    old = {"description": "One\nTwo\nThree", "inputSchema": {"required": ["a"], "maximum": 1}}
    new = {"description": "One\nTwo \nThree", "inputSchema": {"required": ["a", "b"], "maximum": 1.0}}
    assert diff(old, new) == ["description", '- "Two\\n"', '+ "Two \\n"', "inputSchema.required[1]", '+ "b"']


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("pay\u200b", "pay⟨U+200B ZERO WIDTH SPACE⟩"),
        ("p\u0430y", "p⟨U+0430 CYRILLIC SMALL LETTER A⟩y"),
        ("\u0440\u0430\u0443", "! adds U+0440 CYRILLIC SMALL LETTER ER"),
        ("pay\u202e", "⟨U+202E RIGHT-TO-LEFT OVERRIDE⟩"),
        ("pay\ufe0f", "⟨U+FE0F VARIATION SELECTOR-16⟩"),
        ("pay \u3164", "⟨U+3164 HANGUL FILLER⟩"),
        ("pay\U000e0068\U000e0069", "pay⟨hidden text: hi⟩"),
        ("pay\x1b[2K", "pay\\u001b[2K"),
        ("payé 支付", '+ "payé 支付"'),
    ],
)
def test_a_diff_shows_invisible_and_look_alike_characters(text, shown):
    assert shown in "\n".join(diff({"description": "pay"}, {"description": text}))


TEXT = st.text("a\n\u200b\x9b\u0430", max_size=3)
DEFINITIONS = st.dictionaries(
    TEXT,
    st.recursive(
        st.sampled_from([None, True, 1, 1.0]) | TEXT,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
        max_leaves=3,
    ),
    max_size=2,
)


@given(DEFINITIONS, DEFINITIONS)
def test_a_diff_is_printable_and_empty_exactly_when_the_pins_are_equal(old, change):
    new = dict(reversed((old | change).items()))
    lines = diff(old, new)
    assert (not lines) == (pin_of(old) == pin_of(new))
    assert all(line.isprintable() for line in lines)
