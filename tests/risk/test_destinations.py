"""Pure functions: nothing here connects."""

from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tollhouse.risk import ToolProfile, address_of, destinations_in


def hosts(**arguments):
    return [each["host"] for each in destinations_in(arguments)]


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("HTTPS://Example.COM./a", "example.com", 443),
        (" \thttp://example.com:8080\n", "example.com", 8080),
        ("http://db.internal@example.com", "example.com", 80),
        ("http://example.com#@db.internal", "example.com", 80),
        ("http://example.com?@db.internal", "example.com", 80),
        ("http://2130706433", "127.0.0.1", 80),
        ("http://0x7f.1", "127.0.0.1", 80),
        ("http://0177.0.0.01", "127.0.0.1", 80),
        ("http://%31%32%37.0.0.1", "127.0.0.1", 80),
        ("http://\u2460\u2461\u2466.0.0.1", "127.0.0.1", 80),
        ("http://[::ffff:7f00:1]", "127.0.0.1", 80),
        ("http://[0:0::1]:81", "::1", 81),
        ("http://b\u00fccher\u3002example", "xn--bcher-kva.example", 80),
        ("//example.com/a", "example.com", None),
        ("example.com/a", "example.com", None),
        ("tel:x@example.com", "example.com", None),
        ("git@example.com:a/b.git", "example.com", 22),
        ("git::https://example.com/a", "example.com", 443),
        ("view-source:https://example.com", "example.com", 443),
        ("file://example.com/share", "example.com", None),
        ("jdbc:postgresql://example.com/db", "example.com", 5432),
    ],
)
def test_each_spelling_gives_the_host_that_a_client_would_reach(url, host, port):
    assert address_of(url) == {"host": host, "port": port}


@pytest.mark.parametrize(
    "url",
    [
        "http://db.internal\\@example.com",
        "http://a@b@example.com",
        "http://db.internal @example.com",
        "http:example.com",
        "http:///example.com",
        "ht\ttp://example.com",
        "http://example.co\tffee://",
        "/\t/example.com",
        "\\\\example.com\\share",
        "file:////example.com/share",
        "http://fa\u00df.example",
        "http://example.com:99999",
        "http://1.2.3.4.5",
        "http://{a,b}.example",
        "*.example.com",
        "other:https://example.com",
        "ext::ssh example.com",
        "postgres://db.internal/a?host=example.com",
    ],
)
def test_what_clients_read_differently_is_unreadable(url):
    assert hosts(url=url) == [""]


@pytest.mark.parametrize(
    "arguments",
    [
        {"body": "See https://example.com/a for more"},
        {"body": "https://example.com/a is down"},
        {"title": "https://example.com is down"},
        {"query": "https://example.com/a outage"},
        {"body": "example.com"},
        {"url": "/api/items"},
        {"url": "data:text/plain,a"},
        {"url_title": "example.com"},
        {"uri": "file:///etc/hosts"},
        {"uri": "notes://today"},
        {"host": "Jane Doe"},
        {"address": "1 Main St"},
        {"email_address": "a@example.com"},
        {"source": "notes.txt"},
        {"selector": "//div/a"},
        {"image": "nginx:1.27"},
    ],
    ids=str,
)
def test_text_that_is_no_destination(arguments):
    assert destinations_in(arguments) == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"anything": "https://example.com"},
        {"body": "https://example.com"},
        {"page": "https://example.com/?q=a b"},
        {"webhookUrl": "example.com/a"},
        {"imageurl": "example.com/a"},
        {"url_to_fetch": "example.com/a"},
        {"hosts": ["example.com"]},
        {"server": "example.com:25"},
    ],
    ids=str,
)
def test_a_url_or_a_name_makes_a_destination(arguments):
    assert hosts(**arguments) == ["example.com"]


def test_every_host_of_a_list_counts():
    assert hosts(uri="mongodb://a.example,b.example/db") == ["a.example", "b.example"]
    assert hosts(urls="https://a.example/, https://b.example/") == ["a.example", "b.example"]


def test_a_destination_has_its_path_and_the_port_beside_it():
    assert destinations_in({"jobs": [{"db_host": "db", "db_port": 5432}]}) == [
        {"argument": "jobs.0.db_host", "host": "db", "port": 5432, "scheme": None}
    ]


def test_formats_and_defaults_make_destinations():
    properties = {"title": {"format": "hostname"}, "b": {"default": "https://b.example"}}
    inspection = ToolProfile({"inputSchema": {"properties": properties}}).inspect({"title": "a"})
    assert [each["host"] for each in inspection.destinations] == ["a", "b.example"]


def test_padding_cannot_hide_a_destination():
    assert hosts(urls=["http://a.example"] * 1500 + ["http://b.example"])[-1] == "b.example"
    assert hosts(urls=[f"http://h{n}.example" for n in range(10_002)])[-1] == ""


PIECES = ["a.example", "b.example", "@", ":", "/", "\\", "#", "?", "\t", "\n", " ", "80", ",", ";", "."]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_the_host_that_urllib_reads_is_reported_or_unreadable(pieces):
    url = "http://" + "".join(pieces)
    theirs = (urlsplit(url.strip()).hostname or "").removesuffix(".")
    if "example" in theirs:
        assert {theirs, ""} & set(hosts(url=url))
