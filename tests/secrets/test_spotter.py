"""Values that come and go must be scrubbed exactly as configured ones are."""

import base64
import html
import json
import random
import string
from urllib.parse import quote, quote_plus

from hypothesis import given, settings
from hypothesis import strategies as st

from tollhouse.secrets import scrubber, spotter
from tollhouse.secrets.scrubber import Patterns
from tollhouse.secrets.settings import forms_of
from tollhouse.secrets.spotter import Spotter

SPELLINGS = [
    str,
    html.escape,
    quote_plus,
    lambda text: quote(quote(text, safe="")),
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    lambda text: "".join(f"\\u{ord(c):04x}" for c in text),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    lambda text: base64.encodebytes(text.encode()).decode(),
    lambda text: quote(base64.b64encode(text.encode()), safe=""),
]
VALUES = st.sampled_from([string.ascii_letters + string.digits + "-_.", 'aB3/+=?>~"&é', "!#*-"]).flatmap(
    lambda alphabet: st.text(alphabet, min_size=4, max_size=12) | st.text(alphabet, min_size=13, max_size=70)
)


def token(seed):
    random_part = base64.urlsafe_b64encode(random.Random(seed).randbytes(64)).decode().rstrip("=")
    return f"eyJhbGciOiJFUzI1NiIsImtpZCI6ImZpcnN0In0.eyJhdWQiOiJ0b2xsaG91c2UifQ.{random_part}"


@settings(max_examples=60)
@given(VALUES, st.integers(0, 60))
def test_a_watched_value_is_found_wherever_a_configured_one_is(value, offset):
    watching, exact = Spotter(), [Patterns(forms_of(value))]
    watched = watching.watch(value)
    for spelled in SPELLINGS:
        raw = json.dumps([spelled("x" * offset + watched.value + " end")]).encode()
        assert scrubber.scrub_json(raw, watching.suspects(raw)) == scrubber.scrub_json(raw, exact)
    raw = json.dumps(value).encode()
    assert scrubber.scrub_json(raw, watching.suspects(raw)) == b'"[REDACTED]"'


def test_only_a_value_that_turns_up_is_compiled_and_only_once(monkeypatch):
    compiled, watching = [], Spotter()
    monkeypatch.setattr(spotter, "Patterns", lambda forms: compiled.append(forms) or Patterns(forms))
    watched = [watching.watch(token(seed)) for seed in range(500)]
    assert not watching.suspects(token(-1000).encode())
    for _ in range(3):
        assert len(watching.suspects(f"Bearer {watched[77].value}".encode())) == 1
    assert compiled == [{token(77)}]


def test_released_values_leave_nothing_behind():
    watching, alone = Spotter(), Spotter()
    kept = [watching.watch(token(0))]
    for seed in (*range(50), 1, 1):
        watching.watch(token(seed))
    kept += [watching.watch(token(1)), alone.watch(token(0)), alone.watch(token(1))]
    assert (watching._values, watching._hints) == (alone._values, alone._hints)
    assert watching.suspects(token(0).encode())


def test_a_value_inside_another_does_not_shield_the_rest_of_it():
    sought = [Patterns({"prefix-1"}), Patterns({"prefix-1-and-the-rest"}), Patterns({"rest-and-more"})]
    raw = b'["a prefix-1-and-the-rest-and-more b", "x", "prefix-1prefix-1", "rest-and-more"]'
    assert (
        scrubber.scrub_json(raw, sought) == b'["a [REDACTED] b", "x", "[REDACTED][REDACTED]", "[REDACTED]"]'
    )
