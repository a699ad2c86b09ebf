"""The official client gets through Tollhouse what it gets from a real SDK server directly."""

import asyncio

import mcp
import pytest

from tests.e2e.feature_tour import STATELESS, Tour
from tests.e2e.harness import Tollhouse, http_server, python_server

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

ALLOW = {"capabilities": {}, "unlisted": "allow"}
ERAS = ("session", "stateless")
PLAIN = ("lists", "calls", "resources", "prompts")
EVERYTHING = (*PLAIN, "progress", "logging", "questions", "announcements", "cancellation")
UPSTREAMS = ("both", "json", "session", "stateless", "resumable", "old", "stdio-session", "stdio-stateless")


@pytest.fixture(scope="module")
def upstreams():
    with http_server(python_server("features.py", "http")) as base:
        urls = {name: f"{base}/{name}/mcp" for name in UPSTREAMS[:5]} | {"old": f"{base}/old/sse"}
        commands = {f"stdio-{era}": python_server("features.py", "stdio", era) for era in (*ERAS, "both")}
        yield {name: {"url": url} for name, url in urls.items()} | {
            name: {"command": command} for name, command in commands.items()
        }


@pytest.fixture(scope="module")
def tollhouse(upstreams, tmp_path_factory):
    with Tollhouse(tmp_path_factory.mktemp("pairings"), {"upstreams": upstreams}, ALLOW) as tollhouse:
        yield tollhouse


@pytest.fixture(scope="module")
def direct(upstreams):
    url = upstreams["both"]["url"]
    seen = {era: asyncio.run(Tour(url, era).take(*EVERYTHING)) for era in ERAS}
    assert seen["session"]["questions"] == ["Capital? Paris", "Name? Ada", "file:///project"]
    assert seen["session"]["announcements"] == {None, "note://today"}
    assert seen["session"] == seen["stateless"]
    return seen["session"]


def on_stdio(tollhouse):
    program, *arguments = tollhouse.stdio_command
    return mcp.StdioServerParameters(command=program, args=arguments, env=tollhouse.env)


async def assert_same(tour, direct, stops=EVERYTHING):
    assert await tour.take(*stops) == {stop: direct[stop] for stop in stops}


def stops_for(upstream):
    # A JSON reply has no room for anything but the result.
    return (*PLAIN, "announcements") if upstream == "json" else EVERYTHING


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("upstream", [*UPSTREAMS, pytest.param("stdio-both", marks=pytest.mark.heavy)])
async def test_a_client_on_http(tollhouse, direct, upstream, era):
    await assert_same(Tour(f"{tollhouse.url}/{upstream}", era), direct, stops_for(upstream))


QUICK = {("both", "stateless"), ("stdio-session", "session")}


@pytest.mark.parametrize(
    ("upstream", "era"),
    [
        pytest.param(upstream, era, marks=() if (upstream, era) in QUICK else pytest.mark.heavy)
        for upstream in UPSTREAMS
        for era in ERAS
    ],
)
async def test_a_client_on_stdio(upstreams, direct, tmp_path, upstream, era):
    tollhouse = Tollhouse(tmp_path, {"upstreams": {"only": upstreams[upstream]}}, ALLOW)
    await assert_same(Tour(on_stdio(tollhouse), era), direct, stops_for(upstream))


@pytest.fixture(scope="module")
def merged(upstreams, tmp_path_factory):
    config = {"upstreams": {name: upstreams[name] for name in ("session", "stateless", "old")}}
    with Tollhouse(tmp_path_factory.mktemp("merged"), config, ALLOW) as tollhouse:
        yield tollhouse


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("upstream", ["session", "stateless", "old"])
async def test_the_merged_view(merged, direct, upstream, era):
    # All three list the same resources, so those are the first one's.
    stops = [stop for stop in EVERYTHING if stop != "announcements" or upstream == "session"]
    await assert_same(Tour(merged.url, era, f"{upstream}__"), direct, stops)


@pytest.mark.parametrize("upstream", ["both", "session", "stateless", "old"])
async def test_a_client_of_both_eras_takes_the_era_of_the_server(tollhouse, upstream):
    async with mcp.Client(f"{tollhouse.url}/{upstream}") as client:
        assert (client.protocol_version == STATELESS) == (upstream in ("both", "stateless"))
        assert (client.server_info.name, client.server_info.version) == ("features", "1.2.3")
        assert client.instructions == "Try everything."


@pytest.mark.parametrize("era", ERAS)
async def test_the_greeting_is_the_servers_own(tollhouse, upstreams, era):
    mode = "legacy" if era == "session" else "auto"
    async with (
        mcp.Client(upstreams["both"]["url"], mode=mode) as direct,
        mcp.Client(f"{tollhouse.url}/both", mode=mode) as relayed,
    ):
        assert relayed.server_capabilities == direct.server_capabilities
        assert relayed.protocol_version == direct.protocol_version


async def test_a_stream_that_the_upstream_drops_is_resumed(tollhouse, upstreams):
    directly = await Tour(upstreams["resumable"]["url"], "session").take("resuming")
    assert directly["resuming"][1]["content"][0]["text"] == "resumed"
    assert await Tour(f"{tollhouse.url}/resumable", "session").take("resuming") == directly
